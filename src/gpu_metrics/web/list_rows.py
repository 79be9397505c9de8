"""The list's rows: a run each, or all the tasks of an array."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any, NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.unused import used_pct
from gpu_metrics.query.listing.closer_look import CloserLook, closer_looks, notice_on
from gpu_metrics.query.listing.entry import Entry
from gpu_metrics.report.fleet.period import day_title
from gpu_metrics.web.list_names import RunNames, run_address
from gpu_metrics.web.list_view import VERDICTS, View, verdict_of

Job = tuple[str, int, str]  # the cluster, the owner and the id


class ListRow(NamedTuple):
    runs: list[Entry]  # several only for an array
    start: float
    is_running: bool
    gpu_hours: float | None
    unused_gpu_hours: float | None
    used_pct: float | None


_ORDERS: dict[str, Callable[[ListRow], Any]] = {
    "newest": lambda row: not row.is_running,
    "oldest": lambda row: row.start,
    "unused": lambda row: _highest_first(row.unused_gpu_hours),
    "hours": lambda row: _highest_first(row.gpu_hours),
    "least-used": lambda row: math.inf if row.used_pct is None else row.used_pct,
    "most-used": lambda row: _highest_first(row.used_pct),
    "name": lambda row: (not row.runs[0].name, (row.runs[0].name or "").casefold()),
}


def rows_of(entries: list[Entry], view: View) -> list[ListRow]:
    """Of equals, the newest comes first."""
    arrays: dict[Job, list[Entry]] = defaultdict(list)
    groups = []
    for entry in entries:
        if entry.array_id and "array" not in view.given:
            arrays[entry.cluster, entry.uid, entry.array_id].append(entry)
        else:
            groups.append([entry])
    rows = list(map(_row, (*groups, *arrays.values())))
    rows.sort(key=lambda row: (row.start, len(row.runs[0].id), row.runs[0].id), reverse=True)
    return sorted(rows, key=_ORDERS[view.given.get("sort", "newest")])


def _row(runs: list[Entry]) -> ListRow:
    unused_hours = _sum(run.unused_gpu_hours for run in runs)
    measured_hours = sum(run.measured_gpu_hours for run in runs)
    return ListRow(
        runs=runs,
        start=max(run.start for run in runs),
        is_running=any(run.is_running for run in runs),
        gpu_hours=_sum(run.gpu_hours for run in runs),
        unused_gpu_hours=unused_hours,
        used_pct=used_pct({"unused_gpu_hours": unused_hours, "measured_gpu_hours": measured_hours}),
    )


def _sum(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def _highest_first(value: float | None) -> float:
    return math.inf if value is None else -value


def shown_rows(
    rows: list[ListRow], names: RunNames, view: View, settings: Settings
) -> list[dict[str, Any]]:
    """What the template is given for one page."""
    singles = [row.runs[0] for row in rows if len(row.runs) == 1]
    looks = iter(closer_looks(settings, singles))
    shown = []
    for row in rows:
        started = datetime.fromtimestamp(row.start)
        notices = list(filter(None, (notice_on(settings, run) for run in row.runs)))
        is_single = len(row.runs) == 1
        shown.append(
            row.runs[0]._asdict()
            | {name: getattr(row, name) for name in ListRow._fields if name != "runs"}
            | {"day": day_title(started), "time": f"{started:%H:%M}", "warning": _warning(notices)}
            | (_of_run(row.runs[0], next(looks), names) if is_single else _of_array(row, view))
        )
    return shown


def _of_run(run: Entry, look: CloserLook, names: RunNames) -> dict[str, Any]:
    verdict = look.summary["verdict"] if look.summary else None
    return {
        **names.link(run),
        "verdict": verdict_of(run),
        "verdict_text": verdict["text"] if verdict and verdict["kind"] != "good" else None,
        "curve": _curve(look.util_pct) if look.util_pct else None,
        "tasks": None,
    }


def _of_array(row: ListRow, view: View) -> dict[str, Any]:
    first = row.runs[0]
    counts = Counter(map(verdict_of, row.runs))
    return {
        "title": first.array_id,
        "address": run_address(first.cluster, first.array_id or first.id),
        "tasks": {
            "count": len({run.id for run in row.runs}),
            "verdicts": [(kind, counts[kind]) for kind in VERDICTS if counts[kind]],
            "address": view.address(array=first.array_id),
        },
    }


def _warning(notices: list[Notice]) -> dict[str, Any] | None:
    if not notices:
        return None
    times = [notice["cancel_at"] for notice in notices if notice["cancel_at"]]
    return {"count": len(notices), "left_s": min(times) - clock.epoch_s() if times else None}


def _curve(util_pct: list[float | None]) -> dict[str, str]:
    """SVG paths, one unit wide for each step, with y from 100 at the bottom."""
    heights = "".join(f"V{100 - (value or 0):.0f}h1" for value in util_pct)
    unread = "".join(f"M{x},0h1v100h-1z" for x, value in enumerate(util_pct) if value is None)
    return {"area": f"M0,100{heights}V100z", "unread": unread}
