"""Sums over records. index/questions.py makes the same tallies in SQL."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.row import Sums, sums_from
from gpu_metrics.model.summary import Totals
from gpu_metrics.query.index.schema import AMOUNTS
from gpu_metrics.query.records import Record, causes_in, gpu_count
from gpu_metrics.query.selection import KEY_COLUMNS, TIME_KEYS, time_label
from gpu_metrics.report.footprint import footprint_of

# The group's keys, `jobs`, the sum of each of AMOUNTS, and each of LEVELS over all.
Tally = dict[str, Any]
# Makes one number of a share of memory and its size, so that the share decides.
MIB_PER_PCT = 1e10


class Total(Sums):
    jobs: int  # how many runs had a part in it
    cost: float | None  # at today's prices


def tallies(records: list[Record], keys: Sequence[str]) -> list[Tally]:
    groups = defaultdict(list)
    for record in records:
        groups[tuple(_value_of(key, record) for key in keys)].append(record)
    return [
        dict(zip(keys, values, strict=True)) | tally_of(group) for values, group in groups.items()
    ]


def _value_of(key: str, record: Record) -> str | None:
    if key in TIME_KEYS:
        return time_label(key, record["counted_at"])
    # A job that is in no array is a group of its own, so that the total is the same.
    value: str | None = (
        record["array_id"] or record["job_id"] if key == "array" else record[KEY_COLUMNS[key]]
    )
    return value


def tally_of(records: list[Record]) -> Tally:
    def known(column: str) -> list[float]:
        return [record[column] for record in records if record[column] is not None]

    def fullness(record: Record) -> float:
        return float((record["mem_peak_pct"] or 0) * MIB_PER_PCT + (record["mem_peak_mib"] or 0))

    tally: Tally = {name: math.fsum(each) if (each := known(name)) else None for name in AMOUNTS}
    utils = [
        (record["util_mean_pct"], record["measured_gpu_hours"] or 0)
        for record in records
        if record["util_mean_pct"] is not None
    ]
    hours = math.fsum(hours for _, hours in utils)
    return tally | {
        "jobs": _run_count(records),
        "util_mean_pct": math.fsum(pct * h for pct, h in utils) / hours if hours else None,
        "mem_peak_mib": max(records, key=fullness)["mem_peak_mib"] if records else None,
        "mem_peak_pct": max(known("mem_peak_pct"), default=None),
    }


def _run_count(records: list[Record]) -> int:
    are_of_gpus = records and "is_seen" in records[0]
    return len({record["run_key"] for record in records} if are_of_gpus else records)


def total_from(tally: Mapping[str, Any], settings: Settings) -> Total:
    """The first rounding of each figure takes away what the order of adding has left in it."""

    def steady(name: str, places: int = 8) -> float | None:
        return None if tally[name] is None else round(float(tally[name]), places)

    util_pct = steady("util_mean_pct")
    sums = sums_from(
        Totals(
            gpus=gpu_count(steady("gpus", 4)),
            gpu_hours=steady("gpu_hours"),
            measured_gpu_hours=steady("measured_gpu_hours"),
            coverage_pct=None,
            idle_gpu_hours=steady("idle_gpu_hours"),
            util_mean_pct=util_pct and round(util_pct, 2),
            mem_peak_mib=steady("mem_peak_mib"),
            mem_peak_pct=steady("mem_peak_pct"),
            energy_j=steady("energy_j", 4),
            unused_gpu_hours=steady("unused_gpu_hours"),
            unused_by_cause=causes_in(tally),
        )
    )
    return {"jobs": tally["jobs"], **sums, "cost": cost_of(sums, settings)}


def cost_of(totals: Totals, settings: Settings) -> float | None:
    footprint = footprint_of(totals, settings)
    return footprint["cost"] if footprint else None
