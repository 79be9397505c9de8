"""The interface between a kind of GPU and the sampler."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gpu_metrics.base.errors import Failure
from gpu_metrics.model.metrics import Count as Count
from gpu_metrics.model.metrics import Level as Level
from gpu_metrics.model.metrics import Peak as Peak
from gpu_metrics.model.metrics import Quantity as Quantity

MIB = 1 << 20
# No GPU reaches these, so a figure above them is garbage.
MAX_POWER_W = 10_000
MAX_TEMP_C = 150
MAX_CLOCK_MHZ = 50_000


class DriverError(Failure):
    """There is no usable driver, or it does not have the GPU."""


class Span(NamedTuple):
    """A level's mean over a stretch of time that ends at `end_s` on the sampler's clock."""

    end_s: float
    duration_s: float
    value: float
    estimated_by: str | None = None
    # The durations and values that it is the mean of, in order, where the driver gave several.
    samples: tuple[Sequence[float], Sequence[int]] | None = None

    def integral_to(self, offset_s: float) -> float:
        """Over its first so many seconds."""
        if self.samples is None or offset_s >= self.duration_s:
            return self.value * offset_s
        total = 0.0
        for duration_s, value in zip(*self.samples, strict=True):
            if offset_s <= duration_s:
                return total + value * offset_s
            total, offset_s = total + value * duration_s, offset_s - duration_s
        return total


class Reading(NamedTuple):
    """What happened since the reading before. What could not be read is absent."""

    levels: dict[Level, list[Span]]
    peaks: dict[Peak, float]
    counts: dict[Count, int]
    xids: Sequence[int] | None = None


class GpuProcess(NamedTuple):
    pid: int
    mem_mib: float | None
    is_mps_client: bool = False


class GpuReader(Protocol):
    name: str | None
    mig_fraction: float | None
    fault: str | None  # what ended all its readings
    problems: dict[Quantity, str]  # why a quantity was last absent
    caveats: dict[Peak, str]  # how a peak differs from its definition
    needs_polling: bool  # the driver is not integrating for us, so read about once a second

    @property
    def rejected_readings(self) -> int: ...

    def read(self, now_s: float) -> Reading:
        """Never raises. The first call sets the baseline and has no levels."""
        ...

    def steppers(self) -> dict[Level, Callable[[float], list[Span]]]:
        """For each level that the driver integrates in steps, a cheap read of any new step."""
        ...

    def processes(self) -> list[GpuProcess] | None:
        """Everybody's, now. It is the costly call. Never raises; None if it is not known."""
        ...

    def activity_by_pid(self) -> dict[int, float] | None:
        """Weights for who kept it busy since the call before. Never raises; None if not known."""
        ...

    def close(self) -> None: ...
