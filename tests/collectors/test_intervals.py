"""A backfill's file of intervals."""

import click
import pytest

from gpu_metrics.collectors.intervals import read_intervals

NEW_YEAR_S, DAY_S = 1_767_225_600, 86_400


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "days.csv").write_text(text)
        with open(tmp_path / "days.csv") as file:
            return read_intervals(file)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-01T00:00Z,2026-01-13T00:00Z",
        "Start;End\r\n2026-01-01T00:00Z;2026-01-13T00:00Z\r\n;\r\n",
        "start\tend\n2026-01-01T00:00Z\t2026-01-13T00:00Z\n",
        'start,end,\n"2026-01-01T00:00Z", "2026-01-13T00:00Z",\n',
        "1/01/2026 00:00 UTC,01/13/2026 00:00 UTC",
        "2026/01/01 00:00 UTC,2026/01/13 00:00 UTC",
    ],
)
def test_as_spreadsheets_save_it(read, text):
    assert read(text) == [(NEW_YEAR_S, NEW_YEAR_S + 12 * DAY_S)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("start,end\n01/01/2026,02/01/2026", "line 2: 02/01/2026 can be read in two ways"),
        ("1/10/26,1/13/26", "line 1: 1/10/26 can be read in two ways"),
        ("2026-01-01,25/12/2026", "line 1: '25/12/2026' is no time"),
        ("2026-01-02,2026-01-01", "line 1: the end is before the start"),
        ("2026-01-01", "line 1: give a start, a comma and an end"),
        ("start,end\n", "has no intervals"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(read, text, cause):
    with pytest.raises(click.UsageError, match=cause):
        read(text)
