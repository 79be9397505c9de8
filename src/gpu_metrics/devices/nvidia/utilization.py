"""Utilization from the driver's sample ring, or by polling where the ring gives nothing."""

from collections.abc import Callable
from operator import mul, sub
from typing import Any

import pynvml

from gpu_metrics.devices.gpu import Levels, Span
from gpu_metrics.devices.nvidia.driver import Probe
from gpu_metrics.devices.nvidia.ring import MAX_PERIOD_S, Sample, SampleRing
from gpu_metrics.devices.polling import POLLED, poll_span


class Utilization:
    """Of the kernels, or of the memory."""

    def __init__(self, ring: SampleRing, poll: Callable[[], int]) -> None:
        self.ring = ring
        self.poll = Probe(poll, plausible=lambda pct: pct <= 100)
        self.is_polling = False
        self._rejected_samples = 0
        self._covered_until_s: float | None = None
        self._has_measured = False

    @property
    def rejected(self) -> int:
        return self._rejected_samples + self.ring.rejected + self.poll.rejected

    @property
    def is_stepping(self) -> bool:
        return bool(self.ring.cursor_us) and not (self.ring.probe.problem or self.is_polling)

    def read(self, now_s: float, *, may_fetch: bool) -> list[Span]:
        since_s = self._covered_until_s
        if since_s is None:
            self._covered_until_s = now_s
            self.ring.skip_backlog()
            return []
        if self.is_polling or self.ring.probe.is_given_up:
            spans = self._poll(since_s, now_s)
            if may_fetch and self.ring.skip_backlog():
                self.is_polling = False
            return spans
        if not may_fetch:
            return []
        if spans := self.drain(lambda: now_s):
            return spans
        is_next_sample_due = self._has_measured and now_s - since_s < MAX_PERIOD_S
        return [] if is_next_sample_due else self._poll(since_s, now_s)

    def drain(self, end_s: Callable[[], float]) -> list[Span]:
        """`end_s` is asked where the newest sample ends, once that has been taken."""
        from_us, samples = self.ring.cursor_us, self.ring.take_new()
        if not samples:
            return []
        until_s = end_s()
        return self._covering(until_s, self._spans(samples, from_us, until_s))

    def _covering(self, until_s: float, spans: list[Span]) -> list[Span]:
        # Not moved on by a failure: after a passing error the ring still holds that stretch.
        if spans:
            self._has_measured, self._covered_until_s = True, until_s
        return spans

    def _spans(self, samples: list[Sample], from_us: int, until_s: float) -> list[Span]:
        stamps_us, pcts = zip(*samples, strict=True)
        gaps_s = [us / 1e6 for us in map(sub, stamps_us, (from_us, *stamps_us))]
        whole_s = (stamps_us[-1] - from_us) / 1e6
        earliest_s = (self._covered_until_s or 0.0) - MAX_PERIOD_S
        if max(gaps_s) <= MAX_PERIOD_S and max(pcts) <= 100 and whole_s <= until_s - earliest_s:
            # As nearly always. One span for them all saves most of a sampler's CPU time.
            mean_pct = sum(map(mul, gaps_s, pcts)) / whole_s
            return [Span(until_s, whole_s, mean_pct, None, (gaps_s, pcts))]
        spans = []
        for stamp_us, pct, gap_s in zip(stamps_us, pcts, gaps_s, strict=True):
            end_s = until_s - (stamps_us[-1] - stamp_us) / 1e6
            own_s = gap_s if gap_s <= MAX_PERIOD_S else self.ring.period_s
            if pct > 100:
                self._rejected_samples += 1
            elif (duration_s := min(own_s, end_s - earliest_s)) > 0:
                spans.append(Span(end_s, duration_s, pct))
        return spans

    def _poll(self, since_s: float, now_s: float) -> list[Span]:
        pct = self.poll.read()
        self.is_polling = pct is not None
        return self._covering(
            now_s, [] if pct is None else [poll_span(since_s, now_s, pct, POLLED)]
        )


class Utilizations:
    """The two are sampled at the same moments, so only one is watched for its next step."""

    def __init__(self, handle: Any) -> None:
        self.kernels = Utilization(
            SampleRing(handle, pynvml.NVML_GPU_UTILIZATION_SAMPLES),
            lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
        )
        self.memory = Utilization(
            SampleRing(handle, pynvml.NVML_MEMORY_UTILIZATION_SAMPLES),
            lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).memory,
        )

    def until_next_look_s(self, now_s: float) -> float:
        return self.kernels.ring.until_next_look_s()

    def read_step(self, now_s: float) -> Levels:
        spans = self.kernels.drain(lambda: now_s - self.kernels.ring.newest_age_s())
        if not spans:
            return {}
        end_s = spans[-1].end_s
        of_memory = self.memory.drain(lambda: end_s) if self.memory.is_stepping else []
        return {"util_pct": spans, "mem_activity_pct": of_memory}
