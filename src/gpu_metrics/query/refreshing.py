"""Brings a job's or an array's figures up to date from the stores alone.

What only the scheduler knows is asked once, and noted in a `Memo`, which is plain JSON. Whoever
holds that can refresh in any process, as often as she likes, at no cost to the scheduler.
"""

from typing import Any, TypedDict

from gpu_metrics.base import log
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.outcome import ArrayOutcome, Outcome, summarize_array
from gpu_metrics.model.row import Booking, Row, Run
from gpu_metrics.model.summary import Job, JobFacts, JobSummary, from_rfc3339
from gpu_metrics.query.array import of_newest_array
from gpu_metrics.query.search import OutcomeSoFar, archived_outcome, outcome_so_far
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.query.stored import runs_of_job, unfinished_runs
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import RunSoFar
from gpu_metrics.store.archive import runs_of_array
from gpu_metrics.store.layout import UserFolder


class _Task(TypedDict):
    """One that the store had not finished. Until it has, it does not know the task's array."""

    job: Job
    gpus: float | None
    gpu_hours: float | None


class Memo(TypedDict):
    job: Job
    facts: dict[str, Any]  # of a job
    tasks: list[_Task]  # of an array
    task_count: int | None  # with those that wait; None for a job


def memo_of(found: JobOrArray) -> Memo | None:
    """None if its figures are final."""
    if found.array:
        return _memo_of_array(found.array)
    if not isinstance(found.job, OutcomeSoFar) or found.summary["final"]:
        return None
    # It would stand still while the job's time grows. The samplers measure it too.
    facts = found.job.facts._replace(cpu_used_s=None)
    return Memo(job=found.summary["job"], facts=facts._asdict(), tasks=[], task_count=None)


def refreshed(memo: Memo, settings: Settings) -> JobOrArray | None:
    """None if the stores no longer have it."""
    if memo["task_count"] is None:
        job = _job(memo, settings)
        return JobOrArray(job, None) if job else None
    array = _array(memo, memo["task_count"], settings)
    return JobOrArray(None, array) if array else None


def is_over(found: JobOrArray) -> bool:
    tasks = found.array.tasks if found.array else []
    return found.summary["final"] and all(task["final"] for task in tasks)


def _memo_of_array(array: ArrayOutcome) -> Memo | None:
    if is_over(JobOrArray(None, array)):
        return None
    job = array.summary["job"]
    stored = {
        (task["job"]["id"], task["job"]["restart"])
        for task in array.tasks
        if task["final"] and task["source"] != "record"
    }
    rows = [row for row in array.summary["tasks"] if (row["raw_id"], row["restart"]) not in stored]
    tasks = [_task(row, job) for row in rows]
    return Memo(job=job, facts={}, tasks=tasks, task_count=array.summary["task_count"])


def _task(row: Row, array: Job) -> _Task:
    job = array.copy()
    job["id"], job["display_id"], job["restart"] = row["raw_id"], row["id"], row["restart"]
    job["state"], job["start"], job["end"] = row["state"], row["start"], row["end"]
    job["held_s"] = row["held_s"]
    return _Task(job=job, gpus=row["gpus"], gpu_hours=row["gpu_hours"])


def _folders(job: Job, settings: Settings) -> list[UserFolder]:
    scheduler = registry.named(job["scheduler"])
    stores = [personal_store()] if scheduler.has_personal_runs else []
    stores += [settings.store_for_reading()] if scheduler.has_site_runs else []
    folders = (UserFolder(store, job["cluster"], job["uid"]) for store in stores)
    return [folder for folder in folders if not folder.is_closed()]


def _job(memo: Memo, settings: Settings) -> Outcome | None:
    job = memo["job"]
    runs = runs_of_job(_folders(job, settings), job["id"])
    run = next((run for run in runs if run.key.restart == job["restart"]), None)
    if run is None:
        return None
    if run.archived:
        return archived_outcome(run.archived, settings)
    return outcome_so_far(RunSoFar(run.parts, JobFacts(**memo["facts"])), run.user, settings)


def _array(memo: Memo, task_count: int, settings: Settings) -> ArrayOutcome | None:
    """A task that has started since the memo counts as pending until it ends."""
    array_id, users = memo["job"]["id"], _folders(memo["job"], settings)
    tasks = {task["job"]["id"]: task["job"] for task in memo["tasks"]}
    summaries: dict[tuple[str, int], JobSummary] = {}
    # The open ones first, so that a task which is finished meanwhile is not missed.
    for parts in unfinished_runs(users, log.warn, tasks):
        so_far = RunSoFar(parts, _facts_of_task(tasks[parts[0]["job"]["id"]]))
        summary = outcome_so_far(so_far, None, settings).summary
        summaries[_run_name(summary["job"])] = summary
    stored = [run.summary for user in users for run in runs_of_array(user, array_id, log.warn)]
    for run in of_newest_array([Run(None, summary) for summary in stored]):
        assert run.summary
        summaries[_run_name(run.job)] = run.summary
    if not summaries:
        return None
    runs = [Run(None, summary) for summary in summaries.values()]
    runs += [
        Run(Booking(**task), None)
        for task in memo["tasks"]
        if _run_name(task["job"]) not in summaries
    ]
    pending_count = max(task_count - len({run.job["display_id"] for run in runs}), 0)
    return summarize_array(array_id, runs, pending_count, settings)


def _run_name(job: Job) -> tuple[str, int]:
    return job["id"], job["restart"] or 0


def _facts_of_task(job: Job) -> JobFacts:
    return JobFacts(
        display_id=job["display_id"],
        array_id=job["array_id"],
        name=job["name"],
        account=job["account"],
        state=job["state"],
        start=from_rfc3339(job["start"]),
        qos=job["qos"],
        time_limit_s=job["time_limit_s"],
    )
