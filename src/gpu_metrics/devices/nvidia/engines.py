"""The video engines, whose work is no kernel and so does not show in utilization."""

from functools import partial
from typing import Any

import pynvml

from gpu_metrics.devices.gpu import Level, Levels, Span
from gpu_metrics.devices.nvidia.driver import Probe
from gpu_metrics.devices.polling import POLLED

_CALLS: dict[Level, str] = {
    "encoder_pct": "nvmlDeviceGetEncoderUtilization",
    "decoder_pct": "nvmlDeviceGetDecoderUtilization",
    "jpeg_pct": "nvmlDeviceGetJpgUtilization",
    "optical_flow_pct": "nvmlDeviceGetOfaUtilization",
}
_SELDOM_S = 30.0


class Engines:
    """The driver keeps them in the sample ring, so these calls may take its lock too."""

    def __init__(self, handle: Any) -> None:
        self.probes = {
            level: Probe(partial(_percent, function, handle), plausible=lambda pct: pct <= 100)
            for level, function in _CALLS.items()
        }
        self._polled_s: float | None = None
        self._has_worked = False

    def read(self, now_s: float, *, may_seem_idle: bool) -> Levels:
        """They are polled seldom, unless they have worked or could save the GPU from idleness."""
        since_s = self._polled_s
        if since_s is None:
            self._polled_s = now_s
            return {}
        is_wanted = may_seem_idle or self._has_worked
        if now_s <= since_s or not (is_wanted or now_s - since_s >= min(now_s / 2, _SELDOM_S)):
            return {}
        self._polled_s = now_s
        levels: Levels = {}
        for level, probe in self.probes.items():
            if (pct := probe.read()) is not None:
                levels[level] = [Span(now_s, min(now_s - since_s, 2 * _SELDOM_S), pct, POLLED)]
                self._has_worked |= pct > 0
        return levels


def _percent(function: str, handle: Any) -> int:
    pct, _period_us = getattr(pynvml, function)(handle)
    return int(pct)
