"""The policy's log as rows, and the GPU-hours that it has freed."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.summary import HOUR_S, to_rfc3339
from gpu_metrics.policy.case import Case, Event
from gpu_metrics.policy.casebook import Casebook
from gpu_metrics.store.layout import clusters_in

FREED_METHOD = (
    "For each job that the policy ended, its GPUs times what was left of its time limit. That is "
    "an upper bound, since the job might have ended sooner by itself. A job with no time limit "
    "adds nothing."
)
_ENDINGS = ("cancelled", "ended")


class LogRow(TypedDict):
    time: str
    action: str
    dry_run: bool
    cluster: str
    id: str
    restart: int
    user: str
    account: str | None
    partition: str | None
    name: str
    cause: str | None
    gpus: float | None
    seen_since: str | None
    seen_until: str | None
    cancel_at: str | None
    freed_gpu_hours: float | None
    text: str
    seen_gpus: list[dict[str, Any]]


class LogTotals(TypedDict):
    warnings: int
    keeps: int
    jobs_ended: int
    jobs_without_time_limit: int
    freed_gpu_hours: float


def log_rows(
    store: StoreSpec, since: float, until: float, on_fault: Callable[[str], None]
) -> list[LogRow]:
    """Of all the store's clusters, the oldest first."""
    timed = []
    for cluster in clusters_in(store):
        for case in Casebook(store, cluster).cases(since, on_fault):
            events = [event for event in case["events"] if since <= event["at"] < until]
            timed += [(event["at"], row_of(case, event)) for event in events]
            if events and case["dropped_count"] and since < case["events"][0]["at"]:
                job_id, count = case["job"]["display_id"], case["dropped_count"]
                on_fault(f"job {job_id} has had so many events that its first {count} are not kept")
    return [row for _, row in sorted(timed, key=lambda item: item[0])]


def row_of(case: Case, event: Event) -> LogRow:
    job, evidence = case["job"], event["evidence"]
    freed_gpu_hours = None
    if event["action"] in _ENDINGS and evidence and job["time_limit_s"] is not None:
        left_s = max(job["start"] + job["time_limit_s"] - event["at"], 0)
        freed_gpu_hours = round(evidence["gpu_count"] * left_s / HOUR_S, 6)
    return LogRow(
        time=_timestamp(event["at"]),
        action=event["action"],
        dry_run=event["dry_run"],
        cluster=job["cluster"],
        id=job["display_id"],
        restart=job["restart"],
        user=job["user"],
        account=job["account"],
        partition=job["partition"],
        name=job["name"],
        cause=evidence["cause"] if evidence else None,
        gpus=evidence["gpu_count"] if evidence else None,
        seen_since=_timestamp(evidence["since"]) if evidence else None,
        seen_until=_timestamp(evidence["until"]) if evidence else None,
        cancel_at=_timestamp(event["cancel_at"]) if event["cancel_at"] else None,
        freed_gpu_hours=freed_gpu_hours,
        text=event["text"],
        seen_gpus=[
            {**gpu, "since": _timestamp(gpu["since"]), "until": _timestamp(gpu["until"])}
            for gpu in (evidence["gpus"] if evidence else ())
        ],
    )


def totals_of(rows: Iterable[LogRow], *, dry_run: bool) -> LogTotals:
    chosen = [row for row in rows if row["dry_run"] == dry_run]
    # A dry run may find one run due again, which would by then have been gone.
    first_endings = {
        (row["cluster"], row["id"], row["restart"], row["user"]): row["freed_gpu_hours"]
        for row in reversed(chosen)
        if row["action"] in _ENDINGS
    }
    hours = list(first_endings.values())
    return LogTotals(
        warnings=sum(row["action"] == "warned" for row in chosen),
        keeps=sum(row["action"] == "kept" for row in chosen),
        jobs_ended=len(hours),
        jobs_without_time_limit=hours.count(None),
        freed_gpu_hours=round(sum(filter(None, hours)), 6),
    )


def _timestamp(epoch_s: float) -> str:
    return to_rfc3339(int(epoch_s))
