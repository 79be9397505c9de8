"""The interface between a kind of GPU and the live views. What could not be read is None."""

from typing import NamedTuple, Protocol

# A shorter stretch gives no rate worth the name: counters move in steps of 100 ms.
MIN_RATE_GAP_S = 0.11


class GpuIdentity(NamedTuple):
    card_index: int  # as nvidia-smi or ROCm numbers those that this process may open
    vendor: str
    uuid: str | None = None
    name: str | None = None
    bus_id: str | None = None
    device_file: str | None = None
    serial: str | None = None
    vbios_version: str | None = None
    driver_version: str | None = None
    # A MIG slice has these.
    slice_index: int | None = None
    instance_id: int | None = None
    mig_profile: str | None = None
    # An AMD GPU may have these.
    partition: int | None = None
    compute_partition_mode: str | None = None
    memory_partition_mode: str | None = None
    # What Kubernetes' device plugins may call it, in lower case.
    plugin_ids: tuple[str, ...] = ()
    may_be_for_display: bool = False  # as in a FoundGpu


class LiveFigures(NamedTuple):
    util_pct: float | None = None
    mem_activity_pct: float | None = None
    encoder_pct: float | None = None
    decoder_pct: float | None = None
    engine_active_pct: float | None = None
    sm_active_pct: float | None = None
    sm_occupancy_pct: float | None = None
    tensor_active_pct: float | None = None
    dram_active_pct: float | None = None
    mem_used_bytes: float | None = None
    mem_reserved_bytes: float | None = None
    mem_total_bytes: float | None = None
    temp_c: float | None = None  # the hottest spot that the chip reports
    edge_temp_c: float | None = None
    mem_temp_c: float | None = None
    fan_pct: float | None = None
    power_w: float | None = None
    power_limit_w: float | None = None
    energy_j: float | None = None  # since the driver was loaded, as are all counts
    sm_clock_mhz: float | None = None
    mem_clock_mhz: float | None = None
    throttle_reasons: float | None = None  # NVML's mask
    compute_mode: float | None = None  # NVML's number
    pcie_tx_kib_per_s: float | None = None
    pcie_rx_kib_per_s: float | None = None
    pcie_kib_per_s: float | None = None  # both directions together
    pcie_gt_per_s: float | None = None
    pcie_max_gt_per_s: float | None = None
    pcie_replays: float | None = None
    # NVLink or XGMI, over all links.
    link_tx_kib: float | None = None
    link_rx_kib: float | None = None
    link_tx_kib_per_s: float | None = None
    link_rx_kib_per_s: float | None = None
    ecc_corrected: float | None = None
    ecc_uncorrected: float | None = None
    pages_retired_single_bit: float | None = None
    pages_retired_double_bit: float | None = None
    last_xid: float | None = None  # since the first reading; 0 for none

    @property
    def mem_free_bytes(self) -> float | None:
        if self.mem_total_bytes is None or self.mem_used_bytes is None:
            return None
        return self.mem_total_bytes - self.mem_used_bytes - (self.mem_reserved_bytes or 0)

    @property
    def link_kib(self) -> float | None:
        return both(self.link_tx_kib, self.link_rx_kib)


class ProcessNow(NamedTuple):
    pid: int
    mem_used_bytes: float | None
    is_mps_client: bool = False
    sm_pct: int | None = None
    mem_activity_pct: int | None = None
    encoder_pct: int | None = None
    decoder_pct: int | None = None
    compute_units: int | None = None


class GpuNow(NamedTuple):
    identity: GpuIdentity
    figures: LiveFigures = LiveFigures()
    processes: tuple[ProcessNow, ...] | None = None
    slices: "tuple[GpuNow, ...]" = ()
    fault: str | None = None  # why it has no figures


class LiveMeter(Protocol):
    identity: GpuIdentity  # as far as it is known yet

    def read(self, now_s: float, *, with_processes: bool) -> GpuNow:
        """Rates and means are since the call before, so the first has none. It may hang."""
        ...


class Rate:
    """A counter's increase in a second."""

    def __init__(self) -> None:
        self._before: tuple[float, float] | None = None
        self._per_s: float | None = None

    def of(self, total: float | None, now_s: float) -> float | None:
        if total is None or self._before is None:
            self._per_s = None
        elif (gap_s := now_s - self._before[1]) < MIN_RATE_GAP_S:
            return self._per_s
        else:
            increase = total - self._before[0]
            self._per_s = increase / gap_s if increase >= 0 else None
        self._before = None if total is None else (total, now_s)
        return self._per_s


def scaled(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor


def whole(value: float | None, per_unit: float = 1) -> int | None:
    """Cut, not rounded, but without losing 1 to a float such as 28.999999999999996."""
    return None if value is None else int(round(value / per_unit, 6))


def both(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other
