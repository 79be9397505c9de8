"""A backfill's file of intervals, as people and spreadsheets save it."""

import csv
import io
import re
from typing import IO, NamedTuple

import click

from gpu_metrics.collectors.times import moment_s

MAX_CHARS = 8_000_000
_TWO_WAY_DATE = re.compile(r"(?<![\d/])0?([1-9]|1[0-2])/(?!0?\1\b)0?([1-9]|1[0-2])\b(/\d+)?")


class Chunk(NamedTuple):
    first_s: int
    last_s: int  # included


def read_intervals(file: IO[str]) -> list[Chunk]:
    chunks = []
    text = file.read(MAX_CHARS + 1)
    if len(text) > MAX_CHARS:
        raise click.UsageError(f"{file.name} is too long: over {MAX_CHARS:,} characters.")
    for number, line in enumerate(io.StringIO(text), 1):
        try:
            chunks += _chunks_in(line)
        except (ValueError, csv.Error) as error:
            raise click.UsageError(f"{file.name}, line {number}: {error}.") from None
    if not chunks:
        raise click.UsageError(f"{file.name} has no intervals.")
    return sorted(chunks)


def _chunks_in(line: str) -> list[Chunk]:
    row = next(csv.reader([re.sub("[;\t]", ",", line)], skipinitialspace=True), [])
    cells = [cell.strip() for cell in row if cell.strip()]
    if [cell.lower() for cell in cells] in ([], ["start", "end"]):
        return []
    # `date` puts the month first, and many a spreadsheet the day.
    if found := _TWO_WAY_DATE.search(line):
        raise ValueError(f"{found[0]} can be read in two ways; write dates as in 2026-07-01")
    if len(cells) != 2:
        raise ValueError("give a start, a comma and an end, and nothing else")
    first_s, last_s = map(_cell_s, cells)
    if first_s > last_s:
        raise ValueError("the end is before the start")
    return [Chunk(first_s, last_s)]


def _cell_s(cell: str) -> int:
    try:
        return moment_s(cell)
    except ValueError as error:
        raise ValueError(f"{cell!r} is no time; give {error}") from None
