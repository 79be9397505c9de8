"""Whether two sources tell of the same run. Jobs restart, and ids come again."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import Job, JobSummary, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S

T = TypeVar("T")
# A run that is requeued because its node failed, or it was preempted, keeps that as its state.
MAY_RESTART_STATES = ("REQUEUED", "PREEMPTED", "NODE_FAIL")


class RunKey(NamedTuple):
    """What one source knows of a run. Times are epoch seconds."""

    id: str
    uid: int
    restart: int | None
    submit: float | None
    start: float | None  # None if it has not started
    end: float | None  # None if it has not ended

    @classmethod
    def of_part(cls, part: NodePart, submit: float | None = None) -> "RunKey":
        job = part["job"]
        start, end = part["started_at"], part["updated_at"]
        return cls(job["id"], job["uid"], job["restart"], submit, start, end)

    @classmethod
    def of_job(cls, job: Job) -> "RunKey":
        submit = from_rfc3339(job["submit"]) if job["submit"] else None
        end = from_rfc3339(job["end"]) if job["end"] else None
        return cls(job["id"], job["uid"], job["restart"], submit, from_rfc3339(job["start"]), end)

    @classmethod
    def of_summary(cls, summary: JobSummary) -> "RunKey":
        """Its nodes take their last readings a moment after the scheduler's end."""
        key = cls.of_job(summary["job"])
        return key._replace(end=max(key.end or 0, from_rfc3339(summary["updated_at"])))


def same_run(one: RunKey, other: RunKey) -> bool:
    """For when a wrong yes would mix two runs' figures, so it allows for no clock being off."""
    return _gap_s(one, other) == 0


def pick_same_run(key: RunKey, candidates: Iterable[T], key_of: Callable[[T], RunKey]) -> T | None:
    """From a list that should have the run, by another host's clock. Of equals, the last."""
    best, best_gap_s = None, float(MAX_CLOCK_SKEW_S)
    for candidate in candidates:
        gap_s = _gap_s(key, key_of(candidate))
        if gap_s <= best_gap_s:
            best, best_gap_s = candidate, gap_s
    return best


def _gap_s(one: RunKey, other: RunKey) -> float:
    """The time between the two, which is infinite if anything else tells them apart."""
    if (one.id, one.uid) != (other.id, other.uid):
        return math.inf
    if None not in (one.restart, other.restart) and one.restart != other.restart:
        return math.inf
    one_submit, other_submit = _own_submit(one), _own_submit(other)
    if one_submit and other_submit:
        # A summary keeps it to the millisecond.
        return 0 if abs(one_submit - other_submit) < 0.01 else math.inf
    if one.start is None or other.start is None:
        return math.inf
    return max(one.start - (other.end or math.inf), other.start - (one.end or math.inf), 0)


def _own_submit(key: RunKey) -> float | None:
    """Each run has its own. Slurm puts the time of a resize there, which is after the start."""
    if key.submit and key.start and key.submit > key.start:
        return None
    return key.submit
