"""A phase's figures on a node that did not measure them, read off its GPUs' timelines.

A script's mark is told on its first node only, and many programs let only rank 0 tell anything.
"""

import itertools
import math
from statistics import fmean

from gpu_metrics.model.part import GpuPart, NodePart
from gpu_metrics.model.phases import (
    IDLE_PHASE_BELOW_PCT,
    PhaseIdle,
    PhasePart,
    PhaseSpell,
    seconds_within,
)
from gpu_metrics.model.unused import IDLE_BELOW_PCT, MIN_IDLE_STRETCH_S, used_share

# Of a phase's time, and of a joined spell. With less, the figures would be its neighbours'.
_LEAST_SHARE = 0.8


def with_borrowed(part: NodePart, phase: PhasePart, spells_s: list[PhaseSpell]) -> NodePart:
    """`spells_s` are on this node's clock. It is unchanged if its timelines are too coarse."""
    timelines = [gpu["timeline"] for gpu in part["gpus"] if gpu["timeline"]]
    if not timelines:
        return part
    length_s = part["updated_at"] - part["measured_from"]
    spells_s = spells_until(spells_s, length_s)
    held_s = sum(inside_s for _, _, inside_s in spells_s)
    step_s = max(timeline["step_s"] for timeline in timelines)
    clear = [
        [from_s, to_s, inside_s]
        for from_s, to_s, inside_s in spells_s
        if inside_s >= max(2 * step_s, _LEAST_SHARE * (to_s - from_s))
    ]
    if not clear or sum(inside_s for _, _, inside_s in clear) < _LEAST_SHARE * held_s:
        return part

    own = unmeasured(phase, spells_s)
    told = part["phases"] or {"phases": [], "progress": {}}
    others = [other for other in told["phases"] if other["name"] != phase["name"]]
    gpus = [_add_gpu(own, gpu, clear, others) for gpu in part["gpus"]]
    return {**part, "gpus": gpus, "phases": {**told, "phases": [*others, own]}}


def unmeasured(phase: PhasePart, spells_s: list[PhaseSpell]) -> PhasePart:
    return {
        **phase,
        "held_s": round(sum(inside_s for _, _, inside_s in spells_s), 3),
        "spells_s": spells_s,
        "measured_gpu_s": 0,
        "util_pct_s": 0,
        "unused_gpu_s": 0,
        "mem_peak_mib": None,
        "energy_j": None,
    }


def spells_until(spells_s: list[PhaseSpell], end_s: float) -> list[PhaseSpell]:
    return [
        [spell[0], min(spell[1], end_s), seconds_within([spell], spell[0], end_s)]
        for spell in spells_s
        if spell[0] < end_s
    ]


def _add_gpu(
    phase: PhasePart, gpu: GpuPart, spells_s: list[PhaseSpell], others: list[PhasePart]
) -> GpuPart:
    """Adds to the phase's sums, and returns the GPU with its idle time in the phase."""
    timeline, figures, held_s = gpu["timeline"], gpu["figures"], phase["held_s"]
    if timeline is None:
        return gpu
    step_s = timeline["step_s"]
    # A step that straddles an edge would bring in a neighbour's work.
    cuts = [slice(max(math.ceil(a / step_s), 0), max(int(b / step_s), 0)) for a, b, _ in spells_s]
    utils, memories, powers = (
        [[value for value in series[cut] if value is not None] for cut in cuts]
        for series in (timeline["util_pct"], timeline["mem_used_mib"], timeline["power_w"])
    )
    if held_mib := list(itertools.chain(*memories)):
        phase["mem_peak_mib"] = max(phase["mem_peak_mib"] or 0, *held_mib)
    if any(powers) and figures["energy_j"] is not None:
        phase["energy_j"] = (phase["energy_j"] or 0) + fmean(itertools.chain(*powers)) * held_s
    if not any(utils) or figures["util_mean_pct"] is None:
        return gpu

    util_pct, fraction = fmean(itertools.chain(*utils)), figures["fraction"]
    unused_s = held_s * (1 - used_share(util_pct, figures["sharing"], fraction))
    phase["measured_gpu_s"] += fraction * held_s
    phase["util_pct_s"] += fraction * held_s * util_pct
    phase["unused_gpu_s"] += fraction * unused_s
    # The timeline has no video engines, without which the GPU would seem idle.
    if (figures["busy_pct"] or 0) > figures["util_mean_pct"] + 1:
        return gpu
    if util_pct >= IDLE_PHASE_BELOW_PCT:
        unused_s = sum(_long_pauses_s(pcts, step_s) for pcts in utils)
    return {**gpu, "idle_by_phase": _with_idle(gpu, phase, unused_s, others)}


def _long_pauses_s(utils_pct: list[float], step_s: float) -> float:
    runs = itertools.groupby(utils_pct, key=lambda pct: pct < IDLE_BELOW_PCT)
    pauses_s = (step_s * len(list(run)) for is_idle, run in runs if is_idle)
    return sum(pause_s for pause_s in pauses_s if pause_s >= MIN_IDLE_STRETCH_S)


def _with_idle(
    gpu: GpuPart, phase: PhasePart, idle_s: float, others: list[PhasePart]
) -> dict[str, PhaseIdle]:
    """Idle time goes to the innermost phase alone."""
    by_phase = dict(gpu["idle_by_phase"] or {})
    for other in others:
        idle = by_phase.get(other["name"])
        if idle is None:
            continue
        together_s = sum(
            seconds_within(other["spells_s"], from_s, to_s) for from_s, to_s, _ in phase["spells_s"]
        )
        if other["held_s"] <= phase["held_s"]:
            idle_s -= min(idle["idle_s"], together_s)
        elif idle_s >= MIN_IDLE_STRETCH_S or idle["idle_s"] >= _LEAST_SHARE * other["held_s"]:
            left_s = max(idle["idle_s"] - min(idle_s, together_s), 0)
            by_phase[other["name"]] = {**idle, "idle_s": left_s}
    if idle_s > 0:
        by_phase[phase["name"]] = PhaseIdle(idle_s=idle_s, waits_s={})
    return by_phase
