"""Xid errors: the driver's reports of a fault on one GPU."""

import ctypes
from contextlib import suppress
from typing import Any

import pynvml

from gpu_metrics.devices.nvidia.driver import Probe, call

# A GPU that floods us must not hold up the other readings.
MAX_EVENTS_PER_READING = 100


class XidWatch:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._event_set: Any = None
        self._is_registered = False
        self._event = pynvml.c_nvmlEventData_t()
        self.probe = Probe(self._collect)

    def _collect(self) -> list[int]:
        if self._event_set is None:
            self._event_set = pynvml.nvmlEventSetCreate()
        if not self._is_registered:
            wanted = pynvml.nvmlEventTypeXidCriticalError
            pynvml.nvmlDeviceRegisterEvents(self._handle, wanted, self._event_set)
            self._is_registered = True
        codes: list[int] = []
        wait = ("nvmlEventSetWait_v2", self._event_set, ctypes.byref(self._event), 0)
        try:
            while len(codes) < MAX_EVENTS_PER_READING and call(
                *wait, unless=pynvml.NVML_ERROR_TIMEOUT
            ):
                codes.append(self._event.eventData)
        except pynvml.NVMLError:
            # The last event before a GPU is lost is the one that explains it.
            if not codes:
                raise
        return codes

    def close(self) -> None:
        if self._event_set is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._event_set)
