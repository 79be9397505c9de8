"""What the page's template is given."""

import math
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

from gpu_metrics.base import clock
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.fleet.figures import GROUP_KEYS, Fleet, PeriodSums, figures_of
from gpu_metrics.report.fleet.period import day_title
from gpu_metrics.report.fleet.tables import Table, as_csv, tables_of
from gpu_metrics.report.templating import fill
from gpu_metrics.report.time_split import time_split

# Where a cell leads, if anywhere. With the key user, account, partition, model, node, cause, day,
# week or month, the value is that of the CSV column, and may be None. With `run` it is a cluster,
# an id and the restart count if that is known, and with `csv` a table's name.
AddressOf = Callable[[str, Any], str | None]

PAGE = "index.html"
SHOWN_ROWS = 10
_SHOWN_JOBS_OF_NODE = 5
_TICKS = 5
# Jobs that begin later than this into a period suggest that its records do.
_LATE_SHARE, _LATE_DAYS = 0.1, 2


def fleet_files(fleet: Fleet, settings: Settings) -> dict[str, str]:
    """By name: each CSV, and last the page that links to them."""
    tables = tables_of(fleet, settings)
    files = {f"{name}.csv": as_csv(table, fleet) for name, table in tables.items()}
    page = fleet_page(fleet, settings, lambda key, name: f"{name}.csv" if key == "csv" else None)
    return files | {PAGE: page}


def fleet_page(
    fleet: Fleet,
    settings: Settings,
    address_of: AddressOf = lambda _key, _value: None,
    top: str = "",
) -> str:
    """`top` goes before all else on the page. It is escaped unless it is Markup."""
    tables, period, total = tables_of(fleet, settings), fleet.now.period, fleet.now.total
    made = datetime.fromtimestamp(clock.epoch_s()).astimezone()

    def linked(table: str, key: str, count: int | None = SHOWN_ROWS) -> list[dict[str, Any]]:
        return [row | {"address": address_of(key, row[key])} for row in tables[table].rows[:count]]

    over_time = linked("time", period.step, None)
    context = {
        "schema": formats.FLEET_TABLE.version,
        "simulated": fleet.is_simulated,
        "cluster": fleet.cluster,
        "own_user": fleet.own_user,
        "made": f"{day_title(made)} {made:%H:%M %Z}",
        "now": _about(fleet.now),
        "before": _about(fleet.before),
        "totals": {row["figure"]: row for row in tables["totals"].rows},
        "time_split": time_split({**total, "gpu_hours": total["measured_gpu_hours"]}),
        "step": period.step,
        "over_time": over_time,
        "top_gpu_hours": _round_up(max(row["gpu_hours"] or 0 for row in over_time)),
        "ticks": _ticks(len(over_time)),
        "causes": linked("causes", "cause", None),
        "groups": {
            key: {"rows": linked(f"{key}s", key), "rest": _rest(tables[f"{key}s"])}
            for key in GROUP_KEYS
        },
        "runs": [
            row | {"address": address_of("run", (row["cluster"], row["id"], row["restart"]))}
            for row in tables["jobs"].rows[:SHOWN_ROWS]
        ],
        "suspects": [_with_job_links(row, address_of) for row in linked("nodes", "node")],
        "suspect_count": len(fleet.suspects),
        "csv": {name: address_of("csv", name) for name in tables},
        "site": {
            name: getattr(settings, name)
            for name in ("currency", "price_per_gpu_hour", "price_per_kwh", "co2_g_per_kwh")
        },
    }
    context = printable_throughout(context) | {"top_of_page": top}
    return fill("fleet.html.j2", context, settings.templates_folder)


def _about(sums: PeriodSums) -> dict[str, Any]:
    late_day = _late_first_day(sums)
    return {
        **figures_of(sums.total),
        "jobs": sums.total["jobs"],
        "title": str(sums.period),
        "gaps": list(sums.gaps),
        "late_first_day": day_title(late_day) if late_day else None,
    }


def _late_first_day(sums: PeriodSums) -> date | None:
    if sums.first_day is None:
        return None
    days = sums.period.days()
    is_late = (sums.first_day - days[0]).days > max(_LATE_SHARE * len(days), _LATE_DAYS)
    return sums.first_day if is_late else None


def _rest(table: Table) -> dict[str, Any] | None:
    """The rows that the page has no room for, added up."""
    rows = table.rows[SHOWN_ROWS:]
    if not rows:
        return None
    sums: dict[str, Any] = {"count": len(rows)}
    for field in ("gpu_hours", "unused_gpu_hours", "unmeasured_gpu_hours", "energy_kwh", "cost"):
        known = [row[field] for row in rows if row[field] is not None]
        sums[field] = sum(known) if known else None
    return sums


def _with_job_links(suspect: dict[str, Any], address_of: AddressOf) -> dict[str, Any]:
    shown = suspect["jobs"][:_SHOWN_JOBS_OF_NODE]
    links = [(job, address_of("run", (suspect["cluster"], job, None))) for job in shown]
    return suspect | {"shown_jobs": links}


def _round_up(value: float) -> float:
    """To a number whose half is round too."""
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(m * power for m in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if m * power >= value)


def _ticks(bar_count: int) -> list[int]:
    """The places of the bars that are labelled. At an end, a phone has no room for a label."""
    every = math.ceil(bar_count / _TICKS)
    return list(range(every // 2, bar_count - bar_count // 10, every))
