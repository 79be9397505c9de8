"""Finds when a GPU spins: a kernel runs, yet it moves no data and draws little power."""

from gpu_metrics.devices.gpu import Reading, Span, mean_of
from gpu_metrics.model.stalls import NO_LIMIT, GpuStalls, Spell, StallLimits
from gpu_metrics.sampler.idle import MAX_EDGE_GAP_S, WINDOW_S

MAX_LISTED = 32
_WORKING_ABOVE_PCT = 50
# A collective that waits occupies a quarter of the SMs at most.
_SMS_AT_WORK_PCT = 40


class StallTracker:
    def __init__(self, limits: StallLimits) -> None:
        def bounds(figure: str) -> list[float]:
            return limits.get(figure, [-NO_LIMIT, NO_LIMIT])

        self._util, self._activity = bounds("util_pct"), bounds("mem_activity_pct")
        self._of_working, self._lasts_s = bounds("power_pct"), bounds("lasts_s")
        self._of_limit = limits.get("power_limit_pct")
        self._working_j = self._working_s = 0.0
        self._power_w: float | None = None
        self._open: Spell | None = None
        self._open_pct_s = self._stalled_pct_s = self._unlisted_s = 0.0
        self._stalls: list[Spell] = []
        self._has_judged = False

    def add(self, reading: Reading, limit_w: float | None) -> Span | None:
        """The time that the reading covers, at 1 if the GPU spun and else 0. None if not known."""
        levels = reading.levels
        self._power_w = mean_of(levels.get("power_w", ())) or self._power_w
        spans = levels.get("util_pct")
        activity_pct = mean_of(levels.get("mem_activity_pct", ()))
        if not spans or activity_pct is None or self._power_w is None:
            return None
        self._has_judged = True
        util_pct, length_s = mean_of(spans) or 0, sum(span.duration_s for span in spans)
        is_spinning = (
            self._util[0] <= util_pct <= self._util[1]
            and self._activity[0] <= activity_pct <= self._activity[1]
            and self._is_low(self._power_w, limit_w)
            and (mean_of(levels.get("sm_active_pct", ())) or 0) < _SMS_AT_WORK_PCT
        )
        to_s = spans[-1].end_s
        # The GPU may have worked while it was not seen.
        if self._open and (not is_spinning or to_s - length_s - self._open.to_s > WINDOW_S):
            self._close(self._open)
        if is_spinning:
            self._open = Spell(self._open.from_s if self._open else max(to_s - length_s, 0), to_s)
            self._open_pct_s += util_pct * length_s
        elif util_pct > _WORKING_ABOVE_PCT:
            self._working_j += self._power_w * length_s
            self._working_s += length_s
        return Span(to_s, length_s, float(is_spinning))

    def export(self, now_s: float) -> GpuStalls | None:
        if not self._has_judged:
            return None
        last = [self._open] if self._open and self._is_long(self._open) else []
        stalls = self._stalls + last
        all_s = self._unlisted_s + sum(stall.length_s for stall in stalls)
        all_pct_s = self._stalled_pct_s + (self._open_pct_s if last else 0)
        return GpuStalls(
            least_s=round(max(self._lasts_s[0], 0), 3),
            spells_s=[[round(from_s, 3), round(to_s, 3)] for from_s, to_s in stalls],
            unlisted_s=round(self._unlisted_s, 3),
            is_under_way=any(now_s - stall.to_s <= MAX_EDGE_GAP_S for stall in last),
            util_pct=round(min(all_pct_s / all_s, 100), 3) if all_s else 0,
        )

    def _is_low(self, power_w: float, limit_w: float | None) -> bool:
        """Against its own work. A GPU that hangs from the start has only its limit to go by."""
        if self._working_j:
            least, most = self._of_working
            if least <= 100 * power_w * self._working_s / self._working_j <= most:
                return True
        if not (limit_w and self._of_limit):
            return False
        return self._of_limit[0] <= 100 * power_w / limit_w <= self._of_limit[1]

    def _is_long(self, spell: Spell) -> bool:
        return self._lasts_s[0] <= round(spell.length_s, 3) <= self._lasts_s[1]

    def _close(self, spell: Spell) -> None:
        if self._is_long(spell):
            self._stalls.append(spell)
            self._stalled_pct_s += self._open_pct_s
        if len(self._stalls) > MAX_LISTED:
            shortest = min(self._stalls, key=lambda stall: stall.length_s)
            self._stalls.remove(shortest)
            self._unlisted_s += shortest.length_s
        self._open, self._open_pct_s = None, 0.0
