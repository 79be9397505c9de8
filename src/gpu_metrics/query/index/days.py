"""The index's days, which are those of UTC, and how much of each accounting has told of."""

import math
from collections.abc import Iterable, Mapping
from datetime import date

DAY_S = 86400
# Accounting has heard of a job's end after this long. It is asked about an hour more in any case.
SETTLED_AFTER_S = 600
_SOONEST_AGAIN_S, _LATEST_AGAIN_S = 6 * 3600, 30 * DAY_S
_FIRST_ORDINAL = date(1970, 1, 1).toordinal()

Span = tuple[float, float]  # its end is not part of it


def day_of(epoch_s: float) -> str:
    return date.fromordinal(_FIRST_ORDINAL + int(epoch_s // DAY_S)).isoformat()


def start_of(day: str) -> int:
    return (date.fromisoformat(day).toordinal() - _FIRST_ORDINAL) * DAY_S


def file_of(table: str, day: str) -> str:
    return f"{table}/{day}.parquet"


def days_within(days: Iterable[str], spans: list[Span]) -> list[str]:
    starts = {day: start_of(day) for day in sorted(days)}
    return [
        day
        for day, start in starts.items()
        if any(since < start + DAY_S and start < until for since, until in spans)
    ]


def unaccounted(asked_at: Mapping[str, float], since: float, until: float) -> list[Span]:
    """The parts of a period about which the scheduler must still be asked, in order."""
    spans = []
    for day in sorted(asked_at):
        start, end = start_of(day), accounted_until(day, asked_at[day])
        if start < end and since < end:
            spans.append((since, min(start, until)))
            since = end
    return [(start, end) for start, end in (*spans, (since, until)) if start < end]


def accounted_until(day: str, asked_at: float) -> float:
    return min(start_of(day) + DAY_S, asked_at - SETTLED_AFTER_S)


def spans_to_ask(asked_at: Mapping[str, float], since: float, until: float) -> list[Span]:
    """For a reader. With the time since the last sweep, in which a stored run may have gone on."""
    if not asked_at:
        return [(since, until)]
    latest = max(accounted_until(day, at) for day, at in asked_at.items())
    return [*unaccounted(asked_at, since, min(until, latest)), (latest, math.inf)]


def day_to_ask_again(asked_at: Mapping[str, float], now: float) -> str | None:
    """Accounting is amended and purged. A day is due each time that its age has doubled."""

    def due_at(day: str) -> float:
        age_s = asked_at[day] - start_of(day) - DAY_S
        return asked_at[day] + min(max(age_s, _SOONEST_AGAIN_S), _LATEST_AGAIN_S)

    return min((day for day in asked_at if due_at(day) <= now), key=due_at, default=None)
