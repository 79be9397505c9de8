"""An NVIDIA card and its MIG slices at this moment. Use it once the driver is started."""

from collections.abc import Callable
from typing import Any, TypeVar

import pynvml

from gpu_metrics.base import clock
from gpu_metrics.devices.gpu import MAX_POWER_W, MAX_TEMP_C, MIB, DriverError, Level
from gpu_metrics.devices.meter import (
    MIN_RATE_GAP_S,
    GpuIdentity,
    GpuNow,
    LiveFigures,
    ProcessNow,
    Rate,
    both,
    scaled,
)
from gpu_metrics.devices.nvidia import counters, gauges
from gpu_metrics.devices.nvidia.driver import LOST, Probe, as_driver_error
from gpu_metrics.devices.nvidia.gpm import Gpm
from gpu_metrics.devices.nvidia.inventory import slice_handles
from gpu_metrics.devices.nvidia.processes import Processes
from gpu_metrics.devices.nvidia.xid import XidWatch

T = TypeVar("T")

# Figure, and nvml.h's field and scope.
_FIELDS = {
    "ecc_corrected": (counters.ECC_CORRECTED.id, 0),
    "ecc_uncorrected": (counters.ECC_UNCORRECTED.id, 0),
    "link_tx_kib": (counters.NVLINK_TX_KIB.id, counters.ALL_LINKS),
    "link_rx_kib": (counters.NVLINK_RX_KIB.id, counters.ALL_LINKS),
    "pages_retired_single_bit": (29, 0),
    "pages_retired_double_bit": (30, 0),
    "mem_temp_c": (82, 0),
}
_GT_PER_S_OF_GENERATION = {1: 2.5, 2: 5.0, 3: 8.0, 4: 16.0, 5: 32.0, 6: 64.0}
# Some GPUs sample their processes only once a second.
_PROCESS_WINDOW_S = 2


class NvidiaMeter:
    def __init__(self, index: int) -> None:
        self.identity = GpuIdentity(index, "NVIDIA")
        self._nvml_index = index
        self._card: _Card | None = None
        self._slices: dict[str, _Device] = {}

    def read(self, now_s: float, *, with_processes: bool) -> GpuNow:
        try:
            with as_driver_error():
                card = self._card = self._card or self._open()
                figures = card.figures(now_s)
                self._follow_slices(card.handle)
        except DriverError as error:
            return GpuNow(self.identity, fault=str(error))
        slices = tuple(
            GpuNow(
                piece.identity,
                # Unlike power, these do not add up to too much if each slice repeats them.
                piece.figures(now_s)._replace(
                    temp_c=figures.temp_c, sm_clock_mhz=figures.sm_clock_mhz
                ),
                piece.processes() if with_processes else None,
            )
            for piece in self._slices.values()
        )
        processes = None
        if with_processes and not slices:
            processes = card.processes()
        elif with_processes and all(piece.processes is not None for piece in slices):
            processes = tuple(process for piece in slices for process in piece.processes or ())
        return GpuNow(self.identity, figures, processes, slices)

    def _open(self) -> "_Card":
        handle = pynvml.nvmlDeviceGetHandleByIndex(self._nvml_index)
        uuid = pynvml.nvmlDeviceGetUUID(handle)
        minor = _once(lambda: pynvml.nvmlDeviceGetMinorNumber(handle))
        file = None if minor is None else f"nvidia{minor}"
        self.identity = self.identity._replace(
            uuid=uuid,
            name=_once(lambda: pynvml.nvmlDeviceGetName(handle)),
            bus_id=pynvml.nvmlDeviceGetPciInfo(handle).busId,
            device_file=file,
            serial=_once(lambda: pynvml.nvmlDeviceGetSerial(handle)),
            vbios_version=_once(lambda: pynvml.nvmlDeviceGetVbiosVersion(handle)),
            driver_version=_once(pynvml.nvmlSystemGetDriverVersion),
            plugin_ids=tuple(filter(None, (uuid.lower(), file))),
        )
        return _Card(self.identity, handle)

    def _follow_slices(self, card: Any) -> None:
        """They come and go while the card stays."""
        known, self._slices = self._slices, {}
        for slice_index, handle in slice_handles(card).items():
            uuid = pynvml.nvmlDeviceGetUUID(handle)
            if uuid not in known:
                identity = self._identify_slice(slice_index, uuid, handle)
                known[uuid] = _Device(identity, handle, _slice_gpm(card, handle))
            self._slices[uuid] = known.pop(uuid)
        for gone in known.values():
            gone.close()

    def _identify_slice(self, slice_index: int, uuid: str, handle: Any) -> GpuIdentity:
        name = _once(lambda: pynvml.nvmlDeviceGetName(handle))
        instance_id = _once(lambda: pynvml.nvmlDeviceGetGpuInstanceId(handle))
        return self.identity._replace(
            uuid=uuid,
            name=name,
            slice_index=slice_index,
            instance_id=instance_id,
            mig_profile=(name or "").partition(" MIG ")[2] or None,
            plugin_ids=(uuid.lower(), f"{self.identity.device_file}/gi{instance_id}"),
        )


class _Device:
    """What a card and a slice both have."""

    def __init__(self, identity: GpuIdentity, handle: Any, gpm: Gpm | None) -> None:
        self.identity, self.handle = identity, handle
        self._memory = gauges.memory(handle)
        self._gpm = gpm
        self._gpm_s: float | None = None
        self._means: dict[Level, float] = {}
        self._processes = Processes(handle)
        self._samples = Probe(
            lambda: self._processes.samples(int((clock.epoch_s() - _PROCESS_WINDOW_S) * 1e6))
        )

    def figures(self, now_s: float) -> LiveFigures:
        if self._gpm and (self._gpm_s is None or now_s - self._gpm_s >= MIN_RATE_GAP_S):
            self._means = {level: span.value for level, (span,) in self._gpm.read(now_s).items()}
            self._gpm_s = now_s
        memory, mean = self._memory.read(), self._means.get
        return LiveFigures(
            util_pct=mean("util_pct"),
            engine_active_pct=mean("util_pct"),
            sm_active_pct=mean("sm_active_pct"),
            sm_occupancy_pct=mean("sm_occupancy_pct"),
            tensor_active_pct=mean("tensor_active_pct"),
            dram_active_pct=mean("dram_active_pct"),
            mem_used_bytes=getattr(memory, "used", None),
            mem_reserved_bytes=getattr(memory, "reserved", None),
            mem_total_bytes=getattr(memory, "total", None),
        )

    def processes(self) -> tuple[ProcessNow, ...] | None:
        listed = self._processes.listed()
        if listed is None:
            return None
        samples = self._samples.read() if listed else None
        newest = {sample.pid: sample for sample in sorted(samples or (), key=lambda s: s.timeStamp)}
        processes = []
        for pid, mem_mib, is_mps_client in listed:
            # An idle process has no sample. An MPS client's work is credited to its server.
            is_known = samples is not None and not is_mps_client
            shares = [
                getattr(newest.get(pid), name, 0) if is_known else None
                for name in ("smUtil", "memUtil", "encUtil", "decUtil")
            ]
            processes.append(ProcessNow(pid, scaled(mem_mib, MIB), is_mps_client, *shares))
        return tuple(processes)

    def close(self) -> None:
        if self._gpm:
            self._gpm.close()


class _Card(_Device):
    def __init__(self, identity: GpuIdentity, handle: Any) -> None:
        super().__init__(identity, handle, Gpm(handle))
        self._gauges = _gauges(handle)
        self._rates = Probe(
            lambda: pynvml.nvmlDeviceGetUtilizationRates(handle),
            plausible=lambda rates: max(rates.gpu, rates.memory) <= 100,
        )
        self._fields = Probe(lambda: pynvml.nvmlDeviceGetFieldValues(handle, [*_FIELDS.values()]))
        self._pcie_tx = _pcie_probe(handle, pynvml.NVML_PCIE_UTIL_TX_BYTES)
        self._pcie_rx = _pcie_probe(handle, pynvml.NVML_PCIE_UTIL_RX_BYTES)
        self._link_tx, self._link_rx = Rate(), Rate()
        self._xids = XidWatch(handle)
        self._last_xid = 0

    def figures(self, now_s: float) -> LiveFigures:
        """DriverError if the card gives nothing."""
        xids = self._xids.probe.read()
        self._last_xid = xids[-1] if xids else self._last_xid
        common, rates = super().figures(now_s), self._rates.read()
        values = {name: gauge.read() for name, gauge in self._gauges.items()} | self._read_fields()
        if self._memory.problem == LOST or not (rates or any(common) or any(values.values())):
            raise DriverError(self._memory.problem)
        tx_kib, rx_kib = self._pcie_kib_per_s()
        return common._replace(
            **values,
            util_pct=getattr(rates, "gpu", None),
            mem_activity_pct=getattr(rates, "memory", None),
            edge_temp_c=values["temp_c"],
            pcie_tx_kib_per_s=tx_kib,
            pcie_rx_kib_per_s=rx_kib,
            pcie_kib_per_s=both(tx_kib, rx_kib),
            link_tx_kib_per_s=self._link_tx.of(values.get("link_tx_kib"), now_s),
            link_rx_kib_per_s=self._link_rx.of(values.get("link_rx_kib"), now_s),
            last_xid=None if xids is None else self._last_xid,
        )

    def _read_fields(self) -> dict[str, float | None]:
        values: dict[str, float | None] = {
            name: counters.value_of(answer)
            for name, answer in zip(_FIELDS, self._fields.read() or (), strict=False)
            if not answer.nvmlReturn
        }
        # A card without the sensor says 0.
        if not 0 < (values.get("mem_temp_c") or 0) <= MAX_TEMP_C:
            values["mem_temp_c"] = None
        return values

    def _pcie_kib_per_s(self) -> tuple[float | None, float | None]:
        """GPM has the true mean. The older call watches the bus for 20 ms, and blocks meanwhile."""
        if "pcie_mib_per_s" in self._means:
            return self._means["pcie_tx_mib_per_s"] * 1024, self._means["pcie_rx_mib_per_s"] * 1024
        return self._pcie_tx.read(), self._pcie_rx.read()


def _gauges(handle: Any) -> dict[str, Probe[Any]]:
    def percent(call: Callable[[], int]) -> Probe[int]:
        return Probe(call, plausible=lambda pct: pct <= 100)

    def speed(call: Callable[[Any], int]) -> Probe[float | None]:
        return Probe(lambda: _GT_PER_S_OF_GENERATION.get(call(handle)))

    return {
        "power_w": gauges.power_w(handle),
        "power_limit_w": gauges.power_limit_w(handle),
        "temp_c": gauges.temperature_c(handle),
        "sm_clock_mhz": gauges.clock_mhz(handle, pynvml.NVML_CLOCK_SM),
        "mem_clock_mhz": gauges.clock_mhz(handle, pynvml.NVML_CLOCK_MEM),
        "throttle_reasons": gauges.clock_reasons(handle),
        "energy_j": Probe(
            lambda: pynvml.nvmlDeviceGetTotalEnergyConsumption(handle) / 1000,
            plausible=lambda joules: joules <= MAX_POWER_W * 1e9,
        ),
        "encoder_pct": percent(lambda: pynvml.nvmlDeviceGetEncoderUtilization(handle)[0]),
        "decoder_pct": percent(lambda: pynvml.nvmlDeviceGetDecoderUtilization(handle)[0]),
        # A fan may pass its nominal top speed.
        "fan_pct": Probe(lambda: pynvml.nvmlDeviceGetFanSpeed(handle), plausible=lambda p: p < 200),
        "compute_mode": Probe(lambda: pynvml.nvmlDeviceGetComputeMode(handle)),
        "pcie_replays": Probe(lambda: pynvml.nvmlDeviceGetPcieReplayCounter(handle)),
        "pcie_gt_per_s": speed(pynvml.nvmlDeviceGetCurrPcieLinkGeneration),
        "pcie_max_gt_per_s": speed(pynvml.nvmlDeviceGetMaxPcieLinkGeneration),
    }


def _pcie_probe(handle: Any, direction: int) -> Probe[float]:
    return Probe(
        lambda: pynvml.nvmlDeviceGetPcieThroughput(handle, direction),
        plausible=lambda kib_per_s: kib_per_s < 1e9,
    )


def _slice_gpm(card: Any, handle: Any) -> Gpm | None:
    """None where GPM would count the slice's neighbours in its GPU instance too."""
    sizes = _once(lambda: pynvml.nvmlDeviceGetAttributes(handle))
    is_split = sizes and sizes.computeInstanceSliceCount < sizes.gpuInstanceSliceCount
    return None if is_split else Gpm(card, handle)


def _once(call: Callable[[], T]) -> T | None:
    return Probe(call).read()
