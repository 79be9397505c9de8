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
        # As last exported, as far as nothing has been added since.
        self._means: dict[Level, list[float | None]] = {level: [] for level in SERIES}

    def add(self, level: Level, span: Span) -> None:
        # The first sample may begin just before the sampler did.
        start_s = max(span.end_s - span.duration_s, 0)
        end_s = start_s + span.duration_s
        while end_s > STEPS * self._step_s:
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
        while done_s < span.duration_s and step < STEPS:
            until_s = min((step + 1) * self._step_s - start_s, span.duration_s)
            integral = span.integral_to(until_s)
            integrals[step] += integral - done
            covered_s[step] += until_s - done_s
            done_s, done, step = until_s, integral, step + 1
        self._used_steps = max(self._used_steps, step)

    def scale(self, level: Level, factor: float) -> None:
        self._integrals[level] = array("d", (factor * value for value in self._integrals[level]))
        self._means[level] = []

    def _coarsen(self) -> None:
        self._step_s *= 2
        self._used_steps = (self._used_steps + 1) // 2
        self._means = {level: [] for level in SERIES}
        for values in (*self._integrals.values(), *self._covered_s.values()):
            for step in range(STEPS):
                values[step] = sum(values[2 * step : 2 * step + 2])

    def export(self) -> Timeline:
        return Timeline(
            step_s=self._step_s,
            util_pct=self._exported("util_pct"),
            mem_activity_pct=self._exported("mem_activity_pct"),
            mem_used_mib=self._exported("mem_used_mib"),
            power_w=self._exported("power_w"),
        )

    def _exported(self, level: Level) -> list[float | None]:
        means = self._means[level]
        changed = slice(len(means), self._used_steps)
        steps = zip(self._integrals[level][changed], self._covered_s[level][changed], strict=True)
        means += [round(integral / seconds, 1) if seconds else None for integral, seconds in steps]
        return means.copy()
