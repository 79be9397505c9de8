"""A GPU that had failed before it could be opened."""

from gpu_metrics.devices.gpu import QUANTITIES, GpuProcess, Peak, Reading, Stepper


class FailedGpu:
    def __init__(self, fault: str) -> None:
        self.name: str | None = None
        self.mig_fraction: float | None = None
        self.fault: str | None = fault
        self.problems = dict.fromkeys(QUANTITIES, fault)
        self.caveats: dict[Peak, str] = {}
        self.needs_polling = self.is_memory_the_hosts = self.may_show_false_load = False
        self.rejected_readings = 0

    def read(self, now_s: float, *, is_full: bool) -> Reading:
        return Reading({}, {}, {})

    def steppers(self) -> list[Stepper]:
        return []

    def processes(self) -> list[GpuProcess] | None:
        return None

    def activity_by_pid(self) -> dict[int, float] | None:
        return None

    def close(self) -> None:
        pass
