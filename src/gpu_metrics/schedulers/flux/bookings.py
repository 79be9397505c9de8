"""The GPU jobs of the Flux instance within reach."""

import os
from typing import Any

from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.api import BookedRun, BookedRuns, ListedPeriod, Tell
from gpu_metrics.schedulers.flux.instance import Instance, if_reachable
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.record import summary_in_memo
from gpu_metrics.store.layout import user_folders

_INACTIVE = 64


def runs_within_reach(
    period: ListedPeriod | None, uids: list[int] | None, settings: Settings, on_gap: Tell
) -> BookedRuns | None:
    """Those of now, and those that ended in the period. None outside any instance."""
    with if_reachable() as instance:
        if instance is None:
            return None
        jobs = []
        with failure_told(on_gap):
            store = settings.store_for_reading()
            if uids != [os.getuid()] and not user_folders(store, instance.name):
                on_gap(
                    "others' Flux jobs reach the site's store only by `install flux --housekeeping`"
                )
            jobs = _unfinished_jobs(instance, period, uids, on_gap)
        runs = [
            BookedRun(job.booking(), job.facts, [job.key], summary_in_memo(job)) for job in jobs
        ]
        return BookedRuns(runs, instance.name)


def _unfinished_jobs(
    instance: Instance, period: ListedPeriod | None, uids: list[int] | None, on_gap: Tell
) -> list[FluxJob]:
    """Its GPU jobs that no store has finished. Only R tells of GPUs, and it is read job by job."""

    def is_worth_reading(entry: dict[str, Any]) -> bool:
        has_memo = "gpu_metrics" in entry.get("annotations", {}).get("user", {})
        is_stored = period and (instance.name, str(entry["id"])) in period.finished
        return not is_stored and (entry["state"] != _INACTIVE or has_memo)

    # To Flux, a time of 0 is none.
    listed = instance.call("listed", uids, max(period.since, 1) if period else None)
    job_ids = [entry["id"] for entry in listed if is_worth_reading(entry)]
    jobs = instance.jobs(job_ids)
    if len(jobs) < len(job_ids):
        on_gap("Flux shows others' running jobs only to its owner, so those are missing")
    return [job for job in jobs if job.gpu_nodes and (period or job.facts.end is None)]
