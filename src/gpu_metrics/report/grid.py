"""The GPUs' or the hosts' timelines on one grid of equal cells over the job's time."""

import itertools
import operator
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, TypedDict

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import Job
from gpu_metrics.model.timeline import offsets_s

# A cell that nothing was read in is None.
Strip = list[float | None]

BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.:-=+*#"
# The strips of a whole wide job would take over 100 MiB.
_GPUS_AT_A_TIME = 256
_NEGLIGIBLE_STEPS = 1e-6

# The step that a cell's edge falls in, and the share of that step before it.
_Edge = tuple[int, float]
# A timeline, and when it begins.
_Placed = tuple[Mapping[str, Any] | None, float]


class Envelope(TypedDict):
    low: Strip
    mean: Strip
    high: Strip


class Grid:
    """GPUs and hosts are numbered as in the summary. A strip is computed when it is asked for."""

    def __init__(self, timelines: list[_Placed], job: Job, cells: int) -> None:
        self._timelines, self._cells, self._held_s = timelines, cells, job["held_s"]

    @classmethod
    def of_gpus(cls, parts: list[NodePart], job: Job, cells: int) -> "Grid":
        placed = zip(parts, offsets_s(parts, job), strict=True)
        return cls([(gpu["timeline"], s) for part, s in placed for gpu in part["gpus"]], job, cells)

    @classmethod
    def of_hosts(cls, parts: list[NodePart], job: Job, cells: int) -> "Grid":
        placed = zip(parts, offsets_s(parts, job), strict=True)
        return cls(
            [(part["host"]["timeline"], s) for part, s in placed if part["host"]], job, cells
        )

    def __len__(self) -> int:
        return len(self._timelines)

    def strip(self, series: str, index: int) -> Strip:
        return _rounded(self._means(series, index))

    def envelope(self, series: str) -> Envelope:
        columns = [_CellOverGpus() for _ in range(self._cells)]
        for first in range(0, len(self._timelines), _GPUS_AT_A_TIME):
            indexes = range(len(self._timelines))[first : first + _GPUS_AT_A_TIME]
            strips = [self._means(series, index) for index in indexes]
            for column, means in zip(columns, zip(*strips, strict=True), strict=True):
                column.add([mean for mean in means if mean is not None])
        return Envelope(
            low=_rounded(min(column.lows, default=None) for column in columns),
            mean=_rounded(column.mean() for column in columns),
            high=_rounded(max(column.highs, default=None) for column in columns),
        )

    def _means(self, series: str, index: int) -> Strip:
        timeline, from_s = self._timelines[index]
        if timeline is None or min(self._held_s, timeline["step_s"]) <= 0:
            return [None] * self._cells
        values: list[Any] = list(timeline[series])
        edges, widths = _cells(from_s, timeline["step_s"], len(values), self._held_s, self._cells)
        try:
            areas = _areas(values, edges)
        except TypeError:
            # Steps with no reading add to neither a cell's area nor its width.
            areas = _areas([value or 0 for value in values], edges)
            widths = _areas([value is not None for value in values], edges)
        return [
            area / width if width > _NEGLIGIBLE_STEPS else None
            for area, width in zip(areas, widths, strict=True)
        ]


class _CellOverGpus:
    """One cell of all the GPUs."""

    def __init__(self) -> None:
        self.lows: list[float] = []
        self.highs: list[float] = []
        self._total, self._count = 0.0, 0

    def add(self, means: list[float]) -> None:
        if means:
            self.lows.append(min(means))
            self.highs.append(max(means))
            self._total += sum(means)
            self._count += len(means)

    def mean(self) -> float | None:
        return self._total / self._count if self._count else None


def sparkline(strip: Strip, blocks: str) -> str:
    top = len(blocks) - 1
    levels = (None if pct is None else min(max(round(pct / 100 * top), 0), top) for pct in strip)
    return "".join(" " if level is None else blocks[level] for level in levels).rstrip()


@lru_cache(maxsize=4)
def _cells(
    from_s: float, step_s: float, step_count: int, held_s: float, cells: int
) -> tuple[list[_Edge], list[float]]:
    """Their edges on a timeline, and how many of its steps each covers."""
    places = [
        min(max((held_s * cell / cells - from_s) / step_s, 0), step_count)
        for cell in range(cells + 1)
    ]
    widths = [end - start for start, end in itertools.pairwise(places)]
    return [(int(place), place % 1) for place in places], widths


def _areas(values: list[Any], edges: list[_Edge]) -> list[float]:
    """Under the values, from each edge to the next."""
    before, values = list(itertools.accumulate(values, initial=0.0)), [*values, 0]
    up_to = [before[step] + share * values[step] for step, share in edges]
    return list(map(operator.sub, up_to[1:], up_to))


def _rounded(means: Iterable[float | None]) -> Strip:
    return [None if mean is None else round(mean, 1) for mean in means]
