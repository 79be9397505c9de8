"""A period in local time: its name, the one before it, and the days, weeks or months in it."""

from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple

Step = Literal["day", "week", "month"]
_MOST_BARS = 62


class Bucket(NamedTuple):
    key: str  # as in `jobs --by`
    title: str
    tick: str  # a shorter one, for an axis
    is_partial: bool  # some of it lies outside the period


class Period(NamedTuple):
    since: float  # epoch seconds, as is the next
    until: float

    def __str__(self) -> str:
        first, end = self._local()
        if first.time() != time.min or end.time() != time.min:
            return f"{day_title(first)} {first:%H:%M} to {day_title(end)} {end:%H:%M}"
        last = end - timedelta(days=1)
        return day_title(first) if first == last else f"{day_title(first)} to {day_title(last)}"

    def before(self) -> "Period":
        """As long by the calendar: whole months if this is whole months."""
        first, end = self._local()
        if all(each.day == 1 and each.time() == time.min for each in (first, end)):
            year, month = divmod(2 * _month_number(first) - _month_number(end), 12)
            earlier = datetime(year, month + 1, 1)
        else:
            earlier = first - (end - first)
        return Period(earlier.timestamp(), self.since)

    @property
    def step(self) -> Step:
        day_count = len(self.days())
        return (
            "day" if day_count <= _MOST_BARS else "week" if day_count <= 7 * _MOST_BARS else "month"
        )

    def days(self) -> list[date]:
        first, end = self._local()
        last = (end - timedelta(microseconds=1)).date()
        return [first.date() + timedelta(n) for n in range((last - first.date()).days + 1)]

    def buckets(self) -> list[Bucket]:
        step, (first, end) = self.step, self._local()
        buckets = []
        for start in dict.fromkeys(_start_of(day, step) for day in self.days()):
            following = _start_of(start + timedelta({"day": 1, "week": 7, "month": 31}[step]), step)
            is_partial = _midnight(start) < first or _midnight(following) > end
            if step == "month":
                title = tick = f"{start:%b %Y}"
            else:
                title = f"{'Week of' if step == 'week' else f'{start:%a}'} {day_title(start)}"
                tick = f"{start.day} {start:%b}"
            key = start.isoformat()[: 7 if step == "month" else 10]
            buckets.append(Bucket(key, title, tick, is_partial))
        return buckets

    def _local(self) -> tuple[datetime, datetime]:
        return datetime.fromtimestamp(self.since), datetime.fromtimestamp(self.until)


def day_title(day: date) -> str:
    return f"{day.day} {day:%b %Y}"


def _start_of(day: date, step: Step) -> date:
    return day - timedelta({"day": 0, "week": day.weekday(), "month": day.day - 1}[step])


def _midnight(day: date) -> datetime:
    return datetime.combine(day, time.min)


def _month_number(day: date) -> int:
    return 12 * day.year + day.month - 1
