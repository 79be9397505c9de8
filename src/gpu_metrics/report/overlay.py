"""Several runs' curves on one axis, of the time since each began."""

from collections.abc import Sequence
from typing import Any

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.report.charts import least_tops
from gpu_metrics.report.curves import curve
from gpu_metrics.report.grid import Grid

_CELLS = 240


def overlay(runs: Sequence[tuple[JobSummary, list[NodePart]]]) -> dict[str, Any]:
    """A run's line is the mean of its GPUs. Each run must have lasted some time."""
    longest = max((summary["job"] for summary, _ in runs), key=lambda job: job["held_s"])
    cell_s = longest["held_s"] / _CELLS
    cell_counts = [max(round(summary["job"]["held_s"] / cell_s), 1) for summary, _ in runs]
    tops = least_tops([gpu for summary, _ in runs for gpu in summary["gpus"]])
    timelines: list[dict[str, Any]] = []
    for (summary, parts), cells in zip(runs, cell_counts, strict=True):
        own = Grid.of_gpus(parts, summary["job"], cells)
        means = {series: own.envelope(series)["mean"] for series in tops}
        timelines.append({"step_s": cell_s, **means})
    grid = Grid([(timeline, 0) for timeline in timelines], longest, _CELLS)
    curves = {series: curve(grid, series, top, pickable=[]) for series, top in tops.items()}
    return {
        "held_s": longest["held_s"],
        "cells": _CELLS,
        "cell_counts": cell_counts,
        "curves": {series: drawn for series, drawn in curves.items() if drawn},
    }
