"""Records the driver's answers, for the stand-in to replay.

Only numbers and the model's name are kept. No serial number or UUID is asked for, and pids are
replaced by numbers from 1.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import pynvml

from gpu_metrics.base import clock
from gpu_metrics.devices.nvidia import counters, driver
from gpu_metrics.devices.nvidia.driver import Probe, as_driver_error
from gpu_metrics.devices.nvidia.inventory import slice_handles
from gpu_metrics.devices.survey import DriverRecording, RecordedCall, RecordedDevice
from gpu_metrics.model import formats

EVERY_S = 1.0
# Errors, throttling under the ids of every driver, memory heat, NVLink, power, recovery action.
_FIELD_IDS = (3, 4, 74, 75, 251, 252, 253, 269, 270, 271, 82, 138, 139, 202, 204, 185, 186, 230)
_LINK_FIELD_IDS = (138, 139, 202, 204)
# Utilization of the kernels, the memory and the four video engines.
_RING_KINDS = (1, 2, 3, 4, 8, 9)
_GPM_IDS = (1, 2, 3, 5, 10, 20, 21, 60, 61, 30, 40, 50, 166)
_ASKED_ONCE = (
    *("GetMinorNumber", "GetPersistenceMode", "GetNumaNodeId", "GetSupportedEventTypes"),
    *("GetMaxMigDeviceCount", "GetGpuInstanceId", "GetComputeInstanceId"),
)
_ASKED_EACH_TIME = (
    *("GetTotalEnergyConsumption", "GetPowerUsage", "GetEnforcedPowerLimit"),
    *("GetCurrentClocksThrottleReasons", "GetEncoderUtilization", "GetDecoderUtilization"),
    *("GetJpgUtilization", "GetOfaUtilization"),
)

Question = Callable[[], Any]


def record(length_s: float) -> DriverRecording:
    # So that the start that is timed is a real one.
    driver.stop_keeping()
    asked_s = clock.monotonic_s()
    with driver.session(), as_driver_error():
        began_s = clock.monotonic_s()
        pids: dict[int, int] = {}
        recorders = []
        for index in range(pynvml.nvmlDeviceGetCount()):
            card = _DeviceRecorder(index, None, began_s, pids)
            recorders.append(card)
            if card.open(partial(pynvml.nvmlDeviceGetHandleByIndex, index)):
                for slot in slice_handles(card.handle):
                    recorders.append(_DeviceRecorder(index, slot, began_s, pids, card.handle))
                    opener = partial(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card.handle, slot)
                    recorders[-1].open(opener)
        until_s = clock.monotonic_s() + length_s
        while True:
            for recorder in recorders:
                recorder.ask_all()
            if clock.monotonic_s() >= until_s:
                break
            clock.sleep(EVERY_S)
        return DriverRecording(
            schema=formats.DRIVER_RECORDING.version,
            vendor="NVIDIA",
            driver_version=Probe(pynvml.nvmlSystemGetDriverVersion).read(),
            start_s=round(began_s - asked_s, 6),
            devices=[recorder.device for recorder in recorders],
        )


class _DeviceRecorder:
    def __init__(
        self, index: int, slot: int | None, began_s: float, pids: dict[int, int], card: Any = None
    ) -> None:
        self.device = RecordedDevice(card=index, slice=slot, name=None, calls=[])
        self.handle: Any = None
        self._card, self._began_s, self._pids = card, began_s, pids
        self._cursors_us = dict.fromkeys(_RING_KINDS, 0)
        self._activity_cursor_us = 0
        self._gpm_samples: list[Any] = []
        self._event_set: Any = None

    def open(self, opener: Question) -> bool:
        self._ask("GetHandle", lambda: setattr(self, "handle", opener()))
        if self.handle is None:
            return False
        self.device["name"] = Probe(lambda: pynvml.nvmlDeviceGetName(self.handle)).read()
        for name in _ASKED_ONCE:
            self._ask(name, self._plain(name))
        self._ask("GetMaxClockInfo", self._plain("GetMaxClockInfo", pynvml.NVML_CLOCK_SM))
        sizes = ("gpuInstanceSliceCount", "computeInstanceSliceCount")
        self._ask("GetAttributes", self._structure("GetAttributes", sizes))
        self._ask("RegisterEvents", self._register_events)
        return True

    def ask_all(self) -> None:
        if self.handle is None:
            return
        for name in _ASKED_EACH_TIME:
            self._ask(name, self._plain(name))
        self._ask("GetUtilizationRates", self._structure("GetUtilizationRates", ("gpu", "memory")))
        self._ask("GetMemoryInfo", self._structure("GetMemoryInfo", ("total", "used")))
        parts = ("total", "used", "reserved")
        self._ask("GetMemoryInfo_v2", self._structure("GetMemoryInfo", parts, pynvml.nvmlMemory_v2))
        self._ask("GetTemperature", self._plain("GetTemperature", pynvml.NVML_TEMPERATURE_GPU))
        for domain in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM):
            self._ask(f"GetClockInfo:{domain}", self._plain("GetClockInfo", domain))
        for field_id in _FIELD_IDS:
            self._ask(f"GetFieldValues:{field_id}", partial(self._field, field_id))
        for kind in _RING_KINDS:
            self._ask(f"GetSamples:{kind}", partial(self._samples, kind))
        for kind_name in ("Compute", "Graphics", "MPSCompute"):
            name = f"Get{kind_name}RunningProcesses"
            self._ask(name, partial(self._processes, name))
        self._ask("GetProcessUtilization", self._activity)
        self._ask("GpmSampleGet", self._take_gpm_sample)
        if len(self._gpm_samples) == 2:
            self._ask("GpmMetricsGet", self._gpm_metrics)
        if self._event_set:
            self._ask("EventSetWait", self._event)

    def _ask(self, call: str, question: Question) -> None:
        at_s, began_s = clock.monotonic_s() - self._began_s, time.perf_counter()
        status, answer = 0, None
        try:
            answer = question()
        except pynvml.NVMLError as error:
            status = error.value
        took_us = round((time.perf_counter() - began_s) * 1e6, 1)
        numbers = [] if answer is None else answer if isinstance(answer, list) else [answer]
        self.device["calls"].append(
            RecordedCall(
                call=call, at_s=round(at_s, 4), took_us=took_us, status=status, answer=numbers
            )
        )

    def _plain(self, name: str, *arguments: int) -> Question:
        return partial(getattr(pynvml, f"nvmlDevice{name}"), self.handle, *arguments)

    def _structure(self, name: str, fields: Iterable[str], *arguments: int) -> Question:
        def numbers() -> list[float]:
            answer = self._plain(name, *arguments)()
            return [getattr(answer, field) for field in fields]

        return numbers

    def _field(self, field_id: int) -> float:
        scope = counters.ALL_LINKS if field_id in _LINK_FIELD_IDS else 0
        (answer,) = pynvml.nvmlDeviceGetFieldValues(self.handle, [(field_id, scope)])
        if answer.nvmlReturn:
            raise pynvml.NVMLError(answer.nvmlReturn)
        return counters.value_of(answer)

    def _samples(self, kind: int) -> list[int]:
        """A stamp and a value for each."""
        _, samples = pynvml.nvmlDeviceGetSamples(self.handle, kind, self._cursors_us[kind])
        if stamps_us := sorted(sample.timeStamp for sample in samples):
            # Not the highest, which may be garbage. A sample that comes twice does no harm.
            self._cursors_us[kind] = stamps_us[(len(stamps_us) - 1) // 2]
        return [n for sample in samples for n in (sample.timeStamp, sample.sampleValue.uiVal)]

    def _processes(self, name: str) -> list[int]:
        """A number and the bytes held for each, or -1 where the driver does not say."""
        numbers = []
        for process in self._plain(name)():
            held = process.usedGpuMemory
            numbers += [self._number_of(process.pid), -1 if held is None else held]
        return numbers

    def _activity(self) -> list[int]:
        """A number and a utilization for each process."""
        samples = pynvml.nvmlDeviceGetProcessUtilization(self.handle, self._activity_cursor_us)
        self._activity_cursor_us = max((sample.timeStamp for sample in samples), default=0)
        return [n for sample in samples for n in (self._number_of(sample.pid), sample.smUtil)]

    def _number_of(self, pid: int) -> int:
        """0 stays, since it shows a garbled list."""
        return pid and self._pids.setdefault(pid, len(self._pids) + 1)

    def _take_gpm_sample(self) -> None:
        card = self._card or self.handle
        if not pynvml.nvmlGpmQueryDeviceSupport(card).isSupportedDevice:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        is_full = len(self._gpm_samples) == 2
        sample = self._gpm_samples.pop(0) if is_full else pynvml.nvmlGpmSampleAlloc()
        if self._card:
            instance_id = pynvml.nvmlDeviceGetGpuInstanceId(self.handle)
            pynvml.nvmlGpmMigSampleGet(card, instance_id, sample)
        else:
            pynvml.nvmlGpmSampleGet(card, sample)
        self._gpm_samples.append(sample)

    def _gpm_metrics(self) -> list[float]:
        """An id and a mean for each that the driver gave a number for."""
        request = pynvml.c_nvmlGpmMetricsGet_t(pynvml.NVML_GPM_METRICS_GET_VERSION, len(_GPM_IDS))
        request.sample1, request.sample2 = self._gpm_samples
        for metric, metric_id in zip(request.metrics, _GPM_IDS, strict=False):
            metric.metricId = metric_id
        pynvml.nvmlGpmMetricsGet(request)
        given = [m for m in request.metrics[: len(_GPM_IDS)] if not m.nvmlReturn and m.value >= 0]
        return [number for metric in given for number in (metric.metricId, metric.value)]

    def _register_events(self) -> None:
        event_set = pynvml.nvmlEventSetCreate()
        wanted = pynvml.nvmlEventTypeXidCriticalError
        pynvml.nvmlDeviceRegisterEvents(self.handle, wanted, event_set)
        self._event_set = event_set

    def _event(self) -> list[int]:
        with suppress(pynvml.NVMLError_Timeout):
            event = pynvml.nvmlEventSetWait_v2(self._event_set, 0)
            return [event.eventType, event.eventData]
        return []
