"""The timelines of a job or of an array's tasks, or why there are none."""

import itertools
from collections.abc import Iterator

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.units import some_of
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import ArrayOutcome
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.saved import stored_parts
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.report.timeline_rows import RunTimeline, has_timelines


def timelines_of(found: JobOrArray, settings: Settings) -> Iterator[RunTimeline]:
    """It fails at once if there is none. Tasks are read only as they are taken."""
    job, array = found
    if array:
        timelines = _of_tasks(array, settings)
        return itertools.chain([next(timelines)], timelines)
    assert job
    if not has_timelines(job.parts):
        job_id = job.summary["job"]["display_id"]
        raise Failure(f"job {job_id} has no timeline: {why_no_timeline(job.summary)}")
    if silent := job.summary["nodes"]["missing"]:
        log.warn(f"there are no rows for {some_of(silent)}, from which no figures have come")
    return iter([RunTimeline(*job)])


def why_no_timeline(summary: JobSummary) -> str:
    if summary["source"] == "record":
        return "only the totals on the scheduler's record of it are left"
    if summary["source"] == "jobstats":
        return "its figures come from jobstats, whose record has none"
    if not any(gpu["measured_s"] for gpu in summary["gpus"]):
        return "none of its GPUs has been read"
    return "that is in parts.json.gz, which is neither beside its summary nor in a store here"


def _of_tasks(array: ArrayOutcome, settings: Settings) -> Iterator[RunTimeline]:
    with_rows = set()
    for task in array.tasks:
        if has_timelines(parts := stored_parts(task, settings)):
            with_rows.add(task["job"]["display_id"])
            yield RunTimeline(task, parts)
    array_id = array.summary["job"]["display_id"]
    if not array.tasks:
        raise Failure(f"an array's summary holds no timelines: name the array itself, {array_id}")
    if not with_rows:
        raise Failure(f"array {array_id} has no timeline: the store has that of none of its tasks")
    task_ids = dict.fromkeys(row["id"] for row in array.summary["tasks"])
    if without := [task_id for task_id in task_ids if task_id not in with_rows]:
        log.warn(f"there are no rows for {some_of(without)}, of which the store has no timeline")
