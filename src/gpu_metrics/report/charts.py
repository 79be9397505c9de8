"""What the HTML report draws: curves as SVG paths, and the heat map as a PNG of a pixel a cell."""

import base64
import itertools
import struct
import zlib
from typing import Any

from gpu_metrics.model.job_stalls import spell_of
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary, Stall, Step, from_rfc3339
from gpu_metrics.model.timeline import origin
from gpu_metrics.report.grid import Grid, Strip

# These keep the page under 2 MB, however wide the job.
MAX_ROWS = 2048
_CELLS_AT_MAX_ROWS = 128
_CELLS = 240
_ROWS_PER_PANEL = 512
_MOST_OWN_LINES = 8
_MOST_LANES = 8
_MOST_ODD_ROWS = 12
# Idle, half busy and busy. They stay apart for readers who confuse red and green.
_RAMP = ((226, 120, 48), (240, 230, 200), (28, 104, 160))
_UNKNOWN, _STALLED = 101, 102
_STALLED_COLOUR = (120, 16, 60)


def charts(summary: JobSummary, parts: list[NodePart], odd_rows: list[int]) -> dict[str, Any]:
    """`odd_rows` are the outliers, which get a map of their own, and a row if not all GPUs can."""
    gpus = summary["gpus"]
    cells = _CELLS if len(gpus) <= _ROWS_PER_PANEL else _CELLS_AT_MAX_ROWS
    tops: dict[str, float] = {
        "util_pct": 100,
        "mem_used_mib": max(gpu["mem_total_mib"] or 0 for gpu in gpus),
        "power_w": max(gpu["power_limit_w"] or 0 for gpu in gpus),
    }
    evenly = (row * len(gpus) // MAX_ROWS for row in range(MAX_ROWS))
    mapped = sorted(list(dict.fromkeys(itertools.chain(odd_rows, evenly)))[:MAX_ROWS])
    leading = odd_rows[:_MOST_ODD_ROWS]
    rows = leading + mapped
    job = summary["job"]
    grid, start, cell_s = Grid.of_gpus(parts, job, cells), origin(parts, job), job["held_s"] / cells
    curves = {series: _curve(grid, series, top) for series, top in tops.items()}
    pixels = [
        _pixels(grid.strip("util_pct", row), gpus[row]["stalls"], start, cell_s) for row in rows
    ]

    def panel(first: int, count: int) -> dict[str, Any]:
        lines = pixels[first : first + count]
        return {"first": first, "count": len(lines), "png": _base64(_png(lines))}

    return {
        "cells": cells,
        "rows": rows,
        "mapped_count": len(mapped),
        "ramp": ["#{:02x}{:02x}{:02x}".format(*colour) for colour in _RAMP],
        "stalled_colour": "#{:02x}{:02x}{:02x}".format(*_STALLED_COLOUR),
        "heat": _base64(b"".join(pixels)),
        "outlier_panels": [panel(0, len(leading))] if leading else [],
        "panels": [
            panel(first, _ROWS_PER_PANEL)
            for first in range(len(leading), len(rows), _ROWS_PER_PANEL)
        ],
        "lanes": _lanes(summary["steps"]),
        "curves": {series: curve for series, curve in curves.items() if curve},
        "host_curves": _host_curves(summary, Grid.of_hosts(parts, job, cells)),
    }


def _host_curves(summary: JobSummary, grid: Grid) -> dict[str, Any]:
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
    curves = {series: _curve(grid, series, top) for series, top in tops.items()}
    return {series: curve for series, curve in curves.items() if curve}


def _pixels(strip: Strip, stalls: list[Stall], start: float, cell_s: float) -> bytes:
    """A cell is stalled if its middle is. The page marks shorter stalls over the map."""
    pixels = bytearray(map(_pixel, strip))
    for spell in map(spell_of, stalls if cell_s else ()):
        first, last = (min(max(round((at - start) / cell_s), 0), len(pixels)) for at in spell)
        pixels[first:last] = [_STALLED] * (last - first)
    return bytes(pixels)


def _pixel(pct: float | None) -> int:
    return _UNKNOWN if pct is None else min(max(round(pct), 0), 100)


def _lanes(steps: list[Step]) -> list[list[int]]:
    """The steps' indexes, packed so that no two in a lane run at once while lanes last."""
    lanes: list[list[int]] = [[] for _ in range(_MOST_LANES)]
    free_at = [0.0] * _MOST_LANES
    for index, step in enumerate(steps):
        start = from_rfc3339(step["start"])
        lane = min(range(_MOST_LANES), key=lambda n: max(free_at[n] - 1, start))
        lanes[lane].append(index)
        free_at[lane] = start + step["held_s"]
    return [lane for lane in lanes if lane]


def _curve(grid: Grid, series: str, least_top: float) -> dict[str, Any] | None:
    envelope = grid.envelope(series)
    known = [value for value in envelope["high"] if value is not None]
    if not known:
        return None
    top = max(*known, least_top) or 1
    has_own_lines = len(grid) <= _MOST_OWN_LINES
    strips = [grid.strip(series, index) for index in range(len(grid))] if has_own_lines else []
    return {
        "top": top,
        "values": strips if has_own_lines else list(envelope.values()),
        "lines": [_line(strip, top) for strip in (strips if has_own_lines else [envelope["mean"]])],
        "band": None if has_own_lines else _band(envelope["low"], envelope["high"], top),
    }


def _runs(strip: Strip, top: float) -> list[list[str]]:
    """The points of each stretch without a gap, with x in cells and y from 100 at the bottom."""
    runs: list[list[str]] = [[]]
    for cell, value in enumerate(strip):
        if value is None:
            runs.append([])
        else:
            runs[-1].append(f"{cell + 0.5},{100 - 100 * value / top:.1f}")
    return [points for points in runs if points]


def _line(strip: Strip, top: float) -> str:
    return "".join(f"M{' '.join(points)}h0" for points in _runs(strip, top))


def _band(low: Strip, high: Strip, top: float) -> str:
    edges = zip(_runs(low, top), _runs(high, top), strict=True)
    return "".join(f"M{' '.join(upper + lower[::-1])}z" for lower, upper in edges)


def _png(rows: list[bytes]) -> bytes:
    """The palette has the percentages from 0 to 100, a transparent entry, and a stall."""
    palette = bytes(
        round(start + (end - start) * (pct - 50 * half) / 50)
        for pct in range(101)
        for half in [min(pct // 50, 1)]
        for start, end in zip(_RAMP[half], _RAMP[half + 1], strict=True)
    )
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 3, 0, 0, 0),
        b"PLTE" + palette + bytes(3) + bytes(_STALLED_COLOUR),
        b"tRNS" + b"\xff" * _UNKNOWN + b"\0",
        b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows)),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
