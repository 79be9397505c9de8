"""Energy from the firmware's counter, or from power where the counter fails."""

from gpu_metrics.devices.gpu import MAX_POWER_W, Span
from gpu_metrics.devices.polling import FROM_POWER, poll_span

TICKS_PER_J = 1 << 16
_WRAP = 1 << 64
# Even an idle GPU draws power, so a counter that stands still for longer is stuck.
_MAX_STEP_S = 0.25


class AmdEnergy:
    def __init__(self) -> None:
        self.is_polling = False
        self.rejected = 0
        self._last_s: float | None = None
        self._last_ticks: int | None = None

    def read(self, now_s: float, ticks: int | None, power_w: float | None) -> list[Span]:
        """The mean power since the reading before."""
        since_s, before = self._last_s, self._last_ticks
        if ticks is None and power_w is None:
            # If the GPU answers again, the counter will cover this stretch too.
            self.is_polling = False
            return []
        if since_s is not None and now_s <= since_s:
            return []
        has_failed = ticks is None
        if since_s is not None and before is not None and ticks is not None:
            elapsed_s, energy_j = now_s - since_s, (ticks - before) % _WRAP / TICKS_PER_J
            if energy_j == 0 and elapsed_s < _MAX_STEP_S and not self.is_polling:
                return []
            # One that was stuck may catch up at once, with energy that polls have counted.
            is_catching_up = self.is_polling
            has_failed = not 0 < energy_j <= MAX_POWER_W * (elapsed_s + _MAX_STEP_S)
            self.rejected += has_failed
            if not has_failed and not is_catching_up:
                self._last_s, self._last_ticks = now_s, ticks
                return [Span(now_s, elapsed_s, energy_j / elapsed_s)]
        self._last_s, self._last_ticks = now_s, ticks
        self.is_polling = has_failed and power_w is not None
        if since_s is None or power_w is None:
            return []
        return [poll_span(since_s, now_s, power_w, FROM_POWER)]
