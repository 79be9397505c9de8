"""Above the list: its jobs' hours by week, and the one change that would save the most."""

from collections import defaultdict
from datetime import date, datetime, time, timedelta
from typing import Any

from gpu_metrics.config.settings import Settings
from gpu_metrics.query.listing.closer_look import stored_summary
from gpu_metrics.query.listing.entry import Entry
from gpu_metrics.report.fleet.period import day_title
from gpu_metrics.web.list_names import RunNames
from gpu_metrics.web.list_view import View

MOST_WEEKS, LEAST_WEEKS = 12, 4
# Short enough that a habit which she has mended soon stops being named.
ADVICE_WEEKS = 4
_SHOWN_JOBS = 3
_WEEK = timedelta(7)


def by_week(entries: list[Entry], view: View) -> list[dict[str, Any]]:
    """Up to the week of the newest. A run's hours count for the week that it ended in."""
    last = _monday(max(entry.counted_at for entry in entries))
    mondays = [last - n * _WEEK for n in reversed(range(MOST_WEEKS))]
    first_s = _midnight_s(mondays[0])
    runs = defaultdict(list)
    for entry in entries:
        if entry.counted_at >= first_s:
            runs[_monday(entry.counted_at)].append(entry)
    first = min(*runs, mondays[-LEAST_WEEKS])
    return [_week(monday, runs[monday], view) for monday in mondays if monday >= first]


def _week(monday: date, runs: list[Entry], view: View) -> dict[str, Any]:
    known = [run for run in runs if run.unused_gpu_hours is not None]
    measured_hours = sum(run.measured_gpu_hours for run in known)
    unused_hours = sum(run.unused_gpu_hours or 0 for run in known)
    held_hours = max(sum(run.gpu_hours or 0 for run in runs), measured_hours)
    # A week may reach beyond the period that is being looked at.
    period = {}
    if view.since is None or view.since < _midnight_s(monday):
        period["since"] = monday.isoformat()
    if view.until is None or view.until > _midnight_s(monday + _WEEK):
        period["until"] = (monday + _WEEK).isoformat()
    return {
        "title": day_title(monday),
        "tick": f"{monday.day} {monday:%b}",
        "runs": len(runs),
        "held": held_hours,
        "used": max(measured_hours - unused_hours, 0),
        "unused": unused_hours,
        "unmeasured": held_hours - measured_hours,
        "address": view.address(**period),
    }


def best_change(
    entries: list[Entry], names: RunNames, view: View, settings: Settings
) -> dict[str, Any] | None:
    """The advice that concerns the most unused hours, in the words of the run that had the most."""
    last = date.fromtimestamp(max(entry.counted_at for entry in entries))
    first = last - ADVICE_WEEKS * _WEEK + timedelta(1)
    first_s = _midnight_s(first)
    recent = [entry for entry in entries if entry.counted_at >= first_s and not entry.is_running]
    hours: dict[str, float] = defaultdict(float)
    for entry in recent:
        for rule, saving in entry.savings.items():
            hours[rule] += saving
    if not any(hours.values()):
        return None
    rule = max(sorted(hours), key=hours.__getitem__)
    runs = [entry for entry in recent if rule in entry.savings]
    runs.sort(key=lambda run: (run.savings[rule], run.start), reverse=True)
    summary = stored_summary(settings, runs[0])
    advice = next((a for a in summary["advice"] if a["rule"] == rule), None) if summary else None
    if advice is None:
        return None
    period = {} if (view.since or 0) > first_s else {"since": first.isoformat()}
    return {
        "advice": advice,
        "gpu_hours": hours[rule],
        "unused_gpu_hours": sum(entry.unused_gpu_hours or 0 for entry in recent),
        "weeks": ADVICE_WEEKS,
        "last_day": day_title(last),
        "run_count": len(runs),
        "runs": [names.link(run) for run in runs[:_SHOWN_JOBS]],
        "address": view.address(advice=rule, sort="unused", **period),
    }


def _monday(epoch_s: float) -> date:
    day = date.fromtimestamp(epoch_s)
    return day - timedelta(day.weekday())


def _midnight_s(day: date) -> float:
    return datetime.combine(day, time.min).timestamp()
