"""A timeline of fixed size: when the job outgrows it, neighbouring steps join."""

from array import array
from collections.abc import Sequence
from typing import Any

from gpu_metrics.devices.gpu import Level, Span

STEPS = 256
FIRST_STEP_S = 0.25
SERIES: tuple[Level, ...] = ("util_pct", "mem_activity_pct", "mem_used_mib", "power_w")


class TimelineBuilder:
    def __init__(self, series: Sequence[str] = SERIES, steps: int = STEPS) -> None:
        self._series, self._steps = series, steps
        self._step_s = FIRST_STEP_S
        self._used_steps = 0
        self._integrals = {level: array("d", bytes(8 * steps)) for level in self._series}
        self._covered_s = {level: array("d", bytes(8 * steps)) for level in self._series}
        # As last exported, as far as nothing has been added since.
        self._means: dict[str, list[float | None]] = {level: [] for level in self._series}

    def add(self, level: str, span: Span) -> None:
        # The first sample may begin just before the sampler did.
        start_s = max(span.end_s - span.duration_s, 0)
        end_s = start_s + span.duration_s
        while end_s > self._steps * self._step_s:
            self._coarsen()
        integrals, covered_s = self._integrals[level], self._covered_s[level]
        step = int(start_s / self._step_s)
        del self._means[level][step:]
        if end_s <= (step + 1) * self._step_s and step < self._used_steps:
            # As nearly always, once the job is some hours old.
            integrals[step] += span.value * span.duration_s
            covered_s[step] += span.duration_s
            return
        done_s = done = 0.0
        while done_s < span.duration_s and step < self._steps:
            until_s = min((step + 1) * self._step_s - start_s, span.duration_s)
            integral = span.integral_to(until_s)
            integrals[step] += integral - done
            covered_s[step] += until_s - done_s
            done_s, done, step = until_s, integral, step + 1
        self._used_steps = max(self._used_steps, step)

    def scale(self, level: str, factor: float) -> None:
        self._integrals[level] = array("d", (factor * value for value in self._integrals[level]))
        self._means[level] = []

    def _coarsen(self) -> None:
        self._step_s *= 2
        self._used_steps = (self._used_steps + 1) // 2
        self._means = {level: [] for level in self._series}
        for values in (*self._integrals.values(), *self._covered_s.values()):
            for step in range(self._steps):
                values[step] = sum(values[2 * step : 2 * step + 2])

    def export(self) -> dict[str, Any]:
        return {"step_s": self._step_s} | {level: self._exported(level) for level in self._series}

    def _exported(self, level: str) -> list[float | None]:
        means = self._means[level]
        changed = slice(len(means), self._used_steps)
        steps = zip(self._integrals[level][changed], self._covered_s[level][changed], strict=True)
        means += [round(integral / seconds, 1) if seconds else None for integral, seconds in steps]
        return means.copy()
