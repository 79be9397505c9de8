"""Metrics and labels, as the AMD Device Metrics Exporter and dcgm-exporter name them."""

from typing import NamedTuple

from gpu_metrics.devices.gpu import MIB
from gpu_metrics.devices.meter import GpuIdentity


class MetricName(NamedTuple):
    name: str
    figure: str
    factor: float
    help: str
    labels: tuple[tuple[str, str], ...] = ()


def _clock(kind: str, figure: str) -> MetricName:
    return MetricName(
        "gpu_clock", figure, 1, "Clock, in MHz", (("clock_type", kind), ("clock_index", "0"))
    )


_BUSY = "Percent of the time with a kernel running"
_MEMORY_BUSY = "Percent of the time that memory was read or written"
_ALL_LINKS = (("link_index", "all"),)
NODES_TOTAL, HEALTH, OCCUPANCY = "gpu_nodes_total", "gpu_health", "gpu_process_cu_occupancy"

AMD = (
    MetricName("gpu_gfx_activity", "util_pct", 1, _BUSY),
    MetricName("gpu_umc_activity", "mem_activity_pct", 1, _MEMORY_BUSY),
    MetricName("gpu_total_vram", "mem_total_bytes", 1 / MIB, "All memory, in MiB"),
    MetricName("gpu_used_vram", "mem_used_bytes", 1 / MIB, "Memory in use, in MiB"),
    MetricName("gpu_free_vram", "mem_free_bytes", 1 / MIB, "Free memory, in MiB"),
    MetricName("gpu_power_usage", "power_w", 1, "Power, in watts"),
    MetricName("gpu_package_power", "power_w", 1, "The same as gpu_power_usage"),
    MetricName("gpu_average_package_power", "power_w", 1, "The same as gpu_power_usage"),
    MetricName("gpu_energy_consumed", "energy_j", 1e6, "Energy so far, in microjoules"),
    MetricName("gpu_edge_temperature", "edge_temp_c", 1, "At the chip's edge, in degrees Celsius"),
    MetricName(
        "gpu_junction_temperature", "temp_c", 1, "At its hottest sensor, in degrees Celsius"
    ),
    MetricName("gpu_memory_temperature", "mem_temp_c", 1, "Of the memory, in degrees Celsius"),
    _clock("system", "sm_clock_mhz"),
    _clock("memory", "mem_clock_mhz"),
    MetricName("pcie_speed", "pcie_gt_per_s", 1, "The link's speed, in GT/s"),
    MetricName("pcie_max_speed", "pcie_max_gt_per_s", 1, "The link's top speed, in GT/s"),
    MetricName("pcie_bandwidth", "pcie_kib_per_s", 8 * 1024 / 1e6, "Traffic both ways, in Mb/s"),
    MetricName("pcie_replay_count", "pcie_replays", 1, "Replays so far"),
    MetricName("gpu_ecc_correct_total", "ecc_corrected", 1, "Corrected memory errors so far"),
    MetricName("gpu_ecc_uncorrect_total", "ecc_uncorrected", 1, "Uncorrected memory errors so far"),
    MetricName(
        "gpu_xgmi_link_rx", "link_rx_kib", 1, "KiB received over XGMI or NVLink", _ALL_LINKS
    ),
    MetricName("gpu_xgmi_link_tx", "link_tx_kib", 1, "KiB sent over XGMI or NVLink", _ALL_LINKS),
)
DCGM = tuple(
    MetricName(f"DCGM_FI_{name}", figure, factor, text)
    for name, figure, factor, text in (
        ("DEV_GPU_UTIL", "util_pct", 1, _BUSY),
        ("DEV_MEM_COPY_UTIL", "mem_activity_pct", 1, _MEMORY_BUSY),
        ("DEV_ENC_UTIL", "encoder_pct", 1, "Use of the encoder, in percent"),
        ("DEV_DEC_UTIL", "decoder_pct", 1, "Use of the decoder, in percent"),
        ("DEV_FB_USED", "mem_used_bytes", 1 / MIB, "Memory in use, in MiB"),
        ("DEV_FB_FREE", "mem_free_bytes", 1 / MIB, "Free memory, in MiB"),
        ("DEV_FB_RESERVED", "mem_reserved_bytes", 1 / MIB, "The driver's own memory, in MiB"),
        ("DEV_POWER_USAGE", "power_w", 1, "Power, in watts"),
        ("DEV_TOTAL_ENERGY_CONSUMPTION", "energy_j", 1000, "Energy so far, in millijoules"),
        ("DEV_GPU_TEMP", "temp_c", 1, "Of the chip, in degrees Celsius"),
        ("DEV_MEMORY_TEMP", "mem_temp_c", 1, "Of the memory, in degrees Celsius"),
        ("DEV_SM_CLOCK", "sm_clock_mhz", 1, "The SMs' clock, in MHz"),
        ("DEV_MEM_CLOCK", "mem_clock_mhz", 1, "The memory's clock, in MHz"),
        ("DEV_XID_ERRORS", "last_xid", 1, "The last Xid since the exporter began, or 0"),
        ("DEV_PCIE_REPLAY_COUNTER", "pcie_replays", 1, "Replays so far"),
        ("DEV_NVLINK_BANDWIDTH_TOTAL", "link_kib", 1, "KiB so far, both ways on all links"),
        ("PROF_GR_ENGINE_ACTIVE", "engine_active_pct", 0.01, "Share of the time with work"),
        ("PROF_SM_ACTIVE", "sm_active_pct", 0.01, "Share of the SMs with work"),
        ("PROF_SM_OCCUPANCY", "sm_occupancy_pct", 0.01, "Share of the warps' places taken"),
        ("PROF_PIPE_TENSOR_ACTIVE", "tensor_active_pct", 0.01, "Share of tensor cycles in use"),
        ("PROF_DRAM_ACTIVE", "dram_active_pct", 0.01, "Share of the memory's bandwidth in use"),
        ("PROF_PCIE_TX_BYTES", "pcie_tx_kib_per_s", 1024, "Bytes a second sent over PCIe"),
        ("PROF_PCIE_RX_BYTES", "pcie_rx_kib_per_s", 1024, "Bytes a second received over PCIe"),
    )
)
KNOWN_FIELDS = {NODES_TOTAL, HEALTH, OCCUPANCY, *(name.name.lower() for name in (*AMD, *DCGM))}

FIXED_LABELS = (
    *("gpu_id", "card_model", "serial_number", "hostname", "pod", "namespace", "container"),
    *("job_id", "job_user", "job_partition", "gpu_partition_id", "gpu_compute_partition_type"),
    *("gpu_memory_partition_type", "deployment_mode"),
)
OPTIONAL_LABELS = (
    *("gpu_uuid", "pod_uuid", "cluster_name", "card_series", "card_vendor", "driver_version"),
    *("vbios_version", "kfd_process_id"),
)
# Those of single metrics, and dcgm-exporter's that are in lower case.
OTHER_LABELS = (
    *("clock_type", "clock_index", "link_index", "process_id"),
    *("gpu", "pci_bus_id", "device", "hpc_job"),
)


def amd_labels(identity: GpuIdentity, host: str) -> dict[str, object]:
    is_slice = identity.slice_index is not None
    partition = identity.slice_index if is_slice else identity.partition
    if partition is None and identity.compute_partition_mode:
        partition = 0
    compute_mode = identity.mig_profile or identity.compute_partition_mode
    return {
        "gpu_id": identity.card_index,
        "card_model": identity.name,
        "serial_number": identity.serial,
        "hostname": host,
        "gpu_partition_id": "NA" if partition is None else partition,
        "gpu_compute_partition_type": (compute_mode or "none").lower(),
        "gpu_memory_partition_type": (identity.memory_partition_mode or "none").lower(),
        # That exporter's word for whatever it does not know to be a virtual machine.
        "deployment_mode": "baremetal",
        "gpu_uuid": identity.uuid,
        "card_series": identity.name,
        "card_vendor": identity.vendor,
        "driver_version": identity.driver_version,
        "vbios_version": identity.vbios_version,
    }


def dcgm_labels(card: GpuIdentity, identity: GpuIdentity, host: str) -> dict[str, object]:
    """A MIG slice goes by its card's UUID and model."""
    return {
        "gpu": card.card_index,
        "UUID": card.uuid,
        "pci_bus_id": card.bus_id,
        "device": card.device_file,
        "modelName": card.name,
        # Its name before May 2026, and since.
        "Hostname": host,
        "hostname": host,
        "GPU_I_PROFILE": identity.mig_profile,
        "GPU_I_ID": identity.instance_id,
    }
