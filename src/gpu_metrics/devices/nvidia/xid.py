"""Xid errors: the driver's reports of a fault on one GPU."""

import ctypes
from contextlib import suppress
from typing import Any

import pynvml

from gpu_metrics.devices.nvidia.driver import Probe, call

# A GPU that floods us must not hold up the other readings.
MAX_EVENTS_PER_READING = 100
# From driver 565, a GPU that falls off the bus or whose firmware dies is told of by this event.
_GPU_UNAVAILABLE = 0x4000
_MAX_XID = 999


class XidWatch:
    def __init__(self, handle: Any) -> None:
        self._handle = handle
        self._event_set: Any = None
        self._is_registered = False
        self._event = pynvml.c_nvmlEventData_t()
        self.is_unavailable = False
        self.probe = Probe(self._collect)

    def _collect(self) -> list[int]:
        if self._event_set is None:
            self._event_set = pynvml.nvmlEventSetCreate()
        if not self._is_registered:
            self._register()
            self._is_registered = True
        codes: list[int] = []
        wait = ("nvmlEventSetWait_v2", self._event_set, ctypes.byref(self._event), 0)
        try:
            for _ in range(MAX_EVENTS_PER_READING):
                if not call(*wait, unless=pynvml.NVML_ERROR_TIMEOUT):
                    break
                self.is_unavailable |= self._event.eventType == _GPU_UNAVAILABLE
                # One error sends an event for each of the program's channels.
                if 0 < self._event.eventData <= _MAX_XID and self._event.eventData not in codes:
                    codes.append(self._event.eventData)
        except pynvml.NVMLError:
            # The last event before a GPU is lost is the one that explains it.
            if not codes:
                raise
        return codes

    def _register(self) -> None:
        wanted = pynvml.nvmlEventTypeXidCriticalError
        supported = Probe(lambda: pynvml.nvmlDeviceGetSupportedEventTypes(self._handle)).read()
        wanted |= (supported or 0) & _GPU_UNAVAILABLE
        pynvml.nvmlDeviceRegisterEvents(self._handle, wanted, self._event_set)

    def close(self) -> None:
        if self._event_set is not None:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlEventSetFree(self._event_set)
