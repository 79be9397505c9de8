"""Places the nodes' timelines on the job's clock."""

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.phases import seconds_within
from gpu_metrics.model.summary import Job, Phase, from_rfc3339

# Schedulers cut times to whole seconds.
TICK_S = 1
# MUNGE refuses hosts whose clocks differ by more.
MAX_CLOCK_SKEW_S = 300


def origin(parts: list[NodePart], job: Job) -> float:
    """The job's start, by the hooks' finer clock where that agrees with the scheduler's."""
    start = from_rfc3339(job["start"])
    first_hook = min((part["started_at"] for part in parts), default=start)
    return first_hook if 0 <= first_hook - start <= 2 * TICK_S else start


def offsets_s(parts: list[NodePart], job: Job) -> list[float]:
    """From the origin to each part's first reading. A node with a wrong clock is pulled in."""
    start = origin(parts, job)
    offsets = []
    for part in parts:
        latest_s = job["held_s"] + TICK_S - (part["updated_at"] - part["measured_from"])
        offsets.append(max(min(part["measured_from"] - start, latest_s), 0))
    return offsets


def phase_during(phases: list[Phase], from_s: float, to_s: float) -> str | None:
    """The innermost that fills most of that time, which is counted from the origin."""
    filling = [
        phase
        for phase in phases
        if seconds_within(phase["spells_s"], from_s, to_s) > (to_s - from_s) / 2
    ]
    parents = {phase["parent"] for phase in filling}
    inner = [phase for phase in filling if phase["name"] not in parents] or filling
    return min(inner, key=lambda phase: phase["held_s"])["name"] if inner else None
