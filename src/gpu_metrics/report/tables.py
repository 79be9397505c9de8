"""Lists of jobs and their roll-ups, as a table or as CSV."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from gpu_metrics.base import units
from gpu_metrics.base.text import printable
from gpu_metrics.model.row import Row, Sums
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.report.columns import aligned, fit
from gpu_metrics.report.escapes import csv_cell, printable_throughout
from gpu_metrics.report.key import key_lines

Record = Mapping[str, Any]
TABLE_FORMATS = ("table", "json", "csv")


def _text(value: str | None) -> str:
    return value or units.UNKNOWN


def _local_time(timestamp: str | None) -> str:
    return _text(
        timestamp and time.strftime("%b %d %H:%M", time.localtime(from_rfc3339(timestamp)))
    )


class Column(NamedTuple):
    field: str
    show: Callable[[Any], str] = _text
    under_heading: str = ""  # its unit, or which figure it is
    meaning: str | None = None


def _hours(field: str, meaning: str) -> Column:
    return Column(field, units.hundredths, "GPU-h", meaning)


COLUMNS = {
    "JOB": Column("id"),
    "USER": Column("user"),
    "ACCOUNT": Column("account"),
    "ARRAY": Column("array"),
    "PARTITION": Column("partition"),
    "QOS": Column("qos"),
    "SOURCE": Column("source"),
    "MODEL": Column("model"),
    "NODE": Column("node"),
    "DAY": Column("day"),
    "WEEK": Column("week", under_heading="from"),
    "MONTH": Column("month"),
    "NAME": Column("name", lambda name: fit(_text(name), 12).rstrip()),
    "STATE": Column("state"),
    "START": Column("start", _local_time),
    "JOBS": Column("jobs", units.number),
    "GPUS": Column("gpus", units.number),
    "HELD": _hours("gpu_hours", "GPU time allocated. A GPU-h is one GPU for one hour."),
    "MEASURED": _hours(
        "measured_gpu_hours", "The part of it that was measured, which the figures below are about."
    ),
    "UNMEASURED": _hours("unmeasured_gpu_hours", "The rest, such as that of jobs which opted out."),
    "UNUSED": _hours("unused_gpu_hours", "Time in which a GPU ran nothing, or its program hung."),
    "IDLE": _hours(
        "idle_gpu_hours", "The part of that in gaps of a minute or more, or of a whole job."
    ),
    "UTIL": Column(
        "util_mean_pct",
        units.percent,
        "mean",
        "Utilization: the share of the time in which a GPU ran anything.",
    ),
    "MEMORY": Column(
        "mem_peak_pct", units.percent, "peak", "How full the fullest GPU's memory became."
    ),
    "ENERGY": Column(
        "energy_kwh",
        units.hundredths,
        "kWh",
        "What the GPUs drew, without the rest of their nodes.",
    ),
    "COST": Column("cost", units.hundredths, meaning="At the site's prices of today."),
    "IDLE-NOW": Column(
        "idle_now_s", units.duration, "for", "How long it is since any of the job's GPUs worked."
    ),
}
# What earlier releases called them. `--sort` still takes these.
FORMER_HEADINGS = {"GPU-H": "HELD", "MEM": "MEMORY", "KWH": "ENERGY"}
_TEXT_HEADINGS = (
    *("JOB", "USER", "ACCOUNT", "ARRAY", "PARTITION", "QOS", "MODEL", "NODE"),
    *("DAY", "WEEK", "MONTH", "NAME", "STATE", "SOURCE", "START"),
)
ROW_FIELDS = (
    "id",
    *(name for name in Row.__annotations__ if name not in (*Sums.__annotations__, "id")),
    *Sums.__annotations__,
    "cost",
)
# In CSV they follow all others, so that no column of an earlier release moves.
_NEWER_FIELDS = ("unused_gpu_hours", "unused_by_cause", "verdict")


def sorted_by(records: Sequence[Record], field: str, *, reverse: bool) -> list[Record]:
    """Unknown values come last, either way."""

    def key(record: Record) -> Any:
        value = record[field]
        if field in ("id", "raw_id", "array", "array_id"):
            return re.sub(r"\d+", lambda number: number[0].zfill(20), value)
        return sum(value.values()) if isinstance(value, dict) else value

    known = sorted((r for r in records if r[field] is not None), key=key, reverse=reverse)
    return known + [record for record in records if record[field] is None]


def as_table(
    records: Sequence[Record],
    headings: list[str],
    total: Record | None,
    *,
    ascii: bool,
    currency: str | None = None,
) -> str:
    known = COLUMNS | {"COST": COLUMNS["COST"]._replace(under_heading=printable(currency or ""))}
    if "JOB" not in headings:
        # Two groups must not look alike.
        known["NAME"] = Column("name")
    columns = [known[heading] for heading in headings]
    shown = printable_throughout(list(records), ascii=ascii)
    lines = [[column.show(record[column.field]) for column in columns] for record in shown]
    marked = [n for n, r in enumerate(records) if "JOB" in headings and r["source"] == "jobstats"]
    for n in marked:
        lines[n][0] += " *"
    if total:
        sums = [c.show(total[c.field]) if c.field in total else "" for c in columns[1:]]
        lines.append(["Total", *sums])
    heads = [headings, [column.under_heading for column in columns]]
    table = aligned([*heads, *lines], [heading in _TEXT_HEADINGS for heading in headings])
    key = {name: c.meaning for name, c in COLUMNS.items() if c.meaning and name in headings}
    if any(units.UNKNOWN in line for line in lines):
        key[units.UNKNOWN] = "Not known."
    if marked:
        key["*"] = "Its figures come from jobstats."
    return table + "".join(f"\n{line}" for line in key_lines(key)) + "\n"


def as_csv(records: Sequence[Record], fields: Sequence[str], newest: Sequence[str] = ()) -> str:
    """Those of the fields that are in `newest` come last of all."""

    def cell(value: object) -> str:
        if isinstance(value, dict):
            value = [f"{key}={csv_cell(amount)}" for key, amount in value.items() if amount]
        return csv_cell(" ".join(value) if isinstance(value, list) else value)

    last = (*_NEWER_FIELDS, *newest)
    fields = sorted(fields, key=lambda field: last.index(field) if field in last else -1)
    lines = [fields, *([record[field] for field in fields] for record in records)]
    return "".join(",".join(map(cell, line)) + "\n" for line in lines)
