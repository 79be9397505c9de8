"""Adds up one GPU's readings, in memory that does not grow with the job."""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import accumulate
from operator import mul

from gpu_metrics.devices.gpu import Count, Level, Peak, Reading, Span
from gpu_metrics.model.metrics import VIDEO_ENGINES
from gpu_metrics.sampler.idle import IdleTracker
from gpu_metrics.sampler.timeline import SERIES, TimelineBuilder

MAX_XID_CODES = 32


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
    def __init__(self) -> None:
        self.levels: dict[Level, Integral] = defaultdict(Integral)
        self.peaks: dict[Peak, float] = {}
        self.counts: Counter[Count] = Counter()
        self.xids: Counter[str] | None = None
        self.idle = IdleTracker()
        self.timeline = TimelineBuilder()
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
            samples = span.samples or ([span.duration_s], [round(span.value)])
            seconds_at_pct = self._seconds_at_pct
            for duration_s, pct in zip(*samples, strict=True):
                seconds_at_pct[pct] += duration_s
        for peak, value in reading.peaks.items():
            if value >= self.peaks.get(peak, value):
                self.peaks[peak] = value
        for count, increase in reading.counts.items():
            self.counts[count] += increase
        if reading.xids is not None:
            self.xids = Counter() if self.xids is None else self.xids
            for code in map(str, reading.xids):
                if code in self.xids or len(self.xids) < MAX_XID_CODES:
                    self.xids[code] += 1

    def correct(self, level: Level, factor: float, method: str) -> None:
        """All of it so far."""
        integral = self.levels[level]
        integral.total *= factor
        integral.estimated_s.clear()
        integral.estimated_s[method] = integral.covered_s
        self.timeline.scale(level, factor)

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
