"""Adds up one GPU's readings, in memory that does not grow with the job."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate
from operator import mul

from gpu_metrics.devices.gpu import NO_PROGRAM_MIB, Count, Level, Peak, Reading, Span, mean_of
from gpu_metrics.model.metrics import VIDEO_ENGINES
from gpu_metrics.model.stalls import BUILT_IN_LIMITS, StallLimits
from gpu_metrics.sampler.idle import IdleTracker
from gpu_metrics.sampler.phase_sums import PhaseSums
from gpu_metrics.sampler.stalls import StallTracker
from gpu_metrics.sampler.timeline import SERIES, TimelineBuilder

MAX_XID_CODES = 32
# A GPU that works less may have lowered its clock to save power.
_AT_WORK_PCT = 50
_LAST_MEMORY_S = 30.0


class Integral:
    def __init__(self) -> None:
        self.total = 0.0
        self.covered_s = 0.0
        self.estimated_s: dict[str, float] = defaultdict(float)

    def add(self, span: Span) -> None:
        _, duration_s, value, method, _ = span
        self.total += value * duration_s
        self.covered_s += duration_s
        if method:
            self.estimated_s[method] += duration_s


class GpuTotals:
    def __init__(self, stall_limits: StallLimits | None = None) -> None:
        self.levels: dict[Level, Integral] = defaultdict(Integral)
        self.peaks: dict[Peak, float] = {}
        self.counts: Counter[Count] = Counter()
        self.xids: Counter[str] | None = None
        self.idle = IdleTracker()
        self.stalls = StallTracker(BUILT_IN_LIMITS if stall_limits is None else stall_limits)
        self.timeline = TimelineBuilder()
        self.by_phase: PhaseSums | None = None  # from the program's first phase on
        self._memory_period, self._memory_peaks_mib = 0.0, (0.0, 0.0)
        self._seconds_at_pct = [0.0] * 101
        self._video: Span | None = None  # the busiest engine's last reading

    def add(self, reading: Reading) -> None:
        for level, spans in reading.levels.items():
            for span in spans:
                self.levels[level].add(span)
                if level in SERIES:
                    self.timeline.add(level, span)
        self._video = busiest_engine(reading) or self._video
        for span in reading.levels.get("util_pct", ()):
            busy = _with_video(span, self._video)
            self.levels["busy_pct"].add(busy)
            self.idle.add(busy)
            if self.by_phase:
                self.by_phase.add_busy(busy)
            samples = span.samples or ([span.duration_s], [round(span.value)])
            seconds_at_pct = self._seconds_at_pct
            for duration_s, pct in zip(*samples, strict=True):
                seconds_at_pct[pct] += duration_s
        for peak, value in reading.peaks.items():
            if value >= self.peaks.get(peak, value):
                self.peaks[peak] = value
        self._add_derived(reading)
        if self.by_phase:
            self.by_phase.add(reading.levels)
        for count, increase in reading.counts.items():
            self.counts[count] += increase
        if reading.xids is not None:
            self.xids = Counter() if self.xids is None else self.xids
            for code in map(str, reading.xids):
                if code in self.xids or len(self.xids) < MAX_XID_CODES:
                    self.xids[code] += 1

    def _add_derived(self, reading: Reading) -> None:
        levels = reading.levels
        if spinning := self.stalls.add(reading, self.peaks.get("power_limit_w")):
            self.levels["spinning"].add(spinning)
        clocks = levels.get("sm_clock_mhz")
        if clocks and (mean_of(levels.get("util_pct", ())) or 0) >= _AT_WORK_PCT:
            self.levels["sm_clock_busy_mhz"].add(clocks[-1])
        held_mib = reading.peaks.get("mem_peak_mib", 0)
        if held_mib >= NO_PROGRAM_MIB and (spans := levels.get("mem_used_mib")):
            self._note_last_memory(spans[-1].end_s // _LAST_MEMORY_S, held_mib)

    def _note_last_memory(self, period: float, held_mib: float) -> None:
        """The peak of the last two periods in which a program held any."""
        earlier_mib, latest_mib = self._memory_peaks_mib
        if period != self._memory_period:
            earlier_mib, latest_mib = latest_mib if period == self._memory_period + 1 else 0, 0
        self._memory_period = period
        self._memory_peaks_mib = earlier_mib, max(latest_mib, held_mib)
        self.peaks["mem_last_mib"] = max(self._memory_peaks_mib)

    def correct(self, level: Level, factor: float, method: str) -> None:
        """All of it so far."""
        integral = self.levels[level]
        integral.total *= factor
        integral.estimated_s.clear()
        integral.estimated_s[method] = integral.covered_s
        self.timeline.scale(level, factor)
        if self.by_phase:
            self.by_phase.correct(level, factor)

    def util_percentile(self, percent: int) -> int:
        """The utilization that was not exceeded for that share of the measured time."""
        up_to_s = list(accumulate(self._seconds_at_pct))
        return bisect_left(up_to_s, up_to_s[-1] * percent / 100)


def busiest_engine(reading: Reading) -> Span | None:
    """None if the video engines were not read."""
    latest = [spans[-1] for level in VIDEO_ENGINES if (spans := reading.levels.get(level))]
    return max(latest, key=lambda span: span.value, default=None)


def _with_video(util: Span, video: Span | None) -> Span:
    """Kernels and engines may work at the same time, so the busier counts."""
    if video is None or not video.value:
        return util
    durations_s, pcts = util.samples or ([util.duration_s], [round(util.value)])
    busy_pcts = [max(pct, round(video.value)) for pct in pcts]
    mean_pct = sum(map(mul, durations_s, busy_pcts)) / util.duration_s
    method = util.estimated_by or video.estimated_by
    return Span(util.end_s, util.duration_s, mean_pct, method, (durations_s, busy_pcts))
