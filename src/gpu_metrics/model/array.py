"""One account of all the tasks of a job array."""

from collections import Counter
from typing import TypedDict

from gpu_metrics.model import formats
from gpu_metrics.model.row import Row, Run, Spread, Sums, row_of, spread_of, summed
from gpu_metrics.model.summary import (
    Advice,
    AdviceBasis,
    Footprint,
    Job,
    Timestamp,
    Verdict,
    from_rfc3339,
)

WORST_TASKS = 10


class TaskSpreads(TypedDict):
    util_mean_pct: Spread | None
    mem_peak_pct: Spread | None
    held_s: Spread | None


class ArraySummary(TypedDict):
    schema: int
    verdict: Verdict | None
    totals: Sums
    simulated: bool
    final: bool
    updated_at: Timestamp
    job: Job  # from the first start to the last end; held_s is the sum over the tasks
    task_count: int
    states: dict[str, int]
    footprint: Footprint | None
    spread: TaskSpreads
    worst: list[Row]
    tasks: list[Row]  # a row for each run, so a requeued task has several
    advice: list[Advice]
    advice_basis: AdviceBasis | None
    notes: list[str]


def merge_array(array_id: str, runs: list[Run], pending_count: int) -> ArraySummary:
    rows = sorted(map(row_of, runs), key=lambda row: (len(row["id"]), row["id"], _start(row)))
    wasteful = [row for row in rows if row["unused_gpu_hours"]]
    wasteful.sort(key=lambda row: -(row["unused_gpu_hours"] or 0))
    last_runs = {row["id"]: row for row in rows}
    states = Counter(row["state"] or "UNKNOWN" for row in last_runs.values())
    states += Counter(PENDING=pending_count)
    ends = [row["end"] for row in rows if row["end"]]
    final = not pending_count and len(ends) == len(rows)
    job = min(runs, key=lambda run: from_rfc3339(run.job["start"])).job.copy()
    job["id"] = job["display_id"] = job["array_id"] = array_id
    job["restart"] = job["exit_code"] = job["suspended_s"] = None
    job["state"] = next(iter(states)) if len(states) == 1 else None
    job["end"] = max(ends, key=from_rfc3339) if final else None
    job["held_s"] = round(sum(row["held_s"] for row in rows), 3)
    return ArraySummary(
        schema=formats.ARRAY_SUMMARY.version,
        verdict=None,
        totals=summed(rows),
        simulated=any(run.summary["simulated"] for run in runs if run.summary),
        final=final,
        updated_at=max((row["updated_at"] or row["start"] for row in rows), key=from_rfc3339),
        job=job,
        task_count=states.total(),
        states=dict(states.most_common()),
        footprint=None,
        spread=TaskSpreads(
            util_mean_pct=spread_of(row["util_mean_pct"] for row in rows),
            mem_peak_pct=spread_of(row["mem_peak_pct"] for row in rows),
            held_s=spread_of(row["held_s"] for row in rows),
        ),
        worst=wasteful[:WORST_TASKS],
        tasks=rows,
        advice=[],
        advice_basis=None,
        notes=[],
    )


def _start(row: Row) -> float:
    return from_rfc3339(row["start"])
