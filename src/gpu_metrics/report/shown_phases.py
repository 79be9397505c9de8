"""A job's phases as a template sees them."""

from collections.abc import Iterator
from typing import Any

from gpu_metrics.base import units
from gpu_metrics.model.phases import PhaseSpell, seconds_within
from gpu_metrics.model.summary import Phase
from gpu_metrics.report.columns import WIDTH, fit

CURVE_CELLS = 64
_NAME_WIDTH = WIDTH - CURVE_CELLS
_MOST_LANES = 12


def nested(phases: list[Phase]) -> list[dict[str, Any]]:
    """Each comes after the one that it is inside, and has its `depth`."""
    left = dict(enumerate(phases))

    def family(index: int, depth: int) -> Iterator[dict[str, Any]]:
        phase = left.pop(index)
        yield {**phase, "depth": depth}
        for other, inner in enumerate(phases):
            if other in left and inner["parent"] == phase["name"]:
                yield from family(other, depth + 1)

    # Ranks can disagree, so that two phases are each inside the other.
    names = {phase["name"] for phase in phases}
    shown: list[dict[str, Any]] = []
    for index in sorted(left, key=lambda index: phases[index]["parent"] in names):
        if index in left:
            shown += family(index, 0)
    return shown


def lanes(nested_phases: list[dict[str, Any]], held_s: float) -> list[str]:
    """A line for each of the longest, to stand under the GPUs' curves."""
    longest = sorted(nested_phases, key=lambda phase: -phase["held_s"])[:_MOST_LANES]
    lines = []
    for phase in nested_phases:
        if phase in longest:
            name = "  " * (min(phase["depth"], 2) + 1) + phase["name"]
            lines.append(
                f"{fit(name, _NAME_WIDTH - 1)} {_lane(phase['spells_s'], held_s)}".rstrip()
            )
    return lines


def time_axis(held_s: float) -> str:
    return " " * _NAME_WIDTH + "0s" + units.duration(held_s).rjust(CURVE_CELLS - 2)


def _lane(spells_s: list[PhaseSpell], held_s: float) -> str:
    """`=` where the phase fills most of a cell, and `-` where less."""
    cell_s = held_s / CURVE_CELLS
    inside_s = (seconds_within(spells_s, n * cell_s, (n + 1) * cell_s) for n in range(CURVE_CELLS))
    return "".join("=" if s > cell_s / 2 else "-" if s else " " for s in inside_s)
