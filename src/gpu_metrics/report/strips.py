"""Each GPU's utilization over the job's time, in a given number of cells."""

import math

from gpu_metrics.model.part import NodePart, Timeline

Strip = list[float | None]

BLOCKS = "▁▂▃▄▅▆▇█"
ASCII_BLOCKS = "_.:-=+*#"


def utilization_strips(parts: list[NodePart], held_s: float, cells: int) -> list[Strip]:
    """In the order of the summary's GPUs. A cell that nothing was read in is None."""
    # Each node's own start is the origin: their clocks may differ by more than their starts do.
    return [
        _resample(gpu["timeline"], part["measured_from"] - part["started_at"], held_s, cells)
        for part in parts
        for gpu in part["gpus"]
    ]


def sparkline(strip: Strip, blocks: str) -> str:
    top = len(blocks) - 1
    return "".join(" " if pct is None else blocks[round(pct / 100 * top)] for pct in strip).rstrip()


def _resample(timeline: Timeline | None, offset_s: float, held_s: float, cells: int) -> Strip:
    if timeline is None or not held_s:
        return [None] * cells
    utils, step_s = timeline["util_pct"], timeline["step_s"]
    strip: Strip = []
    for cell in range(cells):
        start, end = ((held_s * n / cells - offset_s) / step_s for n in (cell, cell + 1))
        overlaps = [
            (util_pct, min(end, step + 1) - max(start, step))
            for step in range(max(math.floor(start), 0), min(math.ceil(end), len(utils)))
            if (util_pct := utils[step]) is not None
        ]
        weight = sum(share for _, share in overlaps)
        strip.append(sum(pct * share for pct, share in overlaps) / weight if weight else None)
    return strip
