"""The interface between a kind of GPU and the sampler."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, get_args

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
# Any program holds more. Idle MIG slices have been seen with up to 59 MiB between them.
NO_PROGRAM_MIB = 64
# A driver's samples come this much later than its counters, at most.
MAX_LAG_S = 0.25
_WORKED_OUT = ("busy_pct", "sm_clock_busy_mhz", "spinning", "others_mem_peak_mib", "mem_last_mib")
# Those that a reader either reports or explains. The sampler works out the others.
QUANTITIES: tuple[Quantity, ...] = (
    *(each for each in (*get_args(Level), *get_args(Peak)) if each not in _WORKED_OUT),
    *get_args(Count),
    *("xid_errors", "processes", "process_activity"),
)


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


Levels = dict[Level, list[Span]]


def mean_of(spans: Sequence[Span]) -> float | None:
    total = all_s = 0.0
    for span in spans:
        total, all_s = total + span.value * span.duration_s, all_s + span.duration_s
    return total / all_s if all_s else None


class Reading(NamedTuple):
    """What happened since the reading before. What could not be read is absent."""

    levels: Levels
    peaks: dict[Peak, float]
    counts: dict[Count, int]
    xids: Sequence[int] | None = None
    second_util: Sequence[Span] = ()  # utilization again, from the source of the SMs' activity


class Stepper(Protocol):
    """Levels that the driver integrates in steps of its own."""

    def until_next_look_s(self, now_s: float) -> float:
        """Until it is worth looking whether the present step has ended."""
        ...

    def read_step(self, now_s: float) -> Levels:
        """Empty if it has not."""
        ...


class GpuProcess(NamedTuple):
    pid: int
    mem_mib: float | None
    is_mps_client: bool = False


class GpuReader(Protocol):
    name: str | None
    mig_fraction: float | None
    fault: str | None  # how the GPU has failed
    problems: dict[Quantity, str]  # why a quantity was last absent
    caveats: dict[Peak, str]  # how a peak differs from its definition
    needs_polling: bool  # the driver is not integrating for us, so read about once a second
    is_memory_the_hosts: bool  # the system uses it too, so what is in use is not all programs'
    may_show_false_load: bool  # full load with no program on it, as while its driver starts

    @property
    def rejected_readings(self) -> int: ...

    def read(self, now_s: float, *, is_full: bool) -> Reading:
        """Never raises. The first call is full, sets the baseline and has no levels.

        What the driver keeps for us may be left to the next full reading, at most 10 s later.
        """
        ...

    def steppers(self) -> list[Stepper]: ...

    def processes(self) -> list[GpuProcess] | None:
        """Everybody's, now. It is the costly call. Never raises; None if it is not known."""
        ...

    def activity_by_pid(self) -> dict[int, float] | None:
        """Weights for who kept it busy since the call before. Never raises; None if not known."""
        ...

    def close(self) -> None: ...
