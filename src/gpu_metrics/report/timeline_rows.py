"""A run's timelines as rows: one for each GPU and slice of time.

docs/researchers/python.md has the columns.
"""

import json
import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timezone
from functools import cache
from typing import Any, NamedTuple, TypedDict, cast

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.model.timeline import offsets_s, origin, phase_during
from gpu_metrics.report.escapes import csv_cell
from gpu_metrics.report.grid import Grid

TIMELINE_FORMATS = ("csv", "json")
# Twice a sampler's steps. Only a job whose samplers all stopped early would have more.
_MAX_SLICES = 512


class TimelineRow(TypedDict):
    """The figures are means over the slice, and None where nothing was read."""

    time: str  # the slice's start, by RFC 3339, in UTC
    elapsed_s: float
    length_s: float
    phase: str | None
    node: str
    gpu: int | None
    uuid: str | None
    util_pct: float | None
    mem_activity_pct: float | None
    mem_used_mib: float | None
    power_w: float | None
    job_id: str
    restart: int | None
    simulated: bool


COLUMNS = tuple(TimelineRow.__annotations__)
_OF_SLICE, _OF_GPU, _SERIES, _OF_RUN = COLUMNS[:4], COLUMNS[4:7], COLUMNS[7:11], COLUMNS[11:]


class _Slice(NamedTuple):
    time: str
    elapsed_s: float
    length_s: float
    phase: str | None


def has_timelines(parts: list[NodePart]) -> bool:
    return bool(_steps_s(parts))


class RunTimeline:
    """All GPUs share the slices, so that rows can be grouped by time whatever their node."""

    def __init__(self, summary: JobSummary, parts: list[NodePart]) -> None:
        job = summary["job"]
        placed = list(zip(parts, offsets_s(parts, job), strict=True))
        ends_s = (from_s + part["updated_at"] - part["measured_from"] for part, from_s in placed)
        span_s = round(max(job["held_s"], *ends_s), 3)
        step_s = max(_steps_s(parts))
        while span_s > step_s * _MAX_SLICES:
            step_s *= 2
        count = max(math.ceil(span_s / step_s), 1)
        start = origin(parts, job)
        self._slices = [
            _slice(summary, start, n * step_s, min((n + 1) * step_s, span_s)) for n in range(count)
        ]
        in_whole_steps = job.copy()
        in_whole_steps["held_s"] = count * step_s
        timelines = [(gpu["timeline"], from_s) for part, from_s in placed for gpu in part["gpus"]]
        self._grid = Grid(list(timelines), in_whole_steps, count)
        self._gpus = summary["gpus"]
        self._of_run = (job["display_id"], job["restart"], summary["simulated"])

    def rows(self) -> Iterator[TimelineRow]:
        for of_gpu, figures in self._curves():
            for of_slice, means in zip(self._slices, figures, strict=True):
                values = (*of_slice, *of_gpu, *means, *self._of_run)
                yield cast(TimelineRow, dict(zip(COLUMNS, values, strict=True)))

    def lines(self, cell: Callable[[str, Any], str]) -> Iterator[list[str]]:
        """A GPU at a time. A wide job has millions of rows, so what recurs is spelled once."""

        def cells(columns: tuple[str, ...], values: Iterable[Any]) -> str:
            return ",".join(map(cell, columns, values))

        slices = [cells(_OF_SLICE, of_slice) for of_slice in self._slices]
        run, mean = cells(_OF_RUN, self._of_run), cache(cell)
        for of_gpu, figures in self._curves():
            gpu = cells(_OF_GPU, of_gpu)
            yield [
                f"{when},{gpu},{','.join(map(mean, _SERIES, means))},{run}"
                for when, means in zip(slices, figures, strict=True)
            ]

    def _curves(self) -> Iterator[tuple[tuple[Any, ...], Iterable[tuple[float | None, ...]]]]:
        for index, gpu in enumerate(self._gpus):
            strips = [self._grid.strip(series, index) for series in _SERIES]
            yield (gpu["node"], gpu["number"], gpu["uuid"]), zip(*strips, strict=True)


def timeline_in_pieces(form: str, timelines: Iterable[RunTimeline]) -> Iterator[str]:
    """JSON is one list, with a row on each line."""
    if form == "csv":
        yield ",".join(COLUMNS) + "\n"
        for timeline in timelines:
            for lines in timeline.lines(lambda _, value: csv_cell(value)):
                yield "\n".join(lines) + "\n"
        return
    yield "["
    separator = "\n"
    for timeline in timelines:
        for lines in timeline.lines(lambda column, value: f'"{column}":{json.dumps(value)}'):
            yield separator + "{" + "},\n{".join(lines) + "}"
            separator = ",\n"
    yield "\n]\n"


def _steps_s(parts: list[NodePart]) -> list[float]:
    timelines = (gpu["timeline"] for part in parts for gpu in part["gpus"])
    return [timeline["step_s"] for timeline in timelines if timeline and timeline["step_s"] > 0]


def _slice(summary: JobSummary, start: float, from_s: float, to_s: float) -> _Slice:
    # Always to the millisecond: pandas takes the form of a column's times from the first.
    moment = datetime.fromtimestamp(start + from_s, timezone.utc)
    time = moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
    phase = phase_during(summary["phases"], from_s, to_s)
    return _Slice(time, round(from_s, 3), round(to_s - from_s, 3), phase)
