"""A timeline of fixed size: when the job outgrows it, neighbouring steps join."""

from array import array

from gpu_metrics.devices.gpu import Level, Span
from gpu_metrics.model.part import Timeline

STEPS = 256
FIRST_STEP_S = 0.25
SERIES: tuple[Level, ...] = ("util_pct", "mem_activity_pct", "mem_used_mib", "power_w")


class TimelineBuilder:
    def __init__(self) -> None:
        self._step_s = FIRST_STEP_S
        self._used_steps = 0
        self._integrals = {level: array("d", bytes(8 * STEPS)) for level in SERIES}
        self._covered_s = {level: array("d", bytes(8 * STEPS)) for level in SERIES}

    def add(self, level: Level, span: Span) -> None:
        # The first sample may begin just before the sampler did.
        start_s = max(span.end_s - span.duration_s, 0)
        end_s = start_s + span.duration_s
        while end_s > STEPS * self._step_s:
            self._coarsen()
        integrals, covered_s = self._integrals[level], self._covered_s[level]
        step = int(start_s / self._step_s)
        while start_s < end_s:
            step_end_s = min((step + 1) * self._step_s, end_s)
            integrals[step] += span.value * (step_end_s - start_s)
            covered_s[step] += step_end_s - start_s
            start_s, step = step_end_s, step + 1
        self._used_steps = max(self._used_steps, step)

    def _coarsen(self) -> None:
        self._step_s *= 2
        self._used_steps = (self._used_steps + 1) // 2
        for values in (*self._integrals.values(), *self._covered_s.values()):
            for step in range(STEPS):
                values[step] = sum(values[2 * step : 2 * step + 2])

    def export(self) -> Timeline:
        return Timeline(
            step_s=self._step_s,
            util_pct=self._means("util_pct"),
            mem_activity_pct=self._means("mem_activity_pct"),
            mem_used_mib=self._means("mem_used_mib"),
            power_w=self._means("power_w"),
        )

    def _means(self, level: Level) -> list[float | None]:
        used = zip(self._integrals[level][: self._used_steps], self._covered_s[level], strict=False)
        return [round(integral / seconds, 1) if seconds else None for integral, seconds in used]
