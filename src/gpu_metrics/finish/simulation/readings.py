"""One simulated GPU's part of a run, by the sampler's own arithmetic."""

import random
from collections import Counter
from collections.abc import Iterator
from functools import cache
from types import SimpleNamespace
from typing import cast

from gpu_metrics.devices.gpu import GpuReader, Level, Peak, Reading, Span
from gpu_metrics.finish.simulation.centre import Sickness, SimulatedPartition
from gpu_metrics.finish.simulation.programs import LoadStretch, Program
from gpu_metrics.model.allocation import whole_gpu
from gpu_metrics.model.part import GpuPart
from gpu_metrics.model.phases import PhaseIdle
from gpu_metrics.model.stalls import Spell
from gpu_metrics.sampler.figures import gpu_part
from gpu_metrics.sampler.totals import GpuTotals

_READINGS = 40
_NOISE_PCT = 3
_TOP_CLOCK_MHZ, _HOT_CLOCK_MHZ = 1980, 1100
_UNCORRECTED_ECC_XID = 48


def timed(program: Program, held_s: int) -> Iterator[tuple[Spell, LoadStretch]]:
    from_s = 0
    for stretch in program:
        to_s = min(round(from_s + stretch.share * held_s), held_s)
        yield Spell(from_s, to_s), stretch
        from_s = to_s


def power_w(stretch: LoadStretch, partition: SimulatedPartition) -> float:
    work = 0.1 if stretch.is_stalled else (stretch.util_pct or 0) / 100
    return partition.power_limit_w * (0.1 + 0.75 * work)


@cache
def simulated_gpu(
    program: Program, held_s: int, partition: SimulatedPartition, sickness: Sickness | None
) -> GpuPart:
    """It has no UUID or number yet, and many runs share it."""
    totals, dice = GpuTotals(), random.Random(held_s)
    waits_s: Counter[str] = Counter()
    idle_by_phase = {}
    has_program = any(stretch.util_pct for stretch in program)
    memory_mib = round(partition.memory_mib * dice.uniform(0.55, 0.85)) if has_program else 0
    for spell, stretch in timed(program, held_s):
        if stretch.util_pct is None:
            continue
        count = max(round(stretch.share * _READINGS), 1)
        step_s = spell.length_s / count
        for number in range(1, count + 1):
            noise = 0 if stretch.is_stalled else dice.uniform(-_NOISE_PCT, _NOISE_PCT)
            now = stretch._replace(util_pct=stretch.util_pct and min(stretch.util_pct + noise, 100))
            when = Spell(spell.from_s + (number - 1) * step_s, spell.from_s + number * step_s)
            totals.add(_reading(now, when, partition, memory_mib, sickness))
        if stretch.wait:
            waits_s[stretch.wait] += round(spell.length_s * (1 - stretch.util_pct / 100))
        if stretch.phase and not stretch.util_pct:
            idle_by_phase[stretch.phase] = PhaseIdle(idle_s=spell.length_s, waits_s={})
    if sickness == "errors":
        totals.add(Reading({}, {}, {"ecc_uncorrected": 1}, [_UNCORRECTED_ECC_XID]))

    is_slice = partition.sharing == "mig"
    reader = SimpleNamespace(
        name=partition.model,
        mig_fraction=partition.fraction if is_slice else None,
        fault=None,
        problems={},
        caveats={},
        rejected_readings=0,
    )
    held = whole_gpu("MIG-" if is_slice else "GPU-", 0)
    part = gpu_part(held, cast(GpuReader, reader), totals, (0, held_s))
    return {**part, "waits_s": dict(waits_s), "idle_by_phase": idle_by_phase}


def _reading(
    stretch: LoadStretch,
    when: Spell,
    partition: SimulatedPartition,
    memory_mib: float,
    sickness: Sickness | None,
) -> Reading:
    util_pct = stretch.util_pct or 0
    is_hot = sickness == "hot" and util_pct > 0
    drawn_w = power_w(stretch, partition)
    levels: dict[Level, float] = {
        "util_pct": util_pct,
        "mem_activity_pct": 0 if stretch.is_stalled else util_pct / 2,
        "mem_used_mib": memory_mib,
        "power_w": drawn_w,
        "sm_clock_mhz": _HOT_CLOCK_MHZ if is_hot else _TOP_CLOCK_MHZ,
        "throttled": 0.7 * is_hot,
        "throttled_thermal": 0.7 * is_hot,
        "throttled_power": 0,
    }
    peaks: dict[Peak, float] = {
        "mem_peak_mib": memory_mib,
        "mem_total_mib": partition.memory_mib,
        "power_max_w": drawn_w,
        "power_limit_w": partition.power_limit_w,
        "sm_clock_max_mhz": _TOP_CLOCK_MHZ,
        "temp_max_c": 91 if is_hot else round(32 + util_pct / 2.5),
    }
    spans = {level: [Span(when.to_s, when.length_s, value)] for level, value in levels.items()}
    return Reading(spans, peaks, {"ecc_corrected": 0, "ecc_uncorrected": 0}, [])
