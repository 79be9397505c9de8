"""Finds all the tasks of an array."""

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import ArrayOutcome, summarize_array
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.folders import folders_of, may_read
from gpu_metrics.query.join import joined
from gpu_metrics.query.stored import unfinished_runs
from gpu_metrics.schedulers.api import Scheduler
from gpu_metrics.store.archive import runs_of_array


def find_array(scheduler: Scheduler, array_id: str, settings: Settings) -> ArrayOutcome | None:
    """None unless one of its tasks was measured."""
    notes: list[str] = []
    booked, owner_uid, pending_count = scheduler.array(array_id, notes.append)
    if owner_uid is not None and not may_read(owner_uid, settings):
        return None
    users = folders_of(scheduler, settings)
    users = [user for user in users if owner_uid in (None, user.uid) and not user.is_closed()]
    raw_ids = {run.booking.job["id"] for run in booked}
    unfinished = list(unfinished_runs(users, notes.append, raw_ids))
    finished = [run.summary for u in users for run in runs_of_array(u, array_id, notes.append)]
    runs = joined(scheduler, booked, finished, unfinished, settings)
    runs = of_newest_array([run for run in runs if run.job["array_id"] == array_id])
    if not any(run.summary for run in runs):
        return None
    # A task's own, finer time, so that the array is the sum of its tasks' reports.
    runs = [Run(None, run.summary) if run.summary else run for run in runs]
    outcome = summarize_array(array_id, runs, pending_count, settings)
    outcome.summary["notes"] += notes
    return outcome


def of_newest_array(runs: list[Run]) -> list[Run]:
    """Ids are reused. A requeue or a resize gives a task a later submit time than its array's."""
    jobs = [run.summary["job"] for run in runs if run.summary]
    submits = [
        from_rfc3339(job["submit"])
        for job in jobs
        if job["submit"] and job["restart"] == 0 and job["submit"] <= job["start"]
    ]
    not_before = max(submits, default=0) - MAX_CLOCK_SKEW_S
    return [run for run in runs if from_rfc3339(run.job["start"]) >= not_before]
