"""Finds a Slurm job for `show`: in the site's store, or else on the job's record."""

import os
from contextlib import suppress
from functools import cache

from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.errors import Failure
from gpu_metrics.finish.find import find_run, outcome_of
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.schedulers.slurm import commands
from gpu_metrics.schedulers.slurm.commands import SlurmError
from gpu_metrics.schedulers.slurm.job_rows import JobRow, accounting_rows, controller_rows
from gpu_metrics.schedulers.slurm.lookup import facts_so_far
from gpu_metrics.schedulers.slurm.record import summary_on_record
from gpu_metrics.store.layout import UserFolder, clusters_in, user_folders


def folders_to_search(settings: Settings, *, own_only: bool = False) -> list[UserFolder]:
    store = settings.store_for_reading()
    clusters = clusters_in(store)
    if len(clusters) > 1 and (local := _local_cluster()):
        clusters = [local]
    if own_only or not settings.caller_reads_all_jobs():
        return [UserFolder(store, cluster, os.getuid()) for cluster in clusters]
    return [user for cluster in clusters for user in user_folders(store, cluster)]


def find_job(settings: Settings, job_id: str, restart: int | None) -> Outcome:
    wanted = folders_to_search(settings)
    folders = [user for user in wanted if not user.is_closed()]
    run = find_run(folders, job_id, restart)
    row = None
    if run is None:
        row = _newest_row(job_id)
        # Until its first run is merged, an array task is filed under its raw id alone.
        if row and row.raw_id != job_id:
            run = find_run([user for user in folders if user.uid == row.uid], row.raw_id, restart)
    if run:
        return outcome_of(run, facts_so_far, settings.advice_after_s)

    if row and row.uid != os.getuid() and not settings.caller_reads_all_jobs():
        raise Failure(f"job {job_id} is {user_name(row.uid)}'s, and you may read only your own")
    if restart is not None:
        raise Failure(f"job {job_id} has no restart {restart} in {settings.store}")
    if row and (summary := summary_on_record(row)):
        return Outcome(summary, [])
    reason = "the store is closed to you" if len(folders) < len(wanted) else _why_not(row)
    raise Failure(f"no report for job {job_id} in {settings.store} or in sacct: {reason}")


@cache
def _local_cluster() -> str | None:
    """Clusters that share a store have the same job ids."""
    with suppress(SlurmError):
        return os.environ.get("SLURM_CLUSTER_NAME") or commands.cluster_name()
    return None


def _newest_row(job_id: str) -> JobRow | None:
    for ask in (accounting_rows, controller_rows):
        with suppress(SlurmError):
            if rows := [row for row in ask(job_id) if job_id in (row.raw_id, row.facts.display_id)]:
                return rows[-1]
    return None


def _why_not(row: JobRow | None) -> str:
    if row is None:
        return "Slurm does not know the job, or is out of reach"
    if row.facts.start is None:
        return "it has not started"
    return "it had no GPU, or was not measured"
