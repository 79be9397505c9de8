"""Cuts the driver's steps at the two ends of a run.

The driver integrates in steps of 100 ms and more, which straddle the first and the last reading.
In a job of 15 s, taking or dropping a whole step is an error of over 1%. So wait for the step to
end, and keep the part of it that lies inside.
"""

import time
from collections.abc import Callable, Iterable

from gpu_metrics.devices.gpu import Gpu, Reading, Span
from gpu_metrics.sampler.totals import GpuTotals

LOOK_EVERY_S = 0.01
MAX_WAIT_S = 0.2


def add_straddling_steps(
    gpus: Iterable[tuple[Gpu, GpuTotals]], clock: Callable[[], float], from_s: float, to_s: float
) -> None:
    deadline_s = clock() + MAX_WAIT_S
    waiting = [(*stepper, totals) for gpu, totals in gpus for stepper in gpu.steppers().items()]
    while waiting and clock() < deadline_s:
        time.sleep(LOOK_EVERY_S)
        for stepper in list(waiting):
            level, read_step, totals = stepper
            # On average a step ended halfway between two looks.
            if spans := read_step(clock() - LOOK_EVERY_S / 2):
                waiting.remove(stepper)
                inside = [_cut(span, from_s, to_s) for span in spans]
                totals.add(Reading({level: list(filter(None, inside))}, {}, {}))


def _cut(span: Span, from_s: float, to_s: float) -> Span | None:
    start_s = span.end_s - span.duration_s
    first_s, last_s = max(start_s, from_s) - start_s, min(span.end_s, to_s) - start_s
    if last_s <= first_s:
        return None
    mean = (span.integral_to(last_s) - span.integral_to(first_s)) / (last_s - first_s)
    return Span(start_s + last_s, last_s - first_s, mean, span.estimated_by)
