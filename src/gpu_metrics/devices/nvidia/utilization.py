"""Utilization from the driver's sample ring, or by polling where the ring gives nothing."""

import ctypes
from collections.abc import Callable
from operator import mul, sub
from typing import Any

import pynvml

from gpu_metrics.devices.gpu import Span
from gpu_metrics.devices.nvidia.driver import Probe, call, layout_of
from gpu_metrics.devices.polling import POLLED, poll_span

# A sample covers 1/6 s to 1 s, by product. A longer gap is time that the ring did not record.
USUAL_PERIOD_S = 1 / 6
MAX_PERIOD_S = 1.5
# No ring is deeper, so a stamp further than this from its fellows is garbage.
MAX_RING_DEPTH_US = 150_000_000
_NOTHING_NEW = pynvml.NVML_ERROR_NOT_FOUND
_SAMPLE = layout_of(pynvml.c_nvmlSample_t, timeStamp="Q", sampleValue="I")


class Utilization:
    """One ring. Its stamps count from boot or from 1970, so only their differences are used."""

    def __init__(self, handle: Any, ring_kind: int, poll: Callable[[], int]) -> None:
        self._handle = handle
        self._ring_kind = ring_kind
        self._ring = Probe(self._fetch)
        self.poll = Probe(poll, plausible=lambda pct: pct <= 100)
        self.is_polling = False
        self._rejected_samples = 0
        self._buffer = (pynvml.c_nvmlSample_t * 0)()
        self._cursor_us = 0
        self._covered_until_s: float | None = None
        self._has_measured = False

    @property
    def rejected(self) -> int:
        return self._rejected_samples + self.poll.rejected

    @property
    def is_stepping(self) -> bool:
        return self._ring.problem is None and not self.is_polling

    def read_step(self, now_s: float) -> list[Span]:
        return self._covering(now_s, self._drain(self._covered_until_s or 0.0, now_s))

    def read(self, now_s: float) -> list[Span]:
        if self._covered_until_s is None:
            self._covered_until_s = now_s
            self._skip_backlog()
            return []
        if spans := self.read_step(now_s):
            self.is_polling = False
            return spans
        next_sample_is_due = now_s - self._covered_until_s < MAX_PERIOD_S
        if next_sample_is_due and self._has_measured and not self.is_polling:
            return []
        return self._covering(now_s, self._poll(self._covered_until_s, now_s))

    def _covering(self, now_s: float, spans: list[Span]) -> list[Span]:
        # Not moved on by a failure: after a passing error the ring still holds that stretch.
        if spans:
            self._has_measured, self._covered_until_s = True, now_s
        return spans

    def _fetch(self) -> list[tuple[int, int]]:
        # As pynvml does it, but with one buffer for good, and no object for each sample.
        count, kind = ctypes.c_uint(), ctypes.c_int()
        request = (self._handle, self._ring_kind, ctypes.c_ulonglong(self._cursor_us))
        answer = (ctypes.byref(kind), ctypes.byref(count))
        if not call("nvmlDeviceGetSamples", *request, *answer, None, unless=_NOTHING_NEW):
            return []
        if count.value > len(self._buffer):
            self._buffer = (pynvml.c_nvmlSample_t * count.value)()
        if not call("nvmlDeviceGetSamples", *request, *answer, self._buffer, unless=_NOTHING_NEW):
            return []
        return sorted(_SAMPLE.iter_unpack(memoryview(self._buffer)[: count.value]))

    def _new_samples(self) -> tuple[list[tuple[int, int]], int]:
        """Samples in time order, and how many had an impossible stamp."""
        fetched = self._ring.read() or []
        if fetched and self._cursor_us < fetched[0][0] >= fetched[-1][0] - MAX_RING_DEPTH_US:
            return fetched, 0
        stamped = [sample for sample in fetched if sample[0]]
        median_us = stamped[(len(stamped) - 1) // 2][0] if stamped else 0
        sane = [sample for sample in stamped if abs(sample[0] - median_us) <= MAX_RING_DEPTH_US]
        return [sample for sample in sane if sample[0] > self._cursor_us], len(fetched) - len(sane)

    def _skip_backlog(self) -> None:
        self._cursor_us = 0
        samples, _ = self._new_samples()
        if samples:
            self._cursor_us = samples[-1][0]

    def _drain(self, since_s: float, now_s: float) -> list[Span]:
        samples, bad_stamps = self._new_samples()
        self._rejected_samples += bad_stamps
        if not samples:
            return []
        stamps_us, pcts = zip(*samples, strict=True)
        gaps_s = [us / 1e6 for us in map(sub, stamps_us, (self._cursor_us, *stamps_us))]
        whole_s = (stamps_us[-1] - self._cursor_us) / 1e6
        self._cursor_us = stamps_us[-1]
        # Samples join up exactly with earlier samples, but must not overlap a poll.
        earliest_s = since_s if self.is_polling else since_s - MAX_PERIOD_S
        if max(gaps_s) <= MAX_PERIOD_S and max(pcts) <= 100 and whole_s <= now_s - earliest_s:
            # As nearly always. One span for them all saves most of a sampler's CPU time.
            mean_pct = sum(map(mul, gaps_s, pcts)) / whole_s
            return [Span(now_s, whole_s, mean_pct, None, (gaps_s, pcts))]
        spans = []
        for stamp_us, pct, gap_s in zip(stamps_us, pcts, gaps_s, strict=True):
            end_s = now_s - (stamps_us[-1] - stamp_us) / 1e6
            duration_s = min(gap_s if gap_s <= MAX_PERIOD_S else USUAL_PERIOD_S, end_s - earliest_s)
            if pct > 100:
                self._rejected_samples += 1
            elif duration_s > 0:
                spans.append(Span(end_s, duration_s, pct))
        return spans

    def _poll(self, since_s: float, now_s: float) -> list[Span]:
        pct = self.poll.read()
        self.is_polling = pct is not None
        if pct is None:
            return []
        # The cursor may be ahead of a clock that stepped back.
        self._skip_backlog()
        return [poll_span(since_s, now_s, pct, POLLED)]
