"""Made-up GPUs for `gpu-metrics demo`. Never a fallback for real ones."""

import math
from collections.abc import Callable

from gpu_metrics.devices.gpu import (
    DriverError,
    GpuProcess,
    GpuReader,
    Peak,
    Quantity,
    Reading,
    Span,
    Stepper,
)
from gpu_metrics.devices.vendor import GpuOpener

SAMPLE_PERIOD_S = 0.1

# For each UUID: utilization in percent at a time in seconds, and MiB held.
PROFILES: dict[str, tuple[Callable[[float], float], float]] = {
    "SIM-training": (lambda t: 5 if t < 1 else 94 + 4 * math.sin(3 * t), 61_000),
    "SIM-bursty": (lambda t: 97 if t % 3 < 1.9 else 12, 58_500),
    "SIM-starved": (lambda t: 90 if t % 1 < 0.25 else 0, 9_200),
    "SIM-unused": (lambda t: 0, 0),
}


class SimulatedGpu:
    def __init__(self, uuid: str) -> None:
        self._util_pct_at, self._held_mib = PROFILES[uuid]
        self._last_s: float | None = None
        self.name: str | None = "Simulated GPU 80GB"
        self.mig_fraction: float | None = None
        self.rejected_readings = 0
        self.fault: str | None = None
        self.problems: dict[Quantity, str] = {}
        self.caveats: dict[Peak, str] = {}
        self.needs_polling = self.is_memory_the_hosts = self.may_show_false_load = False

    def read(self, now_s: float, *, is_full: bool) -> Reading:
        elapsed_s = 0.0 if self._last_s is None else now_s - self._last_s
        self._last_s = now_s
        count = math.ceil(elapsed_s / SAMPLE_PERIOD_S)
        ends_s = [now_s - elapsed_s * n / count for n in reversed(range(count))]
        util = [Span(end_s, elapsed_s / count, self._util_pct_at(end_s)) for end_s in ends_s]
        util_pct = self._util_pct_at(now_s)
        return Reading(
            levels={
                "util_pct": util,
                "power_w": [span._replace(value=_power_w(span.value)) for span in util],
                "mem_used_mib": [span._replace(value=self._held_mib) for span in util],
            },
            peaks={
                "mem_peak_mib": self._held_mib,
                "mem_total_mib": 81_920,
                "power_max_w": _power_w(util_pct),
                "temp_max_c": round(32 + 0.4 * util_pct),
            },
            counts={},
        )

    def steppers(self) -> list[Stepper]:
        return []

    def processes(self) -> list[GpuProcess] | None:
        return None

    def activity_by_pid(self) -> dict[int, float] | None:
        return None

    def close(self) -> None:
        pass


class SimulatedOpener(GpuOpener):
    def open_reader(self, uuid: str) -> GpuReader:
        if uuid not in PROFILES:
            raise DriverError("there is no such simulated GPU")
        return SimulatedGpu(uuid)


VENDOR = SimulatedOpener()


def _power_w(util_pct: float) -> float:
    return 65 + 3.3 * util_pct
