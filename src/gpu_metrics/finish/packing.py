"""Applies `pack_after` to the site's store, and undoes it."""

from collections.abc import Callable
from functools import cache

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.store.layout import user_folders
from gpu_metrics.store.pack_hold import held_line, hold_packing, is_packing_held
from gpu_metrics.store.packing import pack_runs_ended_before
from gpu_metrics.store.unpacking import unpack_runs


def pack_old_runs(settings: Settings, cluster: str, tell: Callable[[str], None] = log.warn) -> int:
    """How many runs were packed. `tell` hears why others were not."""
    if settings.pack_after_s is None:
        return 0
    store = settings.store_spec()
    if is_packing_held(store, cluster):
        tell(held_line(store, cluster))
        return 0
    cutoff = clock.epoch_s() - settings.pack_after_s
    on_damage = cache(lambda line: tell(f"{line}; packing leaves it as it is"))
    return sum(
        pack_runs_ended_before(user, cutoff, on_damage) for user in user_folders(store, cluster)
    )


def unpack_all_runs(settings: Settings, cluster: str, on_problem: Callable[[str], None]) -> int:
    """How many runs came back. No sweep packs them again until the hold is deleted."""
    store, restored = settings.store_spec(), 0
    hold_packing(store, cluster)
    for user in user_folders(store, cluster):
        with failure_told(on_problem):
            restored += unpack_runs(user, on_problem)
    return restored
