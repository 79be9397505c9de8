"""Finds what a user names: a job, an array, one of their own runs, or a summary's file."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.units import some_of
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import ArrayOutcome, Outcome
from gpu_metrics.model.array import ArraySummary
from gpu_metrics.model.part import MAX_STEPS
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.array import find_array
from gpu_metrics.query.names import Named, NamedJob, resolve
from gpu_metrics.query.saved import read_saved
from gpu_metrics.query.search import NoReport, find_job
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobName, Scheduler


class JobOrArray(NamedTuple):
    """An array's id is also the raw id of its last task, so there may be both."""

    job: Outcome | None
    array: ArrayOutcome | None

    @property
    def summary(self) -> JobSummary | ArraySummary:
        """The array's, if there are both."""
        outcome = self.array or self.job
        assert outcome
        return outcome.summary


def current_job(environ: Mapping[str, str]) -> str | None:
    """The innermost job that the caller is in."""
    variables = (name for scheduler in registry.every() for name in scheduler.job_id_variables)
    return next(filter(None, map(environ.get, variables)), None)


def find_as_asked(
    settings: Settings, text: str | Named, restart: int | None, *, wants_array: bool
) -> JobOrArray:
    if wants_array:
        return JobOrArray(None, find_array_of(settings, text))
    if restart is None:
        return find_job_or_array(settings, text)
    return JobOrArray(find_one(settings, text, restart), None)


def find_one(settings: Settings, text: str | Named, restart: int | None = None) -> Outcome:
    named = _named(settings, text)
    if isinstance(named, Path):
        return _one_saved(settings, named, restart)
    if named.name.is_whole_array:
        raise Failure(f"that is the whole array {named.display_id}: name one of its tasks")
    if named.restart is not None and restart not in (None, named.restart):
        raise Failure(f"the job's name asks for restart {named.restart}, and not for {restart}")
    restart = named.restart if restart is None else restart
    job = find_job(named.scheduler, named.name, restart, settings)
    if named.name.step and named.name.step.isdecimal() and restart is None:
        _check_step(int(named.name.step), job.summary)
    return job


def find_job_or_array(settings: Settings, text: str | Named) -> JobOrArray:
    named = _named(settings, text)
    if isinstance(named, Path):
        return JobOrArray(*read_saved(named, settings))
    scheduler, name = named.scheduler, named.name
    if named.restart is not None or name.step:
        return JobOrArray(find_one(settings, named), None)
    try:
        job = find_job(scheduler, name, None, settings)
    except Failure as failure:
        array_id = name.array_id if named.is_last or name.array_id == name.id else None
        if array_id and (array := _find_array(scheduler, array_id, settings)):
            if not isinstance(failure, NoReport):
                log.warn(str(failure))
            return JobOrArray(None, array)
        raise
    array_id = job.summary["job"]["array_id"]
    if array_id and (named.is_last or array_id == name.id):
        return JobOrArray(job, _find_array(scheduler, array_id, settings))
    if name.is_whole_array:
        raise Failure(f"job {name.id} is not an array")
    return JobOrArray(job, None)


def find_array_of(settings: Settings, text: str | Named) -> ArrayOutcome:
    """The array of that name, or the one that the named job is a task of."""
    named = _named(settings, text)
    if isinstance(named, NamedJob):
        job_id = named.name.array_id or named.name.id
        named = NamedJob(named.scheduler, JobName(job_id, named.name.cluster, named.name.array_id))
    job, array = find_job_or_array(settings, named)
    if job and not array:
        task = job.summary["job"]
        if not task["array_id"]:
            raise Failure(f"job {task['display_id']} is not part of an array")
        array = _find_array(registry.named(task["scheduler"]), task["array_id"], settings)
    if array is None:
        raise Failure("the store no longer has that job's array")
    return array


def _find_array(scheduler: Scheduler, array_id: str, settings: Settings) -> ArrayOutcome | None:
    array = find_array(scheduler, array_id, settings)
    rows = array.summary["tasks"] if array else []
    if array and (ids := [row["id"] for row in rows if row["source"] == "jobstats"]):
        array.summary["notes"].append(
            f"The figures of {some_of(ids)} come from jobstats, and hold no idle time, causes or "
            "energy."
        )
    return array


def _named(settings: Settings, text: str | Named) -> Named:
    return text if isinstance(text, NamedJob) else resolve(settings, text)


def _one_saved(settings: Settings, file: Path, restart: int | None) -> Outcome:
    job, _ = read_saved(file, settings)
    if job is None:
        raise Failure(f"{file} is the summary of a whole array: name one of its tasks")
    if restart not in (None, own := job.summary["job"]["restart"] or 0):
        raise Failure(f"{file} is the summary of restart {own}, and not of {restart}")
    return job


def _check_step(number: int, summary: JobSummary) -> None:
    """In the store, the same form has the count of restarts after the dot."""
    job_id, restart = summary["job"]["display_id"], summary["job"]["restart"] or 0
    steps = {step["id"].partition("+")[0] for step in summary["steps"]}
    knows_every_step = summary["final"] and 0 < len(summary["steps"]) < MAX_STEPS
    if number < restart:
        other = f"{job_id}.restart{number}"
        log.warn(f"this is the last run of job {job_id}; an earlier one is named like {other}")
    elif knows_every_step and not restart and number and str(number) not in steps:
        raise Failure(f"job {job_id} has no step {number}")
