"""What the HTML report draws, and which GPUs and nodes of a wide job it has room for."""

import base64
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.model.timeline import origin
from gpu_metrics.report.curves import curve
from gpu_metrics.report.grid import Grid
from gpu_metrics.report.heat_map import RAMP, STALLED_COLOUR, heat_row, png
from gpu_metrics.report.lanes import phase_lanes, step_lanes

# These keep the page to about 2 MB, however wide the job.
MAX_ROWS = 2048
_MOST_PICKABLE_HOSTS = 64
_CELLS_AT_MAX_ROWS = 128
_CELLS = 240
_ROWS_PER_PANEL = 512
_MOST_ODD_ROWS = 12


def charts(summary: JobSummary, parts: list[NodePart], odd_rows: list[int]) -> dict[str, Any]:
    """`odd_rows` are the outliers, which get a map of their own, and a row if not all GPUs can."""
    gpus, job = summary["gpus"], summary["job"]
    cells = _CELLS if len(gpus) <= _ROWS_PER_PANEL else _CELLS_AT_MAX_ROWS
    evenly = (row * len(gpus) // MAX_ROWS for row in range(MAX_ROWS))
    oddest_first = list(dict.fromkeys(itertools.chain(odd_rows, evenly)))[:MAX_ROWS]
    leading = odd_rows[:_MOST_ODD_ROWS]
    rows = leading + sorted(oddest_first)
    grid, start, cell_s = Grid.of_gpus(parts, job, cells), origin(parts, job), job["held_s"] / cells
    heat = [
        heat_row(grid.strip("util_pct", row), gpus[row]["stalls"], start, cell_s) for row in rows
    ]
    curves = {
        # The heat map already has each row's utilization.
        series: curve(grid, series, top, pickable=[] if series == "util_pct" else rows)
        for series, top in least_tops(gpus).items()
    }
    hosts = _pickable_hosts(summary, oddest_first)

    def panel(first: int, count: int) -> dict[str, Any]:
        lines = heat[first : first + count]
        return {"first": first, "count": len(lines), "png": _base64(png(lines))}

    return {
        "cells": cells,
        "rows": rows,
        "mapped_count": len(oddest_first),
        "unreported_count": _unreported_count(summary),
        "ramp": ["#{:02x}{:02x}{:02x}".format(*colour) for colour in RAMP],
        "stalled_colour": "#{:02x}{:02x}{:02x}".format(*STALLED_COLOUR),
        "heat": _base64(b"".join(heat)),
        "outlier_panels": [panel(0, len(leading))] if leading else [],
        "panels": [
            panel(first, _ROWS_PER_PANEL)
            for first in range(len(leading), len(rows), _ROWS_PER_PANEL)
        ],
        "lanes": step_lanes(summary["steps"]),
        "phase_lanes": phase_lanes(summary["phases"], cell_s, cells),
        "curves": {series: drawn for series, drawn in curves.items() if drawn},
        "pickable_hosts": hosts,
        "host_curves": _host_curves(summary, Grid.of_hosts(parts, job, cells), hosts),
    }


def least_tops(gpus: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """Each chart reaches up to what the largest of the GPUs can do."""
    return {
        "util_pct": 100,
        "mem_used_mib": max(gpu["mem_total_mib"] or 0 for gpu in gpus),
        "power_w": max(gpu["power_limit_w"] or 0 for gpu in gpus),
    }


def _unreported_count(summary: JobSummary) -> int:
    """The GPUs that the totals count as held, and that no node told of."""
    gpus = summary["gpus"]
    mean_fraction = sum(gpu["fraction"] for gpu in gpus) / len(gpus) or 1
    return max(round((summary["totals"]["gpus"] or 0) / mean_fraction) - len(gpus), 0)


def _pickable_hosts(summary: JobSummary, oddest_first: list[int]) -> list[int]:
    """The indexes of the nodes whose own curves the page holds."""
    hosts = summary["host"]["nodes"] if summary["host"] else []
    indexes = {host["node"]: index for index, host in enumerate(hosts)}
    nodes = dict.fromkeys(summary["gpus"][row]["node"] for row in oddest_first)
    return [indexes[node] for node in nodes if node in indexes][:_MOST_PICKABLE_HOSTS]


def _host_curves(summary: JobSummary, grid: Grid, pickable: list[int]) -> dict[str, Any]:
    nodes = summary["host"]["nodes"] if summary["host"] else []
    if len(grid) != len(nodes):
        return {}
    # The size of a node that the job had only part of would flatten the curve.
    limits_mib = [n["mem_limit_mib"] or 0 for n in nodes if "mem_limit_mib" not in n["estimated"]]
    tops = {
        "cpu_util_pct": 100,
        "busiest_thread_pct": 100,
        "mem_used_mib": max(limits_mib, default=0),
        "read_mib_per_s": 2,
        "write_mib_per_s": 2,
    }
    curves = {series: curve(grid, series, top, pickable) for series, top in tops.items()}
    return {series: drawn for series, drawn in curves.items() if drawn}


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
