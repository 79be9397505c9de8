"""The page's tables, in full and unrounded. Each is a CSV file too."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.model.suspect import Suspect
from gpu_metrics.model.unused import PHASE, adding_up_to
from gpu_metrics.report.escapes import csv_cell
from gpu_metrics.report.fleet.figures import (
    GROUP_KEYS,
    Fleet,
    PeriodSums,
    Record,
    difference,
    figures_of,
    share_pct,
)

_HOURS = (
    *("gpu_hours", "measured_gpu_hours", "used_gpu_hours", "unused_gpu_hours"),
    "unmeasured_gpu_hours",
)
_FIGURES = (*_HOURS, "used_pct", "coverage_pct", "main_cause", "energy_kwh", "cost")
_CHANGES = ("unused_gpu_hours_before", "unused_gpu_hours_change")
_OF_RUN = ("id", "restart", "cluster", "user", "account", "partition", "name", "state", "end")
_NO_JOBS = {"jobs": 0, **dict.fromkeys(_FIGURES), **dict.fromkeys(_HOURS, 0)}


class Table(NamedTuple):
    fields: tuple[str, ...]
    rows: list[dict[str, Any]]


def tables_of(fleet: Fleet, settings: Settings) -> dict[str, Table]:
    """By the name of its file, without .csv."""
    return {
        "totals": _totals(fleet, settings),
        "time": _over_time(fleet),
        "causes": _causes(fleet),
        **{f"{key}s": _groups(fleet, key) for key in GROUP_KEYS},
        "jobs": _worst_runs(fleet),
        "nodes": Table(tuple(Suspect.__annotations__), [dict(row) for row in fleet.suspects]),
    }


def as_csv(table: Table, fleet: Fleet) -> str:
    def cell(value: object) -> str:
        return csv_cell(" ".join(value) if isinstance(value, list) else value)

    stamp = {
        "all_jobs_seen": not (fleet.now.gaps or fleet.before.gaps),
        "simulated": fleet.is_simulated,
        "schema": formats.FLEET_TABLE.version,
    }
    lines: list[list[object]] = [
        [*table.fields, *stamp],
        *([*(row[field] for field in table.fields), *stamp.values()] for row in table.rows),
    ]
    return "".join(",".join(map(cell, line)) + "\n" for line in lines)


def _totals(fleet: Fleet, settings: Settings) -> Table:
    now, before = (_period_figures(sums, settings) for sums in (fleet.now, fleet.before))
    if not fleet.before.total["jobs"]:
        before = dict.fromkeys(before)
    hidden = {
        "co2_kg": settings.co2_g_per_kwh is None,
        "cost": settings.price_per_gpu_hour is None and settings.price_per_kwh is None,
        "unused_cost": settings.price_per_gpu_hour is None,
    }
    rows = [
        {
            "figure": figure,
            "value": value,
            "value_before": before[figure],
            "change": difference(value, before[figure]),
        }
        for figure, value in now.items()
        if not hidden.get(figure)
    ]
    return Table(("figure", "value", "value_before", "change"), rows)


def _period_figures(sums: PeriodSums, settings: Settings) -> dict[str, float | None]:
    def product(amount: float | None, factor: float | None) -> float | None:
        return None if amount is None or factor is None else amount * factor

    figures = figures_of(sums.total)
    return {
        "jobs": sums.total["jobs"],
        "users": len(sums.groups["user"]),
        **{name: figures[name] for name in (*_HOURS, "used_pct", "energy_kwh")},
        "co2_kg": product(product(figures["energy_kwh"], settings.co2_g_per_kwh), 1 / 1000),
        "cost": figures["cost"],
        "unused_cost": product(figures["unused_gpu_hours"], settings.price_per_gpu_hour),
    }


def _over_time(fleet: Fleet) -> Table:
    period = fleet.now.period
    step = period.step
    found = {group[step]: _group_figures(group) for group in fleet.over_time}
    rows = [
        {step: bucket.key, **bucket._asdict(), **found.get(bucket.key, _NO_JOBS)}
        for bucket in period.buckets()
    ]
    return Table((step, "is_partial", "jobs", *_FIGURES), rows)


def _causes(fleet: Fleet) -> Table:
    now, before = _by_cause(fleet.now.total), _by_cause(fleet.before.total)
    rows: list[dict[str, Any]] = [
        {
            "cause": cause,
            "unused_gpu_hours": hours,
            "share_pct": share_pct(hours, fleet.now.total["unused_gpu_hours"]),
            **_changes(hours, before.get(cause)),
        }
        for cause, hours in sorted(now.items(), key=lambda item: -item[1])
        if hours or before.get(cause)
    ]
    return Table(("cause", "unused_gpu_hours", "share_pct", *_CHANGES), rows)


def _by_cause(total: Record) -> Mapping[str, float]:
    """Every cause, or none if nothing was measured."""
    unused_hours = figures_of(total)["unused_gpu_hours"]
    if unused_hours is None:
        return {}
    return adding_up_to(unused_hours, {PHASE: 0, **(total["unused_by_cause"] or {})}, 8)


def _groups(fleet: Fleet, key: str) -> Table:
    before = {
        group[key]: figures_of(group)["unused_gpu_hours"] for group in fleet.before.groups[key]
    }
    rows = []
    for group in fleet.now.groups[key]:
        figures = _group_figures(group)
        # Who had no job then left nothing unused, unless nobody had one.
        unused_before = before.get(group[key], 0 if before else None)
        rows.append(
            {key: group[key], **figures, **_changes(figures["unused_gpu_hours"], unused_before)}
        )
    return Table((key, "jobs", *_FIGURES, *_CHANGES), rows)


def _worst_runs(fleet: Fleet) -> Table:
    rows = [{name: run[name] for name in _OF_RUN} | figures_of(run) for run in fleet.worst_runs]
    return Table((*_OF_RUN, *_FIGURES), [row for row in rows if row["unused_gpu_hours"]])


def _group_figures(group: Record) -> dict[str, Any]:
    return {"jobs": group["jobs"], **figures_of(group)}


def _changes(hours: float | None, hours_before: float | None) -> dict[str, float | None]:
    return dict(zip(_CHANGES, (hours_before, difference(hours, hours_before)), strict=True))
