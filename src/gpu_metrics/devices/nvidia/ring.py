"""One of the driver's sample rings.

From driver 570 each fetch seems to take a lock that every job on the node needs, so make few.
"""

import ctypes
import math
from itertools import pairwise
from typing import Any

import pynvml

from gpu_metrics.base import clock
from gpu_metrics.devices.nvidia.driver import Probe, call, layout_of

# A sample covers 1/6 s to 1 s, by product. A longer gap is time that the ring did not record.
USUAL_PERIOD_S = 0.2
MAX_PERIOD_S = 1.5
# The ring has 72 slots. With room for more, its size need not be asked.
_SLOTS = 256
# No ring is deeper, so a stamp further than this from its fellows is garbage.
_MAX_DEPTH_US = 150_000_000
_LOOKS_PER_PERIOD = 6
_LATE_S = 0.002
_NOTHING_NEW = pynvml.NVML_ERROR_NOT_FOUND
_SAMPLE = layout_of(pynvml.c_nvmlSample_t, timeStamp="Q", sampleValue="I")

Sample = tuple[int, int]  # its end in microseconds, and its percentage


class SampleRing:
    """Its stamps count from boot or from 1970, so their place on our clock has to be learnt."""

    def __init__(self, handle: Any, kind: int) -> None:
        self._handle, self._kind = handle, kind
        self._buffer = (pynvml.c_nvmlSample_t * _SLOTS)()
        self.probe = Probe(self._fetch)
        self.cursor_us = 0
        self.period_s = USUAL_PERIOD_S
        self.rejected = 0
        # Bounds on our monotonic clock less the stamps' clock.
        self._least_offset_s, self._most_offset_s = -math.inf, math.inf

    def take_new(self) -> list[Sample]:
        """In time order."""
        asked_s = clock.monotonic_s()
        samples, bad_stamps = self._sane(self.probe.read() or [])
        self.rejected += bad_stamps
        self._advance(samples, asked_s)
        return samples

    def skip_backlog(self) -> bool:
        """Whether there was any. It starts afresh, since the stamps' clock may have stepped."""
        before_us, self.cursor_us = self.cursor_us, 0
        self._least_offset_s, self._most_offset_s = -math.inf, math.inf
        asked_s = clock.monotonic_s()
        samples, _ = self._sane(self.probe.read() or [])
        gaps_us = sorted(later[0] - earlier[0] for earlier, later in pairwise(samples))
        if gaps_us and 0 < gaps_us[len(gaps_us) // 2] <= MAX_PERIOD_S * 1e6:
            self.period_s = gaps_us[len(gaps_us) // 2] / 1e6
        self._advance(samples, asked_s)
        return self.cursor_us not in (0, before_us)

    def newest_age_s(self) -> float:
        """How long ago the newest sample that was taken ended."""
        doubt_s = max(self._most_offset_s - self._least_offset_s, 0)
        return clock.monotonic_s() - (self.cursor_us / 1e6 + self._most_offset_s - doubt_s / 2)

    def until_next_look_s(self) -> float:
        """Until the next sample is due. While that is not known, each look narrows it down."""
        offset_s = self._least_offset_s + self.period_s / _LOOKS_PER_PERIOD
        if self._least_offset_s < self._most_offset_s:
            offset_s = min(offset_s, self._most_offset_s + _LATE_S)
        return self.cursor_us / 1e6 + self.period_s + offset_s - clock.monotonic_s()

    def _advance(self, samples: list[Sample], asked_s: float) -> None:
        """The newest sample had ended when the driver answered, and the next had not when asked."""
        if samples:
            self.cursor_us = samples[-1][0]
            answered_s = clock.monotonic_s()
            self._most_offset_s = min(self._most_offset_s, answered_s - self.cursor_us / 1e6)
        if self.cursor_us:
            next_s = self.cursor_us / 1e6 + self.period_s
            self._least_offset_s = max(self._least_offset_s, asked_s - next_s)

    def _fetch(self) -> list[Sample]:
        # As pynvml does it, but with one call, one buffer for good, and no object for each sample.
        count, kind = ctypes.c_uint(_SLOTS), ctypes.c_int()
        request = (self._handle, self._kind, ctypes.c_ulonglong(self.cursor_us))
        answer = (ctypes.byref(kind), ctypes.byref(count), self._buffer)
        if not call("nvmlDeviceGetSamples", *request, *answer, unless=_NOTHING_NEW):
            return []
        return sorted(_SAMPLE.iter_unpack(memoryview(self._buffer)[: count.value]))

    def _sane(self, fetched: list[Sample]) -> tuple[list[Sample], int]:
        """The new ones, and how many had an impossible stamp."""
        if fetched and self.cursor_us < fetched[0][0] >= fetched[-1][0] - _MAX_DEPTH_US:
            return fetched, 0
        stamped = [sample for sample in fetched if sample[0]]
        median_us = stamped[(len(stamped) - 1) // 2][0] if stamped else 0
        sane = [sample for sample in stamped if abs(sample[0] - median_us) <= _MAX_DEPTH_US]
        return [sample for sample in sane if sample[0] > self.cursor_us], len(fetched) - len(sane)
