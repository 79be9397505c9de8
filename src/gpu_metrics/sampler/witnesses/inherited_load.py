"""Load that was there when the job began, while no program was on the GPU.

A driver shows full load while it starts and clears the memory, and an earlier job can leave a GPU
stuck at it. Later load is the job's even with no memory seen, since a program can come and go
between two readings.
"""

from operator import mul

from gpu_metrics.devices.gpu import Reading, Span

METHOD = "without the load that the driver showed before any program was on the GPU"
_FULL_PCT = 95
# The first samples may have begun before the load did.
_ONSET_S = 0.5


class InheritedLoad:
    def __init__(self, *, is_possible: bool) -> None:
        self._is_over = not is_possible
        self._has_begun = self._follows_full_load = False

    def amend(self, reading: Reading, *, may_have_program: bool) -> None:
        self._is_over |= may_have_program
        spans = reading.levels.get("util_pct")
        if self._is_over or not spans:
            return
        pcts = (
            pct for span in spans for pct in (span.samples[1] if span.samples else [span.value])
        )
        self._has_begun |= any(pct >= _FULL_PCT for pct in pcts)
        self._is_over = not self._has_begun
        reading.levels["util_pct"] = list(map(self._without_it, spans))

    def _without_it(self, span: Span) -> Span:
        durations_s, pcts = span.samples or ([span.duration_s], [round(span.value)])
        start_s, own_pcts = span.end_s - span.duration_s, []
        for duration_s, pct in zip(durations_s, pcts, strict=True):
            is_full = pct >= _FULL_PCT
            is_edge = self._follows_full_load or start_s + duration_s <= _ONSET_S
            self._is_over |= not (is_full or is_edge)
            own_pcts.append(pct if self._is_over else 0)
            start_s, self._follows_full_load = start_s + duration_s, is_full
        if own_pcts == list(pcts):
            return span
        mean_pct = sum(map(mul, durations_s, own_pcts)) / span.duration_s
        return Span(span.end_s, span.duration_s, mean_pct, METHOD, (durations_s, own_pcts))
