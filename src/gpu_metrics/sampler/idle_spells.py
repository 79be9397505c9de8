"""Keeps the times in which all of the job's GPUs on this node stood idle."""

from collections.abc import Sequence

from gpu_metrics.model.idle_spells import IdleSpells, thin_out
from gpu_metrics.sampler.idle import WINDOW_S


class IdleSpellTracker:
    def __init__(self) -> None:
        self._ended: list[list[float]] = []
        self._last: list[float] | None = None
        self._is_under_way = False
        self._unlisted_max_s = 0.0

    def add(self, now_s: float, tails_s: Sequence[float | None]) -> None:
        """For how long each GPU has been idle, or None where that is not known."""
        idle_s = min((tail_s or 0 for tail_s in tails_s), default=0)
        self._is_under_way = idle_s >= WINDOW_S
        if not self._is_under_way:
            return
        from_s = max(now_s - idle_s, 0)
        # A blip can look like work until the rest of its window has come.
        if self._last and from_s >= self._last[1]:
            self._ended.append(self._last)
            self._unlisted_max_s = max(self._unlisted_max_s, thin_out(self._ended))
            self._last = None
        self._last = [self._last[0] if self._last else round(from_s, 1), round(now_s, 1)]

    def export(self) -> IdleSpells:
        return IdleSpells(
            spells_s=[*self._ended, self._last] if self._last else [],
            unlisted_max_s=round(self._unlisted_max_s, 1),
            is_under_way=self._is_under_way,
        )
