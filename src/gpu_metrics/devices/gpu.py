"""The interface between a kind of GPU and the sampler."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

from gpu_metrics.errors import Failure

# Known over stretches of time. Throttling is a share of the time, from 0 to 1.
Level = Literal[
    "util_pct",
    "mem_activity_pct",
    "mem_used_mib",
    "power_w",
    "sm_clock_mhz",
    "mem_clock_mhz",
    "throttled",
    "throttled_power",
    "throttled_thermal",
]
# Known at an instant; the highest is kept.
Peak = Literal["mem_peak_mib", "mem_total_mib", "power_max_w", "power_limit_w", "temp_max_c"]
# Known as an increase since the reading before.
Count = Literal["ecc_corrected", "ecc_uncorrected", "nvlink_tx_bytes", "nvlink_rx_bytes"]
Quantity = Level | Peak | Count | Literal["xid_errors"]


class DriverError(Failure):
    """There is no usable driver, or it does not have the GPU."""


class Span(NamedTuple):
    """A level's mean over a stretch of time that ends at `end_s` on the sampler's clock."""

    end_s: float
    duration_s: float
    value: float
    estimated_by: str | None = None


class Reading(NamedTuple):
    """What happened since the reading before. What could not be read is absent."""

    levels: dict[Level, list[Span]]
    peaks: dict[Peak, float]
    counts: dict[Count, int]
    xids: Sequence[int] | None = None


class Gpu(Protocol):
    name: str | None
    mig_fraction: float | None
    rejected_readings: int
    fault: str | None  # what ended all its readings
    problems: dict[Quantity, str]  # why a quantity was last absent
    caveats: dict[Peak, str]  # how a peak differs from its definition
    needs_polling: bool  # the driver is not integrating for us, so read about once a second

    def read(self, now_s: float) -> Reading:
        """Never raises. The first call sets the baseline and has no levels."""
        ...

    def steppers(self) -> dict[Level, Callable[[float], list[Span]]]:
        """For each level that the driver integrates in steps, a cheap read of any new step."""
        ...

    def close(self) -> None: ...
