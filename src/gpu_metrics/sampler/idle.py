"""Idle time: stretches under 2% busy in each 5 s, that last 60 s or the whole run."""

from gpu_metrics.devices.gpu import Span
from gpu_metrics.model.unused import IDLE_BELOW_PCT, MIN_IDLE_STRETCH_S

WINDOW_S = 5.0
# Samples reach the sampler a little after their time. A longer silence is a gap.
MAX_EDGE_GAP_S = 15.0
_ROUNDING_S = 1e-6


class IdleTracker:
    def __init__(self) -> None:
        self._settled_s = 0.0
        self._stretch_s = 0.0
        self._was_ever_busy = False
        self._measured_s = 0.0
        self._window_s = 0.0
        self._window_pct_s = 0.0
        self._previous_window_pct_s: float | None = None
        self._last_end_s = 0.0
        self._saw_start = False
        self._first_stretch_s: float | None = None

    def add(self, span: Span) -> None:
        if not self._measured_s:
            self._saw_start = span.end_s - span.duration_s <= MAX_EDGE_GAP_S
        if self._measured_s and span.end_s - span.duration_s - self._last_end_s > WINDOW_S:
            # The GPU may have worked while it was not seen.
            self._close_window()
            self._end_stretch()
            self._previous_window_pct_s = None
        self._last_end_s = span.end_s
        self._measured_s += span.duration_s
        done_s = done_pct_s = 0.0
        while done_s < span.duration_s:
            until_s = min(done_s + WINDOW_S - self._window_s, span.duration_s)
            pct_s = span.integral_to(until_s)
            self._window_s += until_s - done_s
            self._window_pct_s += pct_s - done_pct_s
            done_s, done_pct_s = until_s, pct_s
            if self._window_s >= WINDOW_S - _ROUNDING_S:
                self._close_window()

    def idle_s(self) -> float:
        window_is_idle = self._window_is_idle()
        if window_is_idle and not self._was_ever_busy:
            return self._measured_s
        return self._settled_s + _if_long(self._stretch_s + window_is_idle * self._window_s)

    def start_s(self) -> float | None:
        """The stretch that the run began with, however short. None if the start was not seen."""
        if not self._saw_start:
            return None
        if self._first_stretch_s is not None:
            return self._first_stretch_s
        return self._stretch_s + self._window_is_idle() * self._window_s

    def tail_s(self, now_s: float) -> float | None:
        """The stretch that lasts until now, however short. None if the GPU is out of sight."""
        if now_s - self._last_end_s > MAX_EDGE_GAP_S:
            return None
        return self._stretch_s + self._window_s if self._window_is_idle() else 0.0

    def _window_is_idle(self) -> bool:
        if not self._window_s:
            return True
        window_s, window_pct_s = self._window_s, self._window_pct_s
        if self._previous_window_pct_s is not None:
            # An unfinished window borrows from the one before, so that a blip is still a 5 s mean.
            window_pct_s += self._previous_window_pct_s * (1 - window_s / WINDOW_S)
            window_s = WINDOW_S
        return window_pct_s / window_s < IDLE_BELOW_PCT

    def _close_window(self) -> None:
        if self._window_is_idle():
            self._stretch_s += self._window_s
        else:
            self._was_ever_busy = True
            self._end_stretch()
        self._previous_window_pct_s = self._window_pct_s
        self._window_s = self._window_pct_s = 0.0

    def _end_stretch(self) -> None:
        if self._first_stretch_s is None:
            self._first_stretch_s = self._stretch_s
        self._settled_s += _if_long(self._stretch_s)
        self._stretch_s = 0.0


def _if_long(stretch_s: float) -> float:
    return stretch_s if stretch_s >= MIN_IDLE_STRETCH_S - 100 * _ROUNDING_S else 0.0
