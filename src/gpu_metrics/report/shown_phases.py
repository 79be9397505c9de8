"""A job's phases as a template sees them."""

from collections.abc import Iterator
from typing import Any

from gpu_metrics.model.phases import seconds_within
from gpu_metrics.model.summary import Phase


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


def lane(phase: Phase, held_s: float, cells: int) -> str:
    """On the job's time axis: `=` where it fills most of a cell, `-` where less."""
    cell_s = held_s / cells
    inside_s = (
        seconds_within(phase["spells_s"], cell * cell_s, (cell + 1) * cell_s)
        for cell in range(cells)
    )
    return "".join("=" if s > cell_s / 2 else "-" if s else " " for s in inside_s).rstrip()
