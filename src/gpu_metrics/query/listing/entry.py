"""The little that a list needs to know of each run, to filter, sort and add up all of them."""

from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.records import Record, causes_in, record_of

_UNDER_WAY = ("RUNNING", "SUSPENDED")
# With no word from its scheduler, a run counts as running for this long after its last checkpoint.
_SILENT_S = 900


class Entry(NamedTuple):
    """Times are epoch seconds. Each field has a JSON form."""

    scheduler: str
    cluster: str
    raw_id: str
    id: str  # the display id
    restart: int | None
    array_id: str | None
    parent_id: str | None
    uid: int
    user: str
    account: str | None
    partition: str | None
    name: str | None
    state: str | None
    is_running: bool
    submit: float | None
    start: float
    end: float | None
    counted_at: float  # the time by which it belongs to a period
    held_s: float
    gpus: float | None
    gpu_hours: float | None
    measured_gpu_hours: float
    unused_gpu_hours: float | None
    verdict: str | None  # its kind
    causes: list[str]  # of its unused time
    savings: dict[str, float]  # by rule, the unused GPU-hours that its advice concerns

    @property
    def key(self) -> RunKey:
        return RunKey(self.raw_id, self.uid, self.restart, self.submit, self.start, self.end)


def entry_of_run(run: Run) -> Entry:
    record = record_of(run, with_shares=False)
    entry = entry_of_record(record)
    return entry._replace(
        submit=RunKey.of_job(run.job).submit,
        is_running=entry.is_running and not (run.summary and run.summary["final"]),
        savings=_savings(run.summary, entry.unused_gpu_hours or 0) if run.summary else {},
    )


def entry_of_record(record: Record) -> Entry:
    """A record has no submit time, and no hours for its advice."""
    is_heard = record["state"] is None and clock.epoch_s() - record["counted_at"] < _SILENT_S
    measured_hours = record["measured_gpu_hours"] or 0
    unused_hours = record["unused_gpu_hours"] if measured_hours else None
    by_cause = causes_in(record) or {"unexplained": unused_hours or 0}
    return Entry(
        scheduler=record["scheduler"],
        cluster=record["cluster"],
        raw_id=record["raw_id"],
        id=record["job_id"],
        restart=record["restart"],
        array_id=record["array_id"],
        parent_id=record["parent_id"],
        uid=record["uid"],
        user=record["user_name"],
        account=record["account"],
        partition=record["partition_name"],
        name=record["job_name"],
        state=record["state"],
        is_running=record["ended_at"] is None and (record["state"] in _UNDER_WAY or is_heard),
        submit=None,
        start=record["started_at"],
        end=record["ended_at"],
        counted_at=record["counted_at"],
        held_s=record["held_s"],
        gpus=record["gpus"],
        gpu_hours=record["gpu_hours"],
        measured_gpu_hours=measured_hours,
        unused_gpu_hours=unused_hours,
        verdict=record["verdict"],
        causes=[cause for cause, hours in by_cause.items() if hours],
        savings=dict.fromkeys(record["advice"], 0),
    )


def _savings(summary: JobSummary, unused_hours: float) -> dict[str, float]:
    """Advice can concern time that was used, as on a GPU that is larger than the job needs."""
    return {
        advice["rule"]: min(advice["gpu_hours"] or 0, unused_hours) if advice["remedy"] else 0
        for advice in summary["advice"]
    }
