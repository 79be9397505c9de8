"""All that the policy knows of one run, and has done about it. Times are epoch seconds.

Its state and its log are one record, so that no kill can leave the two at odds.
"""

from typing import Literal, TypedDict

from gpu_metrics.model import formats
from gpu_metrics.model.notice import Cause, Notice
from gpu_metrics.policy.decision import Lull, Warned
from gpu_metrics.policy.sighting import SeenGpu
from gpu_metrics.schedulers.control import RunningJob

Action = Literal[
    "warned",
    "cleared",  # a warning no longer stands
    "kept",
    "held",  # a job that had been warned was left alone
    "signalled",
    "ended",  # after the signal, and before any cancel
    "cancelled",
    "unconfirmed",  # written before a signal or a cancel, and replaced after it
    "failed",
]
MAX_EVENTS = 200
MAX_LISTED_GPUS = 16


class Evidence(TypedDict):
    cause: Cause
    since: float
    until: float
    gpu_count: float
    gpus: list[SeenGpu]  # the first few


class Event(TypedDict):
    at: float
    action: Action
    dry_run: bool
    text: str
    evidence: Evidence | None
    cancel_at: float | None


class StandingWarning(TypedDict):
    era: str  # it counts only while the passes' era is the same
    cause: Cause
    since: float
    until: float
    at: float
    deadline: float | None
    signal_wait_s: float
    suspended_s: float
    signalled_at: float | None


class Track(TypedDict):
    warning: StandingWarning | None
    knows_of_unused_gpus: bool
    is_cancelled: bool


class CaseJob(TypedDict):
    cluster: str
    id: str
    display_id: str
    restart: int
    uid: int
    user: str
    name: str
    account: str | None
    partition: str | None
    start: float
    time_limit_s: float | None


class Case(TypedDict):
    schema: int
    job: CaseJob
    # Apart, so that a warning which nobody was sent can never lead to a cancel.
    real: Track
    dry: Track
    kept_until: float
    failed_at: float  # the last time that a step failed, or 0
    notice: Notice | None  # the one that its owner should find in the store
    events: list[Event]
    dropped_count: int  # of the earliest events


def new_case(job: RunningJob) -> Case:
    real = Track(warning=None, knows_of_unused_gpus=False, is_cancelled=False)
    return Case(
        schema=formats.POLICY_CASE.version,
        job=case_job(job),
        real=real,
        dry=real.copy(),
        kept_until=0.0,
        failed_at=0.0,
        notice=None,
        events=[],
        dropped_count=0,
    )


def case_job(job: RunningJob) -> CaseJob:
    return CaseJob(
        cluster=job.cluster,
        id=job.id,
        display_id=job.display_id,
        restart=job.restart,
        uid=job.uid,
        user=job.user,
        name=job.name[:200],
        account=job.account,
        partition=job.partition,
        start=job.start,
        time_limit_s=job.time_limit_s,
    )


def case_name(job: CaseJob) -> str:
    """No other run has it, even under the same id."""
    return f"{job['id']}.{job['restart']}.{job['uid']}.{job['start']:.0f}"


def add_event(case: Case, event: Event) -> None:
    events = case["events"]
    events.append(event)
    case["dropped_count"] += len(events[:-MAX_EVENTS])
    del events[:-MAX_EVENTS]


def to_stored(warned: Warned, era: str) -> StandingWarning:
    return StandingWarning(
        era=era,
        cause=warned.lull.kind,
        since=warned.lull.since,
        until=warned.lull.until,
        at=warned.at,
        deadline=warned.deadline,
        signal_wait_s=warned.signal_wait_s,
        suspended_s=warned.suspended_s,
        signalled_at=warned.signalled_at,
    )


def from_stored(warning: StandingWarning) -> Warned:
    return Warned(
        Lull(warning["cause"], warning["since"], warning["until"]),
        warning["at"],
        warning["deadline"],
        warning["signal_wait_s"],
        warning["suspended_s"],
        warning["signalled_at"],
    )
