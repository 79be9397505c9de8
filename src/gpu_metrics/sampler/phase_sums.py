"""Adds up each GPU's readings by phase, and makes the phases of a node's part from them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.devices.gpu import Level, Levels, Span
from gpu_metrics.model.part import GpuFigures
from gpu_metrics.model.phases import IDLE_PHASE_BELOW_PCT, NodePhases, PhaseIdle, PhasePart
from gpu_metrics.model.unused import IDLE_BELOW_PCT, MIN_IDLE_STRETCH_S, used_share
from gpu_metrics.sampler.blame import Blame
from gpu_metrics.sampler.phases import NodePhase, PhaseTracker


class _Sum:
    def __init__(self) -> None:
        self.seconds = self.integral = 0.0

    def add(self, seconds: float, integral: float) -> None:
        self.seconds += seconds
        self.integral += integral


class PhaseSums:
    """Of one GPU."""

    def __init__(self, phases: Mapping[str, NodePhase]) -> None:
        self._phases = phases
        self.inside: dict[tuple[str, Level], _Sum] = defaultdict(_Sum)
        self.mem_peak_mib: dict[str, float] = {}
        self._least_w = math.inf
        self._busy_as_innermost: dict[str, _Sum] = defaultdict(_Sum)
        self._waits_s: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._long_idle_s: dict[str, float] = defaultdict(float)
        # Of the idle stretch that is under way, and may yet turn out to be a long one.
        self._stretch_s = 0.0
        self._stretch_s_by_phase: dict[str, float] = defaultdict(float)

    def add(self, levels: Levels) -> None:
        utils, powers = levels.get("util_pct", []), levels.get("power_w", [])
        all_work = sum(span.value * span.duration_s for span in utils)
        self._least_w = min([self._least_w, *(span.value for span in powers)])
        for name, phase in self._recent():
            util, power = _Sum(), _Sum()
            for span in utils:
                util.add(*phase.inside.part_of(span))
            for span in powers:
                power.add(*phase.inside.part_of(span))
            if len(powers) == 1 and all_work and 0 < power.seconds < powers[0].duration_s:
                # One reading of the counter spans the phase's edge. Work takes the extra power.
                extra_j = (powers[0].value - self._least_w) * powers[0].duration_s
                power.integral = self._least_w * power.seconds + extra_j * util.integral / all_work
            self.inside[name, "util_pct"].add(util.seconds, util.integral)
            self.inside[name, "power_w"].add(power.seconds, power.integral)
        for span in levels.get("mem_used_mib", ()):
            self._add_memory(span.end_s, span.value)

    def add_busy(self, span: Span) -> None:
        is_idle = span.value < IDLE_BELOW_PCT
        self._stretch_s = self._stretch_s + span.duration_s if is_idle else 0
        for name, phase in self._recent():
            self.inside[name, "busy_pct"].add(*phase.inside.part_of(span))
            seconds, integral = phase.innermost.part_of(span)
            if seconds:
                self._busy_as_innermost[name].add(seconds, integral)
                self._stretch_s_by_phase[name] += seconds - integral / 100
        if self._stretch_s >= MIN_IDLE_STRETCH_S:
            for name, seconds in self._stretch_s_by_phase.items():
                self._long_idle_s[name] += seconds
        if not is_idle or self._stretch_s >= MIN_IDLE_STRETCH_S:
            self._stretch_s_by_phase.clear()

    def add_blames(self, seconds_by_phase: Mapping[str, float], blames: list[Blame]) -> None:
        for name, seconds in seconds_by_phase.items():
            for wait, share, _ in blames:
                self._waits_s[name][wait] += share * seconds

    def correct(self, level: Level, factor: float) -> None:
        for (_, of_level), each in self.inside.items():
            if of_level == level:
                each.integral *= factor

    def idle_by_phase(self) -> dict[str, PhaseIdle] | None:
        """All of a phase in which the GPU hardly worked, and of any other its long pauses."""
        found = {}
        for name, busy in self._busy_as_innermost.items():
            idle_s = self._long_idle_s[name]
            if busy.integral < IDLE_PHASE_BELOW_PCT * busy.seconds:
                idle_s = busy.seconds - busy.integral / 100
            if idle_s := round(idle_s, 3):
                waits_s = {wait: round(s, 1) for wait, s in self._waits_s[name].items() if s}
                found[name] = PhaseIdle(idle_s=idle_s, waits_s=waits_s)
        return found or None

    def _recent(self) -> list[tuple[str, NodePhase]]:
        return [(name, phase) for name, phase in self._phases.items() if phase.inside.is_recent]

    def _add_memory(self, read_at_s: float, held_mib: float) -> None:
        for name, phase in self._recent():
            if phase.inside.holds_at(read_at_s):
                self.mem_peak_mib[name] = max(self.mem_peak_mib.get(name, 0), held_mib)


class MeasuredGpu(NamedTuple):
    figures: GpuFigures
    sums: PhaseSums


def node_phases(tracker: PhaseTracker, gpus: list[MeasuredGpu], now_s: float) -> NodePhases | None:
    if not (tracker.phases or tracker.progress):
        return None
    return NodePhases(
        phases=[_phase_part(name, phase, gpus, now_s) for name, phase in tracker.phases.items()],
        progress={name: spells.export() for name, spells in tracker.progress.items()},
    )


def _phase_part(name: str, phase: NodePhase, gpus: list[MeasuredGpu], now_s: float) -> PhasePart:
    measured_s = util_pct_s = unused_s = 0.0
    for figures, sums in gpus:
        if figures["util_mean_pct"] is not None:
            fraction, busy = figures["fraction"], sums.inside[name, "busy_pct"]
            busy_pct = busy.integral / (busy.seconds or 1)
            measured_s += fraction * busy.seconds
            util_pct_s += fraction * sums.inside[name, "util_pct"].integral
            used = used_share(busy_pct, figures["sharing"], fraction)
            unused_s += fraction * busy.seconds * (1 - used)
    powers = [
        sums.inside[name, "power_w"] for figures, sums in gpus if figures["energy_j"] is not None
    ]
    peaks_mib = [sums.mem_peak_mib[name] for _, sums in gpus if name in sums.mem_peak_mib]
    since_s = phase.inside.since_s
    unfinished = [] if since_s is None else [[since_s, now_s, round(now_s - since_s, 6)]]
    has_energy = any(power.seconds for power in powers)
    return PhasePart(
        name=name,
        parent=phase.parent,
        count=phase.count,
        skipped_count=phase.skipped_count,
        held_s=round(phase.inside.seconds_until(now_s), 3),
        spells_s=phase.spells.export(*unfinished),
        measured_gpu_s=round(measured_s, 3),
        util_pct_s=round(util_pct_s, 1),
        unused_gpu_s=round(unused_s, 3),
        mem_peak_mib=round(max(peaks_mib), 1) if peaks_mib else None,
        energy_j=round(sum(power.integral for power in powers), 1) if has_energy else None,
        progress=dict(phase.progress),
    )
