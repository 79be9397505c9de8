"""Cuts the driver's steps at the two ends of a run.

The driver integrates in steps of 100 ms and more, which straddle the first and the last reading.
In a job of 15 s, taking or dropping a whole step is an error of over 1%. So wait for the step to
end, and keep the part of it that lies inside.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.devices.gpu import GpuReader, Levels, Span, Stepper

# A little over the usual length of a sample. A longer one is not waited for.
MAX_WAIT_S = 0.25
_LEAST_PAUSE_S = 0.001


class _AwaitedStep(NamedTuple):
    stepper: Stepper
    take: Callable[[Levels], None]
    inside_s: tuple[float, float]


class StepCutter:
    """Reading all the GPUs can outlast a step, so looks begin as soon as one has been read."""

    def __init__(self, age_s: Callable[[], float], *, is_start: bool) -> None:
        self._age_s, self._is_start = age_s, is_start
        self._awaited: list[_AwaitedStep] = []

    def expect(self, gpu: GpuReader, take: Callable[[Levels], None], read_at_s: float) -> None:
        """`take` gets the part of each step that lies inside."""
        inside_s = (read_at_s, math.inf) if self._is_start else (0, read_at_s)
        self._awaited += [_AwaitedStep(stepper, take, inside_s) for stepper in gpu.steppers()]
        self._look()

    def add_straddling_steps(self) -> None:
        deadline_s = self._age_s() + MAX_WAIT_S
        self._look()
        while self._awaited:
            now_s = self._age_s()
            pause_s = min(step.stepper.until_next_look_s(now_s) for step in self._awaited)
            if now_s + max(pause_s, 0) > deadline_s:
                return
            clock.sleep(max(pause_s, _LEAST_PAUSE_S))
            self._look()

    def _look(self) -> None:
        self._awaited = [step for step in self._awaited if not self._was_taken(step)]

    def _was_taken(self, step: _AwaitedStep) -> bool:
        now_s = self._age_s()
        if step.stepper.until_next_look_s(now_s) > 0:
            return False
        levels = step.stepper.read_step(now_s)
        inside = {
            level: list(filter(None, (_cut(span, *step.inside_s) for span in spans)))
            for level, spans in levels.items()
        }
        if levels:
            step.take(inside)
        return bool(levels)


def _cut(span: Span, from_s: float, to_s: float) -> Span | None:
    start_s = span.end_s - span.duration_s
    first_s, last_s = max(start_s, from_s) - start_s, min(span.end_s, to_s) - start_s
    if last_s <= first_s:
        return None
    mean = (span.integral_to(last_s) - span.integral_to(first_s)) / (last_s - first_s)
    return Span(start_s + last_s, last_s - first_s, mean, span.estimated_by)
