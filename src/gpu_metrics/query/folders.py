"""The users' folders that hold a scheduler's runs, as far as the caller may read them."""

import os

from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobName, Scheduler
from gpu_metrics.store.layout import UserFolder, clusters_in, user_folders


def folders_of(
    scheduler: Scheduler, settings: Settings, name: JobName | None = None, *, own_only: bool = False
) -> list[UserFolder]:
    """Those that can have the named job, or with no name a list's. The personal ones come first."""
    folders = personal_folders_of(scheduler, name)
    if not scheduler.has_site_runs:
        return folders
    store = settings.store_for_reading()
    clusters = scheduler.searched_clusters(_clusters_of(scheduler, store, personal=False), name)
    if not own_only and settings.caller_reads_all_jobs():
        return folders + [user for cluster in clusters for user in user_folders(store, cluster)]
    own = [UserFolder(store, cluster, os.getuid()) for cluster in clusters]
    # Whoever has her own copies misses nothing in a closed folder, and need not hear of it.
    return folders + [
        user for user in own if not (scheduler.has_personal_runs and user.is_closed())
    ]


def personal_folders_of(scheduler: Scheduler, name: JobName | None = None) -> list[UserFolder]:
    if not scheduler.has_personal_runs:
        return []
    store = personal_store()
    clusters = scheduler.searched_clusters(_clusters_of(scheduler, store, personal=True), name)
    return [UserFolder(store, cluster, os.getuid()) for cluster in clusters]


def may_read(owner_uid: int, settings: Settings) -> bool:
    return owner_uid == os.getuid() or settings.caller_reads_all_jobs()


def _clusters_of(scheduler: Scheduler, store: StoreSpec, *, personal: bool) -> list[str]:
    clusters = clusters_in(store)
    return [name for name in clusters if registry.owner_of(name, personal=personal) is scheduler]
