"""A run as a flat record with the index's columns, which is how every answer sees it."""

import hashlib
from collections.abc import Mapping
from typing import Any

from gpu_metrics.base import clock
from gpu_metrics.model.row import Row, Run, row_of
from gpu_metrics.model.summary import (
    JOULES_PER_KWH,
    Timestamp,
    from_rfc3339,
    to_rfc3339,
)
from gpu_metrics.query.index.schema import AMOUNTS, CAUSE_COLUMNS, LEVELS
from gpu_metrics.query.selection import valid_text
from gpu_metrics.query.shares import shares_of
from gpu_metrics.schedulers.api import BookedRun

# Times are epoch seconds. A run's also has `idle_now_s`, and may have `shares`: its GPUs' records.
Record = dict[str, Any]

# By column, the field of a row.
TEXT_FIELDS = {
    "job_id": "id",
    "user_name": "user",
    "partition_name": "partition",
    "job_name": "name",
    **{name: name for name in ("raw_id", "array_id", "scheduler", "cluster", "account", "qos")},
    **{name: name for name in ("state", "source", "verdict")},
}
TIME_FIELDS = {"started_at": "start", "ended_at": "end", "updated_at": "updated_at"}
_NUMBER_FIELDS = (
    *(name for name in (*AMOUNTS, *LEVELS) if name not in CAUSE_COLUMNS.values()),
    *("held_s", "unmeasured_gpu_hours", "coverage_pct"),
)


def record_of(run: Run, *, with_shares: bool, idle_now_s: float | None = None) -> Record:
    row: Any = row_of(run)
    job, summary = run.job, run.summary
    record = {
        column: row[field] and valid_text(row[field]) for column, field in TEXT_FIELDS.items()
    }
    for column, field in TIME_FIELDS.items():
        record[column] = row[field] and from_rfc3339(row[field])
    for field in _NUMBER_FIELDS:
        record[field] = None if row[field] is None else float(row[field])
    by_cause = row["unused_by_cause"] or {"unexplained": row["unused_gpu_hours"]}
    for cause, column in CAUSE_COLUMNS.items():
        record[column] = by_cause.get(cause)
    record |= {
        "run_key": _digest(job["cluster"], job["uid"], job["id"], row["restart"], job["start"]),
        "restart": row["restart"],
        "parent_id": job["parent_id"] and valid_text(job["parent_id"]),
        "uid": job["uid"],
        "counted_at": counted_at(run),
        "is_stored": bool(summary and summary["source"] == "parts"),
        "advice": list(map(valid_text, row["advice"])),
        "user_supplied": row["user_supplied"],
        "booking_digest": None,
        "idle_now_s": idle_now_s,
    }
    if with_shares:
        record["shares"] = shares_of(run, record)
    return record


def counted_at(run: Run) -> float:
    """A run belongs to the period that it ended in, so periods that join add up."""
    if end := run.job["end"]:
        return from_rfc3339(end)
    return (
        from_rfc3339(run.summary["updated_at"])
        if run.summary and not run.booking
        else clock.epoch_s()
    )


def booking_digest(run: BookedRun) -> int:
    """It changes with whatever a scheduler says that a record can depend on."""
    return _digest(run.booking, run.on_record and run.on_record["totals"])


def _digest(*values: object) -> int:
    digest = hashlib.blake2b(ascii(values).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "big", signed=True)


def row_from(record: Mapping[str, Any]) -> Row:
    row: Any = {field: record[column] for column, field in TEXT_FIELDS.items()}
    row |= {field: timestamp_of(record[column]) for column, field in TIME_FIELDS.items()}
    row |= {field: record[field] for field in _NUMBER_FIELDS}
    row |= {field: record[field] for field in ("restart", "advice", "user_supplied", "idle_now_s")}
    energy_j = record["energy_j"]
    row["energy_kwh"] = energy_j and round(energy_j / JOULES_PER_KWH, 8)
    row["gpus"], row["unused_by_cause"] = gpu_count(record["gpus"]), causes_in(record)
    whole: Row = row
    return whole


def timestamp_of(epoch_s: float | None) -> Timestamp | None:
    return None if epoch_s is None else to_rfc3339(epoch_s)


def gpu_count(cards: float | None) -> float | None:
    """Whole cards are written without a decimal point."""
    return cards and (int(cards) if cards == int(cards) else round(cards, 8))


def causes_in(record: Mapping[str, Any]) -> dict[str, float] | None:
    """None if all that is known is how much time was unused."""
    known = {
        cause: float(record[column])
        for cause, column in CAUSE_COLUMNS.items()
        if record[column] is not None
    }
    return known if len(known) > 1 else None
