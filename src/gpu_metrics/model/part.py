"""One node's account of one run. Everything else derives from these parts."""

from typing import TypedDict

from gpu_metrics.model.allocation import JobRun, Sharing
from gpu_metrics.model.host import HostPart
from gpu_metrics.model.idle_spells import IdleSpells
from gpu_metrics.model.phases import NodePhases, PhaseIdle
from gpu_metrics.model.stalls import GpuStalls

# A node with 8 busy GPUs makes about 0.1 MiB.
MAX_PART_BYTES = 16 << 20
# Of a job's steps, the longest are kept.
MAX_STEPS = 200


class GpuFigures(TypedDict):
    """docs/reference/metrics.md gives the meanings. Each null has its reason in `unavailable`."""

    number: int | None  # by which the job's program knew it on its node
    uuid: str | None
    name: str | None
    sharing: Sharing
    fraction: float
    measured_s: float
    util_mean_pct: float | None
    util_p5_pct: int | None
    util_p50_pct: int | None
    util_p95_pct: int | None
    encoder_pct: float | None
    decoder_pct: float | None
    jpeg_pct: float | None
    optical_flow_pct: float | None
    busy_pct: float | None
    idle_s: float | None
    idle_start_s: float | None
    idle_tail_s: float | None
    spinning_s: float | None
    sm_active_pct: float | None
    sm_occupancy_pct: float | None
    tensor_active_pct: float | None
    dram_active_pct: float | None
    activity_measured_s: float | None
    mem_activity_mean_pct: float | None
    mem_peak_mib: float | None
    mem_last_mib: float | None
    mem_total_mib: float | None
    others_mem_peak_mib: float | None
    mem_measured_s: float | None
    energy_j: float | None
    power_mean_w: float | None
    power_max_w: float | None
    power_limit_w: float | None
    temp_max_c: float | None
    sm_clock_mean_mhz: float | None
    sm_clock_busy_mhz: float | None
    sm_clock_max_mhz: float | None
    mem_clock_mean_mhz: float | None
    throttled_s: float | None
    throttled_power_s: float | None
    throttled_thermal_s: float | None
    ecc_corrected: int | None
    ecc_uncorrected: int | None
    xid_errors: dict[str, int] | None
    faults: list[str]
    nvlink_tx_bytes: int | None
    nvlink_rx_bytes: int | None
    nvlink_tx_mib_per_s: float | None
    nvlink_rx_mib_per_s: float | None
    pcie_mib_per_s: float | None
    pcie_tx_mib_per_s: float | None
    pcie_rx_mib_per_s: float | None
    pcie_lanes: float | None
    pcie_gt_per_s: float | None
    device_util_mean_pct: float | None
    device_sm_active_pct: float | None
    device_mem_activity_mean_pct: float | None
    device_mem_peak_mib: float | None
    device_energy_j: float | None
    rejected_readings: int
    unavailable: dict[str, str]
    estimated: dict[str, str]


class Timeline(TypedDict):
    """Means over equal steps from the part's `measured_from`; null where nothing was read."""

    step_s: float
    util_pct: list[float | None]
    mem_activity_pct: list[float | None]
    mem_used_mib: list[float | None]
    power_w: list[float | None]


class Process(TypedDict):
    """One of the job's own processes, on one GPU."""

    pid: int
    name: str
    mem_peak_mib: float | None
    util_mean_pct: float | None
    mps_client: bool
    mps_limits: dict[str, str] | None
    mps_limit_faults: list[str]
    unavailable: dict[str, str]


class GpuPart(TypedDict):
    figures: GpuFigures
    timeline: Timeline | None
    processes: list[Process]
    # From the part's `measured_from`. Null for a GPU that was never read.
    first_reading_s: float | None
    last_reading_s: float | None
    stalls: GpuStalls | None
    # Its unused time between the idle start and tail, by what it waited for.
    waits_s: dict[str, float] | None
    idle_by_phase: dict[str, PhaseIdle] | None


class NodePart(TypedDict):
    schema: int
    job: JobRun
    node: str
    simulated: bool
    final: bool  # the sampler took its last reading
    started_at: float  # epoch seconds, as are the next two
    measured_from: float
    updated_at: float
    clock_step_s: float | None  # how far the wall clock jumped; the times here ignore that
    outlived_job: bool | None  # no Epilog stopped the sampler
    overran_s: float | None  # by how long, once the figures have been cut or a note says so
    gpus: list[GpuPart]
    host: HostPart | None
    phases: NodePhases | None
    idle: IdleSpells | None
    # By the id of each step that was seen here, the indexes of its GPUs in `gpus`.
    step_gpus: dict[str, list[int]] | None
    notes: list[str]
