"""Finds what a user names: a job, an array, or one of their own runs."""

from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.outcome import ArrayOutcome, Outcome
from gpu_metrics.query.array import find_array
from gpu_metrics.query.search import NoReport, find_job
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobName, Scheduler


class JobOrArray(NamedTuple):
    """An array's id is also the raw id of its last task, so there may be both."""

    job: Outcome | None
    array: ArrayOutcome | None


def current_job(environ: Mapping[str, str]) -> str | None:
    """The innermost job that the caller is in."""
    variables = (name for scheduler in registry.every() for name in scheduler.job_id_variables)
    return next(filter(None, map(environ.get, variables)), None)


def find_one(settings: Settings, text: str, restart: int | None = None) -> Outcome:
    return find_job(*_parsed(text), restart, settings)


def find_job_or_array(settings: Settings, text: str) -> JobOrArray:
    scheduler, name = _parsed(text)
    try:
        job = find_job(scheduler, name, None, settings)
    except Failure as failure:
        if name.array_id == text and (array := find_array(scheduler, text, settings)):
            if not isinstance(failure, NoReport):
                log.warn(str(failure))
            return JobOrArray(None, array)
        raise
    is_array_id = job.summary["job"]["array_id"] == text
    return JobOrArray(job, find_array(scheduler, text, settings) if is_array_id else None)


def find_array_of(settings: Settings, text: str) -> ArrayOutcome:
    """The array of that name, or the one that the named job is a task of."""
    scheduler, name = _parsed(text)
    job, array = find_job_or_array(settings, name.array_id or text)
    if job and not array and (array_id := job.summary["job"]["array_id"]):
        array = find_array(scheduler, array_id, settings)
    if array is None:
        raise Failure(f"job {text} is not part of an array")
    return array


def _parsed(text: str) -> tuple[Scheduler, JobName]:
    if parsed := registry.parse_name(text):
        return parsed
    raise Failure(f"'{text}' is neither a job id nor a run in {personal_store()['root']}")
