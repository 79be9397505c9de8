"""One NVIDIA GPU or MIG slice. Use it inside a driver session."""

from collections.abc import Callable
from typing import Any

import pynvml

from gpu_metrics.devices.gpu import (
    MIB,
    Count,
    GpuProcess,
    Level,
    Peak,
    Quantity,
    Reading,
    Span,
)
from gpu_metrics.devices.nvidia import counters, gauges, gpm
from gpu_metrics.devices.nvidia.driver import LOST, UNSUPPORTED, Probe, as_driver_error
from gpu_metrics.devices.nvidia.energy import NvidiaEnergy
from gpu_metrics.devices.nvidia.processes import Processes
from gpu_metrics.devices.nvidia.utilization import Utilization
from gpu_metrics.devices.nvidia.xid import XidWatch
from gpu_metrics.devices.polling import POLLED, poll_span

_LINK: tuple[Quantity, ...] = ("pcie_lanes", "pcie_gt_per_s")
_GPM_LEVELS_OF_A_CARD = [level for level in gpm.LEVELS if level != "util_pct"]
_SPLIT_INSTANCE = "the driver reports it only for this MIG slice and its neighbours together"
_COUNTS: dict[Count, tuple[counters.Field, int]] = {
    "ecc_corrected": (counters.ECC_CORRECTED, 1),
    "ecc_uncorrected": (counters.ECC_UNCORRECTED, 1),
    "nvlink_tx_bytes": (counters.NVLINK_TX_KIB, 1024),
    "nvlink_rx_bytes": (counters.NVLINK_RX_KIB, 1024),
}
# The counters for each cause, and its bits in the momentary mask of clock event reasons.
_THROTTLES: dict[Level, tuple[tuple[counters.Field, ...], int]] = {
    "throttled": (counters.POWER_THROTTLES + counters.THERMAL_THROTTLES, 0xEC),
    "throttled_power": (counters.POWER_THROTTLES, 0x84),
    "throttled_thermal": (counters.THERMAL_THROTTLES, 0x60),
}


class NvidiaGpu:
    def __init__(self, uuid: str) -> None:
        with as_driver_error():
            handle = card = pynvml.nvmlDeviceGetHandleByUUID(uuid)
            self._is_slice = uuid.startswith("MIG-")
            if self._is_slice:
                card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        self.name: str | None = Probe(lambda: pynvml.nvmlDeviceGetName(handle)).read()
        self.mig_fraction: float | None = None
        self.problems: dict[Quantity, str] = dict.fromkeys(_LINK, "read on AMD GPUs only")
        self.caveats: dict[Peak, str] = {}
        self.fault: str | None = None
        self.needs_polling = False
        self._last_s: float | None = None

        self._utilizations: dict[Level, Utilization] = {
            "util_pct": Utilization(
                handle,
                pynvml.NVML_GPU_UTILIZATION_SAMPLES,
                lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).gpu,
            ),
            "mem_activity_pct": Utilization(
                handle,
                pynvml.NVML_MEMORY_UTILIZATION_SAMPLES,
                lambda: pynvml.nvmlDeviceGetUtilizationRates(handle).memory,
            ),
        }
        self._memory = gauges.memory(handle)
        self._processes = Processes(handle)
        self._gpm: gpm.Gpm | None = gpm.Gpm(card, handle if self._is_slice else None)
        if self._is_slice:
            self._size_up_slice(handle, card)
        # A slice has none of these of its own.
        self._gauges: dict[Peak, Probe[float]] = {
            "power_max_w": gauges.power_w(card),
            "power_limit_w": gauges.power_limit_w(card),
            "temp_max_c": gauges.temperature_c(card),
        }
        self._clocks: dict[Level, Probe[float]] = {
            "sm_clock_mhz": gauges.clock_mhz(card, pynvml.NVML_CLOCK_SM),
            "mem_clock_mhz": gauges.clock_mhz(card, pynvml.NVML_CLOCK_MEM),
        }
        self._clock_reasons = gauges.clock_reasons(card)
        self._energy = NvidiaEnergy(card)
        self._counters = counters.Counters(card)
        self._xids = XidWatch(card)

    def read(self, now_s: float) -> Reading:
        reading = Reading({}, {}, {}, self._xids.probe.read())
        self._explain("xid_errors", self._xids.probe.problem)
        # The counters come first: they have no stamps, and are taken to be of `now_s`.
        self._read_gauges(reading, now_s)
        reading.levels["power_w"] = self._energy.read(now_s, reading.peaks.get("power_max_w"))
        self._explain("power_w", self._energy.counter.problem)
        self._read_counters(reading, now_s)
        for level, utilization in self._utilizations.items():
            reading.levels[level] = utilization.read(now_s)
            self._explain(level, utilization.poll.problem)
        self._read_gpm(reading, now_s)
        self._read_memory(reading, now_s)

        self._last_s = now_s
        self.needs_polling = self._utilizations["util_pct"].is_polling or self._energy.is_polling
        return reading

    @property
    def rejected_readings(self) -> int:
        probes = (
            self._memory,
            self._energy.counter,
            *self._gauges.values(),
            *self._clocks.values(),
        )
        return (
            self._counters.rejected
            + (self._gpm.rejected if self._gpm else 0)
            + sum(probe.rejected for probe in probes)
            + sum(utilization.rejected for utilization in self._utilizations.values())
        )

    def steppers(self) -> dict[Level, Callable[[float], list[Span]]]:
        sources: dict[Level, Utilization | NvidiaEnergy] = {
            **self._utilizations,
            "power_w": self._energy,
        }
        return {level: source.read_step for level, source in sources.items() if source.is_stepping}

    def processes(self) -> list[GpuProcess] | None:
        listed = self._processes.listed()
        self._explain("processes", self._processes.compute.problem)
        return listed

    def activity_by_pid(self) -> dict[int, float] | None:
        weights = self._processes.activity.read()
        self._explain("process_activity", self._processes.activity.problem)
        return weights

    def close(self) -> None:
        self._xids.close()
        if self._gpm:
            self._gpm.close()

    def _size_up_slice(self, handle: Any, card: Any) -> None:
        sizes = Probe(lambda: pynvml.nvmlDeviceGetAttributes(handle)).read()
        slices_in_card = Probe(lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(card)).read()
        if sizes and slices_in_card:
            self.mig_fraction = min(sizes.computeInstanceSliceCount / slices_in_card, 1)
        # Memory and GPM belong to the GPU instance, which several compute instances may share.
        if sizes and sizes.computeInstanceSliceCount < sizes.gpuInstanceSliceCount:
            self._gpm = None
            self.caveats["mem_peak_mib"] = "includes the other slices of its GPU instance"

    def _read_gpm(self, reading: Reading, now_s: float) -> None:
        levels = self._gpm.read(now_s) if self._gpm else {}
        # A whole card's utilization comes from the sample ring, which is finer.
        for level in gpm.LEVELS if self._is_slice else _GPM_LEVELS_OF_A_CARD:
            reading.levels[level] = levels.get(level) or []
            if level not in levels:
                problem = self._gpm.problem(level) if self._gpm else _SPLIT_INSTANCE
                if self._is_slice and problem == gpm.NEEDS_HOPPER:
                    problem = f"for a MIG slice {problem}"
                self._explain(level, problem)

    def _explain(self, quantity: Quantity, problem: str | None) -> None:
        if not problem:
            return
        if self._is_slice and problem == UNSUPPORTED:
            problem = "the driver does not report it for a MIG slice"
        if problem == LOST:
            self.fault = problem
        self.problems[quantity] = problem

    def _since_last(self, now_s: float, value: float, method: str | None = None) -> list[Span]:
        return [] if self._last_s is None else [poll_span(self._last_s, now_s, value, method)]

    def _read_gauges(self, reading: Reading, now_s: float) -> None:
        for peak, gauge in self._gauges.items():
            if (value := gauge.read()) is not None:
                reading.peaks[peak] = value
            else:
                self._explain(peak, gauge.problem)
        for level, gauge in self._clocks.items():
            if (mhz := gauge.read()) is not None:
                reading.levels[level] = self._since_last(now_s, mhz)
            else:
                self._explain(level, gauge.problem)

    def _read_memory(self, reading: Reading, now_s: float) -> None:
        memory = self._memory.read()
        if memory is None:
            self._explain("mem_peak_mib", self._memory.problem)
            self._explain("mem_total_mib", self._memory.problem)
            return
        used_mib = reading.peaks["mem_peak_mib"] = memory.used / MIB
        reading.peaks["mem_total_mib"] = memory.total / MIB
        reading.levels["mem_used_mib"] = self._since_last(now_s, used_mib)
        if self._memory.fell_back:
            self.caveats["mem_peak_mib"] = "includes the driver's own reserve"

    def _read_counters(self, reading: Reading, now_s: float) -> None:
        increases = self._counters.read(now_s)
        for count, (field, unit) in _COUNTS.items():
            if field in increases:
                reading.counts[count] = int(increases[field][0] * unit)
            else:
                self._explain(count, self._counters.problem(field))

        has_counters = self._counters.has_worked(counters.POWER_CAP_NS)
        reasons = None if has_counters else self._clock_reasons.read()
        for level, (fields, mask) in _THROTTLES.items():
            if reasons is not None:
                reading.levels[level] = self._since_last(now_s, bool(reasons & mask), POLLED)
            elif known := [increases[field] for field in fields if field in increases]:
                # Causes overlap, so the longest is taken rather than their sum.
                throttled_ns, over_s = max(known)
                if over_s:
                    share = min(throttled_ns / counters.NS_PER_S / over_s, 1)
                    reading.levels[level] = [Span(now_s, over_s, share)]
            if fields[0] not in increases:
                self._explain(level, self._counters.problem(fields[0]))
