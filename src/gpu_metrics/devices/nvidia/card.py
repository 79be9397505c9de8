"""One NVIDIA GPU or MIG slice. Use it inside a driver session."""

from typing import Any

import pynvml

from gpu_metrics.devices.gpu import (
    MIB,
    NO_PROGRAM_MIB,
    Count,
    GpuProcess,
    Level,
    Peak,
    Quantity,
    Reading,
    Span,
    Stepper,
    mean_of,
)
from gpu_metrics.devices.nvidia import counters, driver, gauges, gpm
from gpu_metrics.devices.nvidia.driver import GARBAGE, UNSUPPORTED, Probe, as_driver_error
from gpu_metrics.devices.nvidia.energy import NvidiaEnergy
from gpu_metrics.devices.nvidia.engines import Engines
from gpu_metrics.devices.nvidia.health import UNAVAILABLE, Health
from gpu_metrics.devices.nvidia.opening import handle_of
from gpu_metrics.devices.nvidia.processes import Processes
from gpu_metrics.devices.nvidia.throttling import Draw, Throttling
from gpu_metrics.devices.nvidia.utilization import Utilizations
from gpu_metrics.devices.nvidia.xid import XidWatch
from gpu_metrics.devices.polling import poll_span

_LINK: tuple[Quantity, ...] = ("pcie_lanes", "pcie_gt_per_s")
_THROTTLES: tuple[Quantity, ...] = ("throttled", "throttled_power", "throttled_thermal")
_SPLIT_INSTANCE = "the driver reports it only for this MIG slice and its neighbours together"
_COUNTS: dict[Count, tuple[counters.Field, int]] = {
    "ecc_corrected": (counters.ECC_CORRECTED, 1),
    "ecc_uncorrected": (counters.ECC_UNCORRECTED, 1),
    "nvlink_tx_bytes": (counters.NVLINK_TX_KIB, 1024),
    "nvlink_rx_bytes": (counters.NVLINK_RX_KIB, 1024),
}
_FIRST_DRIVER_WITH_RECOVERY_ACTION = (570,)
_PLAINLY_BUSY_PCT = 50


class NvidiaGpu:
    def __init__(self, uuid: str) -> None:
        with as_driver_error():
            handle = card = handle_of(uuid)
            self._is_slice = uuid.startswith("MIG-")
            if self._is_slice:
                card = pynvml.nvmlDeviceGetDeviceHandleFromMigDeviceHandle(handle)
        self.name: str | None = Probe(lambda: pynvml.nvmlDeviceGetName(handle)).read()
        self.mig_fraction: float | None = None
        self.problems: dict[Quantity, str] = dict.fromkeys(_LINK, "read on AMD GPUs only")
        self.caveats: dict[Peak, str] = {}
        self.fault: str | None = None
        self.needs_polling = False
        numa_node = Probe(lambda: pynvml.nvmlDeviceGetNumaNodeId(card)).read()
        self.is_memory_the_hosts = numa_node is not None and numa_node >= 0
        self.may_show_false_load = not self._is_slice
        self._last_s: float | None = None
        self._health = Health()

        self._utilizations = Utilizations(handle)
        self._engines = Engines(handle)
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
        top_clock = Probe(lambda: pynvml.nvmlDeviceGetMaxClockInfo(card, pynvml.NVML_CLOCK_SM))
        self._top_clock_mhz: float | None = top_clock.read()
        if not self._top_clock_mhz:
            self.problems["sm_clock_max_mhz"] = top_clock.problem or GARBAGE
        self._clock_reasons = gauges.clock_reasons(card)
        self._energy = NvidiaEnergy(card)
        version = driver.version()
        self._throttling = Throttling(version)
        fields = [field for field, _ in _COUNTS.values()] + self._throttling.fields
        if version >= _FIRST_DRIVER_WITH_RECOVERY_ACTION:
            fields.append(counters.RECOVERY_ACTION)
        self._counters = counters.Counters(card, fields)
        self._xids = XidWatch(card)

    def read(self, now_s: float, *, is_full: bool) -> Reading:
        reading = Reading({}, {}, {}, self._read_xids())
        # The counters come first: they have no stamps, and are taken to be of `now_s`.
        self._read_gauges(reading, now_s)
        reading.levels["power_w"] = self._energy.read(now_s, reading.peaks.get("power_max_w"))
        self._explain("power_w", self._energy.counter.problem)
        increases = self._counters.read(now_s) if is_full else {}
        self._read_utilizations(reading, now_s, is_full)
        self._read_memory(reading, now_s)
        if is_full:
            reading = reading._replace(second_util=self._read_gpm(reading, now_s))
            self._read_counts(reading, increases)
            self._read_throttling(reading, increases, now_s)
            self._read_engines(reading, now_s)

        self._last_s = now_s
        self.needs_polling = self._utilizations.kernels.is_polling or self._energy.is_polling
        self._health.note_reading(now_s, self._failure_of_all(reading))
        self.fault = self._health.fault
        return reading

    @property
    def rejected_readings(self) -> int:
        probes: list[Probe[Any]] = [self._memory, self._energy.counter]
        probes += [*self._gauges.values(), *self._clocks.values(), *self._engines.probes.values()]
        return (
            sum(probe.rejected for probe in probes)
            + self._counters.rejected
            + (self._gpm.rejected if self._gpm else 0)
            + self._utilizations.kernels.rejected
            + self._utilizations.memory.rejected
        )

    def steppers(self) -> list[Stepper]:
        steppers: list[Stepper] = []
        if self._utilizations.kernels.is_stepping:
            steppers.append(self._utilizations)
        if self._energy.is_stepping:
            steppers.append(self._energy)
        return steppers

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

    def _explain(self, quantity: Quantity, problem: str | None) -> None:
        if not problem:
            return
        if self._is_slice and problem == UNSUPPORTED:
            problem = "the driver does not report it for a MIG slice"
        self._health.note_problem(problem)
        self.problems[quantity] = problem

    def _failure_of_all(self, reading: Reading) -> str | None:
        if reading.peaks or any(reading.levels.values()):
            return None
        probes = (self._memory, *self._gauges.values())
        problems = (probe.problem for probe in probes if not probe.is_given_up)
        return next((problem for problem in problems if problem != GARBAGE), None)

    def _since_last(self, now_s: float, value: float) -> list[Span]:
        return [] if self._last_s is None else [poll_span(self._last_s, now_s, value)]

    def _read_xids(self) -> list[int] | None:
        codes = self._xids.probe.read()
        self._explain("xid_errors", self._xids.probe.problem)
        if self._xids.is_unavailable:
            self._health.note_problem(UNAVAILABLE)
        return codes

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
        if self._top_clock_mhz and "sm_clock_mhz" in reading.levels:
            reading.peaks["sm_clock_max_mhz"] = self._top_clock_mhz

    def _read_utilizations(self, reading: Reading, now_s: float, is_full: bool) -> None:
        kernels, memory = self._utilizations.kernels, self._utilizations.memory
        reading.levels["util_pct"] = kernels.read(now_s, may_fetch=is_full)
        reading.levels["mem_activity_pct"] = memory.read(now_s, may_fetch=is_full)
        self._explain("util_pct", kernels.poll.problem)
        self._explain("mem_activity_pct", memory.poll.problem)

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

    def _read_gpm(self, reading: Reading, now_s: float) -> list[Span]:
        """Returns a whole card's utilization, which is only a witness: the ring's is finer."""
        levels = self._gpm.read(now_s) if self._gpm else {}
        for level in gpm.LEVELS_OF_A_SLICE if self._is_slice else gpm.LEVELS_OF_A_CARD:
            reading.levels[level] = levels.get(level) or []
            if level not in levels:
                problem = self._gpm.problem(level) if self._gpm else _SPLIT_INSTANCE
                if self._is_slice and problem == gpm.NEEDS_HOPPER:
                    problem = f"for a MIG slice {problem}"
                self._explain(level, problem)
        return [] if self._is_slice else levels.get("util_pct", [])

    def _read_counts(
        self, reading: Reading, increases: dict[counters.Field, counters.Increase]
    ) -> None:
        for count, (field, unit) in _COUNTS.items():
            if field in increases:
                reading.counts[count] = int(increases[field][0] * unit)
            else:
                self._explain(count, self._counters.problem(field))
        self._health.note_recovery_action(self._counters.latest(counters.RECOVERY_ACTION))

    def _read_throttling(
        self, reading: Reading, increases: dict[counters.Field, counters.Increase], now_s: float
    ) -> None:
        # A slice's utilization says nothing of its card's.
        util_pct = None if self._is_slice else mean_of(reading.levels["util_pct"])
        draw = Draw(reading.peaks.get("power_max_w"), reading.peaks.get("power_limit_w"), util_pct)
        mask = self._clock_reasons.read()
        reading.levels.update(self._throttling.read(now_s, increases, mask, draw))
        for level in _THROTTLES:
            self._explain(level, self._clock_reasons.problem)

    def _read_engines(self, reading: Reading, now_s: float) -> None:
        if self._is_slice:
            return  # GPM gives them.
        has_program = reading.peaks.get("mem_peak_mib", NO_PROGRAM_MIB) >= NO_PROGRAM_MIB
        is_quiet = (mean_of(reading.levels["util_pct"]) or 0) < _PLAINLY_BUSY_PCT
        reading.levels.update(self._engines.read(now_s, may_seem_idle=has_program and is_quiet))
        for level, probe in self._engines.probes.items():
            self._explain(level, probe.problem)
