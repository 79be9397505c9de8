"""The processes on one GPU or MIG slice, and which of them kept it busy."""

from collections import defaultdict
from typing import Any

import pynvml

from gpu_metrics.base import clock
from gpu_metrics.devices.gpu import MIB, GpuProcess
from gpu_metrics.devices.nvidia.driver import Probe

MAX_MEMORY_BYTES = 1 << 44
_MAX_PID = 1 << 22


class Processes:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self.compute = self._lister("Compute")
        self._graphics = self._lister("Graphics")
        self._mps_clients = self._lister("MPSCompute")
        self.activity = Probe(self._fetch_activity)
        self._cursor_us = 0

    def listed(self) -> list[GpuProcess] | None:
        by_pid: dict[int, GpuProcess] = {}
        for probe in (self.compute, self._graphics, self._mps_clients):
            entries = probe.read()
            # A list that this GPU does not have is empty. One that failed is not.
            if entries is None and (probe is self.compute or not probe.is_given_up):
                self.compute.problem = probe.problem
                return None
            for entry in entries or ():
                held = entry.usedGpuMemory
                mem_mib = None if held is None else held / MIB
                by_pid[entry.pid] = GpuProcess(entry.pid, mem_mib, probe is self._mps_clients)
        return list(by_pid.values())

    def _lister(self, kind: str) -> Probe[list[Any]]:
        call = f"nvmlDeviceGet{kind}RunningProcesses"
        return Probe(
            lambda: getattr(pynvml, f"{call}_v3")(self._handle),
            lambda: getattr(pynvml, f"{call}_v2")(self._handle),
            # One driver, 535.54.03, garbles every entry after the first.
            plausible=lambda entries: all(
                0 < entry.pid <= _MAX_PID and (entry.usedGpuMemory or 0) <= MAX_MEMORY_BYTES
                for entry in entries
            ),
        )

    def samples(self, since_us: int) -> list[Any]:
        """The sane ones. It raises NVML's errors, so call it through a Probe."""
        try:
            samples = pynvml.nvmlDeviceGetProcessUtilization(self._handle, since_us)
        except pynvml.NVMLError as error:
            # pynvml raises even on success, if its first call finds nothing.
            if error.value in (pynvml.NVML_ERROR_NOT_FOUND, pynvml.NVML_SUCCESS):
                return []
            raise
        # A stamp from the future would hide every later sample.
        latest_us = (clock.epoch_s() + 60) * 1e6
        return [
            sample
            for sample in samples
            if 0 < sample.pid <= _MAX_PID and sample.smUtil <= 100 and sample.timeStamp < latest_us
        ]

    def _fetch_activity(self) -> dict[int, float]:
        samples = self.samples(self._cursor_us)
        weights: dict[int, float] = defaultdict(float)
        for sample in samples:
            if sample.timeStamp > self._cursor_us and sample.smUtil:
                weights[sample.pid] += sample.smUtil
        self._cursor_us = max([self._cursor_us, *(sample.timeStamp for sample in samples)])
        return weights
