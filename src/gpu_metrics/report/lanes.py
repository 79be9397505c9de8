"""Steps and phases, as the page lays them along its time axis."""

import itertools
import math
from collections.abc import Iterable
from typing import TypedDict

from gpu_metrics.model.phases import seconds_within
from gpu_metrics.model.summary import Phase, Step, from_rfc3339
from gpu_metrics.model.timeline import phase_during

_MOST_LANES = 8


class PhaseLane(TypedDict):
    """The paths are SVG's, with x in cells and a height of 1."""

    pcts: list[int]  # of each cell's time
    mostly: str
    partly: str
    innermost: str  # where no phase inside it takes its place


def step_lanes(steps: list[Step]) -> list[list[int]]:
    """The steps' indexes, packed so that no two in a lane run at once while lanes last."""
    lanes: list[list[int]] = [[] for _ in range(_MOST_LANES)]
    free_at = [0.0] * _MOST_LANES
    for index, step in enumerate(steps):
        start = from_rfc3339(step["start"])
        lane = min(range(_MOST_LANES), key=lambda n: max(free_at[n] - 1, start))
        lanes[lane].append(index)
        free_at[lane] = start + step["held_s"]
    return [lane for lane in lanes if lane]


def phase_lanes(phases: list[Phase], cell_s: float, cells: int) -> list[PhaseLane]:
    """One for each phase, in the same order."""
    if not cell_s:
        return []
    spans = [(cell * cell_s, (cell + 1) * cell_s) for cell in range(cells)]
    innermost = [phase_during(phases, *span) for span in spans]
    lanes = []
    for phase in phases:
        shares = (seconds_within(phase["spells_s"], *span) / cell_s for span in spans)
        # Upwards, so that the shortest phase still shows.
        pcts = [math.ceil(round(100 * share, 6)) for share in shares]
        lanes.append(
            PhaseLane(
                pcts=pcts,
                mostly=_bars(pct > 50 for pct in pcts),
                partly=_bars(0 < pct <= 50 for pct in pcts),
                innermost=_bars(name == phase["name"] for name in innermost),
            )
        )
    return lanes


def _bars(cells: Iterable[bool]) -> str:
    path, first = "", 0
    for is_filled, run in itertools.groupby(cells):
        end = first + len(list(run))
        if is_filled:
            path += f"M{first},0H{end}V1H{first}z"
        first = end
    return path
