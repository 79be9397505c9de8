"""One figure over time, for all the GPUs or hosts: as SVG paths, and as values for the script."""

import base64
import struct
from typing import Any

from gpu_metrics.report.grid import Grid, Strip

MOST_OWN_LINES = 8
# readings.js unpacks these.
_HIGHEST, _UNKNOWN = 254, 255


def curve(grid: Grid, series: str, least_top: float, pickable: list[int]) -> dict[str, Any] | None:
    """A few get a line each. Many get their mean and range, and the `pickable` are `packed`."""
    envelope = grid.envelope(series)
    known = [value for value in envelope["high"] if value is not None]
    if not known:
        return None
    top = max(*known, least_top) or 1
    if len(grid) <= MOST_OWN_LINES:
        strips = [grid.strip(series, index) for index in range(len(grid))]
        lines = [_line(strip, top) for strip in strips]
        return {"top": top, "values": strips, "lines": lines, "band": None, "packed": ""}
    packed = b"".join(_packed(grid.strip(series, index)) for index in pickable)
    return {
        "top": top,
        "values": list(envelope.values()),
        "lines": [_line(envelope["mean"], top)],
        "band": _band(envelope["low"], envelope["high"], top),
        "packed": base64.b64encode(packed).decode(),
    }


def _packed(strip: Strip) -> bytes:
    """Its least value and a step, then each cell as a number of steps: within 0.2% of its range."""
    known = [value for value in strip if value is not None] or [0]
    least = min(known)
    step = (max(known) - least) / _HIGHEST or 1
    cells = [_UNKNOWN if value is None else round((value - least) / step) for value in strip]
    return struct.pack(">ff", least, step) + bytes(cells)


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
