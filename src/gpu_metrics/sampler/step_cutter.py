"""Cuts the driver's steps at the two ends of a run.

The driver integrates in steps of 100 ms and more, which straddle the first and the last reading.
In a job of 15 s, taking or dropping a whole step is an error of over 1%. So wait for the step to
end, and keep the part of it that lies inside.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.devices.gpu import GpuReader, Level, Reading, Span
from gpu_metrics.sampler.totals import GpuTotals

LOOK_EVERY_S = 0.01
MAX_WAIT_S = 0.2
# After a longer gap between looks, the newest step still ended within about this time.
_MAX_STEP_AGE_S = 0.1


class _AwaitedStep(NamedTuple):
    level: Level
    read_step: Callable[[float], list[Span]]
    totals: GpuTotals
    inside_s: tuple[float, float]


class StepCutter:
    """Reading all the GPUs can outlast a step, so looks begin as soon as one has been read."""

    def __init__(self, age_s: Callable[[], float], *, is_start: bool) -> None:
        self._age_s, self._is_start = age_s, is_start
        # Each with the time of the last look for it.
        self._awaited: list[tuple[_AwaitedStep, float]] = []
        self._ended: list[tuple[_AwaitedStep, list[Span]]] = []

    def expect(self, gpu: GpuReader, totals: GpuTotals, read_at_s: float) -> None:
        inside_s = (read_at_s, math.inf) if self._is_start else (0, read_at_s)
        self._awaited += [
            (_AwaitedStep(level, read_step, totals, inside_s), read_at_s)
            for level, read_step in gpu.steppers().items()
        ]
        self._look()

    def add_straddling_steps(self) -> None:
        deadline_s = self._age_s() + MAX_WAIT_S
        self._look()
        while self._awaited and self._age_s() < deadline_s:
            clock.sleep(LOOK_EVERY_S)
            self._look()
        for step, spans in self._ended:
            inside = [_cut(span, *step.inside_s) for span in spans]
            step.totals.add(Reading({step.level: list(filter(None, inside))}, {}, {}))

    def _look(self) -> None:
        awaited, self._awaited = self._awaited, []
        for step, looked_s in awaited:
            now_s = self._age_s()
            if now_s - looked_s < LOOK_EVERY_S:
                self._awaited.append((step, looked_s))
            # On average a step ended halfway between two looks.
            elif spans := step.read_step(now_s - min(now_s - looked_s, _MAX_STEP_AGE_S) / 2):
                self._ended.append((step, spans))
            else:
                self._awaited.append((step, now_s))


def _cut(span: Span, from_s: float, to_s: float) -> Span | None:
    start_s = span.end_s - span.duration_s
    first_s, last_s = max(start_s, from_s) - start_s, min(span.end_s, to_s) - start_s
    if last_s <= first_s:
        return None
    mean = (span.integral_to(last_s) - span.integral_to(first_s)) / (last_s - first_s)
    return Span(start_s + last_s, last_s - first_s, mean, span.estimated_by)
