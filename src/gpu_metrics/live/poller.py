"""The GPUs that this process may open, read side by side: a hung one holds up no other."""

import threading

from gpu_metrics.base import clock
from gpu_metrics.base.errors import describe
from gpu_metrics.devices import slow_start
from gpu_metrics.devices.discovery import start_meters
from gpu_metrics.devices.meter import GpuNow, LiveMeter

# A driver without persistence mode takes seconds to open each GPU.
OPEN_TIMEOUT_S = 10
READ_TIMEOUT_S = 2
HUNG = "the driver does not answer"
# After a longer pause, rates are taken afresh over _BASELINE_S: a counter may have wrapped.
MAX_GAP_S = 25
_BASELINE_S = 0.2


class GpuPoller:
    def __init__(self, *, with_processes: bool = False) -> None:
        """DriverError without a driver."""
        meters = start_meters(slow_start.TIMEOUT_S)
        self._readers = [_Reader(meter, with_processes) for meter in meters]
        self._read_s: float | None = None

    def read(self) -> list[GpuNow]:
        """The cards by index. One thread at a time may call it."""
        if self._read_s is None or clock.monotonic_s() - self._read_s > MAX_GAP_S:
            self._read_all(OPEN_TIMEOUT_S if self._read_s is None else READ_TIMEOUT_S)
            clock.sleep(_BASELINE_S)
        return self._read_all(READ_TIMEOUT_S)

    def _read_all(self, timeout_s: float) -> list[GpuNow]:
        deadline_s = clock.monotonic_s() + timeout_s
        threads = [reader.start() for reader in self._readers]
        for thread in filter(None, threads):
            thread.join(max(deadline_s - clock.monotonic_s(), 0))
        self._read_s = clock.monotonic_s()
        return [reader.result() for reader in self._readers]


class _Reader:
    """A GPU that is stuck keeps its one thread, and is not waited for again."""

    def __init__(self, meter: LiveMeter, with_processes: bool) -> None:
        self._meter, self._with_processes = meter, with_processes
        self._thread: threading.Thread | None = None
        self._result: GpuNow | None = None

    def start(self) -> threading.Thread | None:
        if self._thread and self._thread.is_alive():
            return None
        self._result = None
        self._thread = threading.Thread(target=self._read, daemon=True)
        self._thread.start()
        return self._thread

    def result(self) -> GpuNow:
        return self._result or GpuNow(self._meter.identity, fault=HUNG)

    def _read(self) -> None:
        try:
            self._result = self._meter.read(
                clock.monotonic_s(), with_processes=self._with_processes
            )
        except Exception as error:
            self._result = GpuNow(self._meter.identity, fault=describe(error))


class FaultLog:
    """Says when a GPU's fault begins or ends, and not in between."""

    def __init__(self) -> None:
        self._faults: dict[int, str | None] = {}

    def news(self, gpus: list[GpuNow]) -> list[str]:
        lines = []
        for gpu in gpus:
            index = gpu.identity.card_index
            if gpu.fault != self._faults.get(index):
                lines.append(f"GPU {index}: {gpu.fault or 'it answers again'}")
            self._faults[index] = gpu.fault
        return lines
