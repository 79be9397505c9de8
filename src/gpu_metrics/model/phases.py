"""Phases and progress: what a job's own program says that it is doing.

See docs/researchers/phases.md.
"""

from collections.abc import Iterable, Sequence
from typing import TypedDict

# From, to, and how many of the seconds between them were in the phase. Those are fewer where a
# phase came so often that neighbouring spells had to be joined.
PhaseSpell = list[float]
MAX_SPELLS = 64
# A GPU that works less than this during a phase is idle for all of it.
IDLE_PHASE_BELOW_PCT = 5


class PhasePart(TypedDict):
    """One phase on one node. The sums are over its GPUs, each by the fraction that the job has."""

    name: str
    parent: str | None
    count: int
    skipped_count: int
    held_s: float
    spells_s: list[PhaseSpell]  # since the part's `measured_from`
    measured_gpu_s: float
    util_pct_s: float
    unused_gpu_s: float  # without stalls, which only the merge knows
    mem_peak_mib: float | None
    energy_j: float | None
    progress: dict[str, float]


class NodePhases(TypedDict):
    phases: list[PhasePart]
    progress: dict[str, list[PhaseSpell]]  # each with the amount that was logged in it


class PhaseIdle(TypedDict):
    """The time for which one GPU stood idle in one phase."""

    idle_s: float
    waits_s: dict[str, float]  # what the host showed meanwhile


class Progress(TypedDict):
    count: float
    per_s: float | None
    energy_j_per_unit: float | None


def seconds_within(spells_s: Iterable[PhaseSpell], from_s: float, to_s: float) -> float:
    return sum(
        inside_s * (min(end_s, to_s) - max(start_s, from_s)) / (end_s - start_s)
        for start_s, end_s, inside_s in spells_s
        if start_s < to_s and end_s > from_s and end_s > start_s
    )


def shifted(spells_s: list[PhaseSpell], by_s: float) -> list[PhaseSpell]:
    return [[from_s + by_s, to_s + by_s, inside_s] for from_s, to_s, inside_s in spells_s]


def fewer_spells(spells_s: Sequence[PhaseSpell], most: int) -> list[PhaseSpell]:
    """Joins the nearest. They are apart and in order."""
    by_gap = sorted(range(1, len(spells_s)), key=lambda n: spells_s[n - 1][1] - spells_s[n][0])
    firsts = {0, *by_gap[: most - 1]}
    fewer: list[PhaseSpell] = []
    for index, (from_s, to_s, inside_s) in enumerate(spells_s):
        if index in firsts:
            fewer.append([from_s, to_s, inside_s])
        else:
            fewer[-1][1:] = to_s, fewer[-1][2] + inside_s
    return fewer
