"""The fleet page's calendar."""

import time

import pytest

from gpu_metrics.config.moment import parse_moment
from gpu_metrics.query.selection import time_label
from gpu_metrics.report.fleet.period import Period


@pytest.fixture(autouse=True)
def _zone_with_summer_time(monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def period(since, until):
    return Period(parse_moment(since), parse_moment(until))


@pytest.mark.parametrize(
    ("since", "until", "before"),
    [
        ("2025-03-01", "2025-04-01", "1 Feb 2025 to 28 Feb 2025"),
        ("2025-01-01", "2025-04-01", "1 Oct 2024 to 31 Dec 2024"),
        ("2025-03-31", "2025-04-07", "24 Mar 2025 to 30 Mar 2025"),
        ("2025-07-02", "2025-07-03", "1 Jul 2025"),
        ("2025-07-02T08:00", "2025-07-02T20:00", "1 Jul 2025 20:00 to 2 Jul 2025 08:00"),
    ],
)
def test_the_period_before_is_as_long_by_the_calendar(since, until, before):
    assert str(period(since, until).before()) == before


@pytest.mark.parametrize(
    ("since", "until", "step", "count", "partial"),
    [
        ("2025-03-01", "2025-04-01", "day", 31, []),
        ("2025-10-25T12:00", "2025-10-27T01:00", "day", 3, ["2025-10-25", "2025-10-27"]),
        ("2025-01-01", "2025-03-31", "week", 13, ["2024-12-30"]),
        ("2023-01-01", "2025-02-10", "month", 26, ["2025-02"]),
    ],
)
def test_the_bars_are_the_groups_of_a_roll_up(since, until, step, count, partial):
    whole = period(since, until)
    buckets = whole.buckets()

    assert (whole.step, len(buckets)) == (step, count)
    assert [bucket.key for bucket in buckets if bucket.is_partial] == partial
    hours = range(int(whole.since), int(whole.until), 3600)
    assert [bucket.key for bucket in buckets] == sorted({time_label(step, at) for at in hours})
