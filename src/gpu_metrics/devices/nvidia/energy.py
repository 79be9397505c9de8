"""Energy from the driver's counter, or from power where the counter fails."""

from typing import Any

import pynvml

from gpu_metrics.devices.gpu import MAX_POWER_W, Levels, Span
from gpu_metrics.devices.nvidia.driver import Probe
from gpu_metrics.devices.polling import FROM_POWER, poll_span

# The counter steps about this often; one that stands still for ten times as long is stuck.
STEP_S = 0.1
MAX_STEP_S = 1.0
_LOOK_EVERY_S = 0.01


class NvidiaEnergy:
    def __init__(self, handle: Any) -> None:
        self.counter: Probe[int] = Probe(lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle))
        self.is_polling = False
        self._last_mj: int | None = None
        self._last_s: float | None = None
        self._looked_s = 0.0

    @property
    def is_stepping(self) -> bool:
        return self.counter.problem is None

    def until_next_look_s(self, now_s: float) -> float:
        return self._looked_s + _LOOK_EVERY_S - now_s

    def read_step(self, now_s: float) -> Levels:
        # On average a step ended halfway between two looks, and no longer ago than its length.
        end_s = now_s - min(now_s - self._looked_s, STEP_S) / 2
        spans = self.read(end_s, power_w=None)
        self._looked_s = now_s
        # The step began before the last reading did.
        steps = [
            Span(end_s, max(span.duration_s, STEP_S), span.value * min(span.duration_s / STEP_S, 1))
            for span in spans
        ]
        return {"power_w": steps} if steps else {}

    def read(self, now_s: float, power_w: float | None) -> list[Span]:
        """The mean power since the reading before."""
        self._looked_s = now_s
        since_s, before_mj, now_mj = self._last_s, self._last_mj, self.counter.read()
        if now_mj is None and power_w is None:
            # If the GPU answers again, the counter will cover this stretch too.
            self.is_polling = False
            return []
        if since_s is not None and before_mj is not None and now_mj is not None:
            elapsed_s, energy_j = now_s - since_s, (now_mj - before_mj) / 1000
            if energy_j == 0 and elapsed_s < MAX_STEP_S and not self.is_polling:
                return []
            if 0 < energy_j <= MAX_POWER_W * (elapsed_s + MAX_STEP_S):
                self._last_s, self._last_mj, self.is_polling = now_s, now_mj, False
                return [Span(now_s, elapsed_s, energy_j / elapsed_s)]
            # It restarted with the driver, stuck, or leapt.
            self.counter.reject()
        self._last_s, self._last_mj = now_s, now_mj
        self.is_polling = power_w is not None and self.counter.problem is not None
        if since_s is None or power_w is None:
            return []
        return [poll_span(since_s, now_s, power_w, FROM_POWER)]
