"""When something was the case, in memory that does not grow with the job."""

from bisect import bisect

from gpu_metrics.devices.gpu import Span
from gpu_metrics.model.phases import MAX_SPELLS, PhaseSpell, fewer_spells

# A driver's samples reach the sampler at most 10 s after their time.
_REMEMBERED_S = 30


class Spells:
    def __init__(self) -> None:
        self._spells: list[PhaseSpell] = []

    def add(self, from_s: float, to_s: float, amount: float) -> None:
        self._spells.append([from_s, to_s, amount])
        if len(self._spells) >= 2 * MAX_SPELLS:
            self._spells = fewer_spells(self._spells, MAX_SPELLS)

    def export(self, *unfinished: PhaseSpell) -> list[PhaseSpell]:
        spells = fewer_spells([*self._spells, *unfinished], MAX_SPELLS)
        return [
            [round(from_s, 3), round(to_s, 3), float(f"{amount:.15g}")]
            for from_s, to_s, amount in spells
        ]


class Presence:
    """Exact for the last seconds. Of the time before, it knows only the sum."""

    def __init__(self) -> None:
        self.since_s: float | None = None  # while it is on
        self.is_recent = True
        self._on_s: list[float] = []
        self._lengths_s: list[float] = []
        self._sums_before_s: list[float] = []
        self._ended_sum_s = 0.0

    def turn_on(self, now_s: float) -> None:
        self.since_s = now_s

    def turn_off(self, now_s: float) -> None:
        if self.since_s is None:
            return
        self._on_s.append(self.since_s)
        self._lengths_s.append(now_s - self.since_s)
        self._sums_before_s.append(self._ended_sum_s)
        self._ended_sum_s += now_s - self.since_s
        self.since_s = None

    def forget_old(self, now_s: float) -> None:
        old = slice(max(bisect(self._on_s, now_s - _REMEMBERED_S) - 1, 0))
        del self._on_s[old], self._lengths_s[old], self._sums_before_s[old]
        ended_s = self._on_s[-1] + self._lengths_s[-1] if self._on_s else now_s
        self.is_recent = self.since_s is not None or now_s - ended_s < _REMEMBERED_S

    def seconds_until(self, time_s: float) -> float:
        if self.since_s is not None and time_s >= self.since_s:
            return self._ended_sum_s + time_s - self.since_s
        if not self._on_s:
            return 0.0
        n = max(bisect(self._on_s, time_s) - 1, 0)
        return self._sums_before_s[n] + min(max(time_s - self._on_s[n], 0), self._lengths_s[n])

    def holds_at(self, time_s: float) -> bool:
        if self.since_s is not None and time_s >= self.since_s:
            return True
        n = bisect(self._on_s, time_s) - 1
        return n >= 0 and time_s <= self._on_s[n] + self._lengths_s[n]

    def part_of(self, span: Span) -> tuple[float, float]:
        """For how much of the span it was on, and the level's integral over that time."""
        time_s = span.end_s - span.duration_s
        before_s = self.seconds_until(time_s)
        inside_s = self.seconds_until(span.end_s) - before_s
        if span.samples is None or not 0 < inside_s < span.duration_s - 1e-6:
            return inside_s, span.value * inside_s
        integral = 0.0
        for duration_s, value in zip(*span.samples, strict=True):
            time_s += duration_s
            until_s = self.seconds_until(time_s)
            integral += value * (until_s - before_s)
            before_s = until_s
        return inside_s, integral
