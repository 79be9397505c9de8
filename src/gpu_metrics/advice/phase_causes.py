"""Puts a GPU's idle time in a phase down to that phase's name, in place of any other cause."""

from collections import defaultdict

from gpu_metrics.model.part import NodePart
from gpu_metrics.model.phases import PhaseIdle, PhaseSpell, seconds_within
from gpu_metrics.model.summary import HOUR_S, Gpu, JobSummary
from gpu_metrics.model.unused import CAUSE_OF_WAIT, adding_up_to, cause_of_phase, weight_of

# A GPU that is never used, or is stalled, is not so because of a phase.
_OTHERWISE = ("unexplained", "io", "cpu", "slower_gpu", "start", "tail")


def add_phase_causes(summary: JobSummary, parts: list[NodePart]) -> None:
    """`parts` are those that `add_phases` gave, and the other causes are known."""
    phases, totals = {phase["name"]: phase for phase in summary["phases"]}, summary["totals"]
    if not phases or not totals["unused_by_cause"]:
        return
    hours = defaultdict(float, totals["unused_by_cause"])
    gpus = iter(summary["gpus"])
    for part in parts:
        told = part["phases"]["phases"] if part["phases"] else []
        spells_of = {phase["name"]: phase["spells_s"] for phase in told if phase["name"] in phases}
        for seen, gpu in zip(part["gpus"], gpus, strict=False):
            for name, idle in (seen["idle_by_phase"] or {}).items():
                if name not in spells_of:
                    continue
                end_s = seen["last_reading_s"] or 0
                for cause, seconds in _taken(gpu, name, idle, spells_of[name], end_s).items():
                    moved_hours = seconds * weight_of(gpu) / HOUR_S
                    hours[cause] = max(hours[cause] - moved_hours, 0)
                    hours[cause_of_phase(name)] += moved_hours
                    by_cause = phases[name]["idle_by_cause"]
                    by_cause[cause] = round(by_cause.get(cause, 0) + moved_hours, 8)
    totals["unused_by_cause"] = adding_up_to(totals["unused_gpu_hours"] or 0, hours, 8)


def _taken(
    gpu: Gpu, name: str, idle: PhaseIdle, spells_s: list[PhaseSpell], end_s: float
) -> dict[str, float]:
    """Moves the time among the GPU's causes, and returns how much came from each."""
    by_cause = gpu["unused_s_by_cause"] or {}
    # Where it lay and what the host showed say which causes had it. Then any will do.
    claims_s = [
        ("start", seconds_within(spells_s, 0, gpu["idle_start_s"] or 0)),
        ("tail", seconds_within(spells_s, end_s - (gpu["idle_tail_s"] or 0), end_s)),
        *((CAUSE_OF_WAIT.get(wait, ""), seconds) for wait, seconds in idle["waits_s"].items()),
        *((cause, idle["idle_s"]) for cause in _OTHERWISE),
    ]
    taken: dict[str, float] = defaultdict(float)
    left_s = idle["idle_s"]
    for cause, claim_s in claims_s:
        if (seconds := round(min(claim_s, left_s, by_cause.get(cause, 0)), 3)) > 0:
            taken[cause] += seconds
            left_s -= seconds
            by_cause[cause] = round(by_cause[cause] - seconds, 3)
            if not by_cause[cause]:
                del by_cause[cause]
    if taken:
        by_cause[cause_of_phase(name)] = round(sum(taken.values()), 3)
    return taken
