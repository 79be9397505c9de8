"""The one table of a GPU's metrics. It drives the sampler's figures, the rules' names, and CSV.

A new metric is a row here, a field of GpuFigures, a row in docs/reference/metrics.md, and a
reader that reports its quantity.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Literal, NamedTuple

# The quantities that a reader can report.

# Known over stretches of time. Throttling and spinning are shares of the time, from 0 to 1.
Level = Literal[
    "util_pct",
    "encoder_pct",
    "decoder_pct",
    "jpeg_pct",
    "optical_flow_pct",
    "busy_pct",  # the highest of those five. The sampler works it out
    "mem_activity_pct",
    "mem_used_mib",
    "power_w",
    "sm_clock_mhz",
    "sm_clock_busy_mhz",  # the sampler works it out, and the next
    "spinning",
    "mem_clock_mhz",
    "throttled",
    "throttled_power",
    "throttled_thermal",
    "sm_active_pct",
    "sm_occupancy_pct",
    "tensor_active_pct",
    "dram_active_pct",
    "pcie_mib_per_s",  # both directions together
    "pcie_tx_mib_per_s",
    "pcie_rx_mib_per_s",
    "nvlink_tx_mib_per_s",
    "nvlink_rx_mib_per_s",
]
# Known at an instant; the highest is kept.
Peak = Literal[
    "mem_peak_mib",
    "mem_total_mib",
    "others_mem_peak_mib",  # the sampler works it out from the processes
    "mem_last_mib",  # and this from the peaks
    "sm_clock_max_mhz",
    "power_max_w",
    "power_limit_w",
    "temp_max_c",
    "pcie_lanes",
    "pcie_gt_per_s",
]
# Known as an increase since the reading before.
Count = Literal["ecc_corrected", "ecc_uncorrected", "nvlink_tx_bytes", "nvlink_rx_bytes"]
Quantity = Level | Peak | Count | Literal["xid_errors", "processes", "process_activity"]
VIDEO_ENGINES: tuple[Level, ...] = ("encoder_pct", "decoder_pct", "jpeg_pct", "optical_flow_pct")


# The ways from a quantity's readings to a figure.


class Mean(NamedTuple):
    quantity: Level
    # The last step can come late, for time that the reading before has counted.
    within_readings: bool = False


class Integrated(NamedTuple):
    quantity: Level


class TimeKnown(NamedTuple):
    quantity: Level


class Percentile(NamedTuple):
    percent: int
    quantity: Literal["util_pct"] = "util_pct"


class IdleTime(NamedTuple):
    phase: Literal["all", "start", "tail"]
    quantity: Literal["util_pct"] = "util_pct"


class Highest(NamedTuple):
    quantity: Peak
    is_fixed: bool = False  # a property of the card, whoever uses it


class Increase(NamedTuple):
    quantity: Count


class CountByCode(NamedTuple):
    quantity: Literal["xid_errors"]


class WholeCard(NamedTuple):
    """Another metric, as it was before the job's share was taken."""

    field: str


OfLevel = Mean | Integrated | TimeKnown | Percentile | IdleTime
Reduction = OfLevel | Highest | Increase | CountByCode


class OnShared(Enum):
    """What a figure is on a GPU that other jobs use at the same time."""

    DIVIDED = auto()  # the job's own part is worked out
    WITHHELD = auto()  # that cannot be done
    KEPT = auto()  # the card's


class Trust(Enum):
    """What must have been measured for long enough before a rule may use a figure."""

    LOAD = auto()
    ACTIVITY = auto()
    MEMORY = auto()
    CARD = auto()  # as LOAD, and the job must have had the whole card
    ERRORS = auto()  # the job must have had the whole card. What was seen needs no coverage


class Metric(NamedTuple):
    field: str
    source: Reduction | WholeCard | None = None  # None for what is not made from readings
    on_shared: OnShared = OnShared.KEPT
    rules: Trust | None = None  # None if rules may not use it as a number
    # Counted from 1, and never changed once released. report.csv.j2 has the others, up to 78,
    # so a new metric takes the next free number after that.
    csv_column: int | None = None
    why_not_on_slice: str | None = None


_DIVIDED, _WITHHELD, _KEPT = OnShared.DIVIDED, OnShared.WITHHELD, OnShared.KEPT
_LOAD, _ACTIVITY, _MEMORY = Trust.LOAD, Trust.ACTIVITY, Trust.MEMORY
_CARD, _ERRORS = Trust.CARD, Trust.ERRORS
_CARD_ONLY = "a MIG slice has none apart from its card's"
_BY_SLICE = "a card that is split by MIG is read slice by slice"

METRICS = (
    Metric("node", csv_column=12),
    Metric("number", csv_column=77),
    Metric("uuid", csv_column=13),
    Metric("name", csv_column=14),
    Metric("sharing", csv_column=15),
    Metric("fraction", csv_column=16),
    Metric("held_s", csv_column=57),
    Metric("measured_from"),
    Metric("measured_to"),
    Metric("measured_s", csv_column=17),
    Metric("coverage_pct", csv_column=18),
    Metric("util_mean_pct", Mean("util_pct"), _DIVIDED, _LOAD, 19),
    Metric("util_p5_pct", Percentile(5), _DIVIDED, _LOAD, 20),
    Metric("util_p50_pct", Percentile(50), _DIVIDED, _LOAD, 21),
    Metric("util_p95_pct", Percentile(95), _DIVIDED, _LOAD, 22),
    Metric("encoder_pct", Mean("encoder_pct"), _WITHHELD, _LOAD, 59),
    Metric("decoder_pct", Mean("decoder_pct"), _WITHHELD, _LOAD, 60),
    Metric("jpeg_pct", Mean("jpeg_pct"), _WITHHELD, _LOAD, 61),
    Metric("optical_flow_pct", Mean("optical_flow_pct"), _WITHHELD, _LOAD, 62),
    Metric("busy_pct", Mean("busy_pct"), _DIVIDED, _LOAD, 58),
    Metric("idle_s", IdleTime("all"), _DIVIDED, _LOAD, 23),
    Metric("idle_start_s", IdleTime("start"), _DIVIDED, _LOAD, 24),
    Metric("idle_tail_s", IdleTime("tail"), _DIVIDED, _LOAD, 25),
    Metric("spinning_s", Integrated("spinning"), _WITHHELD, _CARD, 64, _CARD_ONLY),
    Metric("stalled_s", rules=_CARD, csv_column=26),
    Metric("stalls"),
    Metric("unused_s", rules=_LOAD, csv_column=65),
    Metric("unused_s_by_cause"),
    Metric("sm_active_pct", Mean("sm_active_pct"), _WITHHELD, _ACTIVITY, 27),
    Metric("sm_occupancy_pct", Mean("sm_occupancy_pct"), _WITHHELD, _ACTIVITY, 47),
    Metric("tensor_active_pct", Mean("tensor_active_pct"), _WITHHELD, _ACTIVITY, 28),
    Metric("dram_active_pct", Mean("dram_active_pct"), _WITHHELD, _ACTIVITY, 48),
    Metric("activity_measured_s", TimeKnown("sm_active_pct"), _WITHHELD, None, 49),
    Metric("mem_activity_mean_pct", Mean("mem_activity_pct"), _WITHHELD, _LOAD, 29),
    Metric("mem_peak_mib", Highest("mem_peak_mib"), _DIVIDED, _MEMORY, 30),
    Metric("mem_last_mib", Highest("mem_last_mib"), _DIVIDED, _MEMORY, 66),
    Metric("mem_total_mib", Highest("mem_total_mib", is_fixed=True), _KEPT, _MEMORY, 31),
    Metric("others_mem_peak_mib", Highest("others_mem_peak_mib"), _WITHHELD, None, 63),
    Metric("mem_measured_s", TimeKnown("mem_used_mib"), _DIVIDED),
    Metric("energy_j", Integrated("power_w"), _DIVIDED, _LOAD, 32, _CARD_ONLY),
    Metric("power_mean_w", Mean("power_w", within_readings=True), _DIVIDED, _LOAD, 33, _CARD_ONLY),
    Metric("power_max_w", Highest("power_max_w"), _WITHHELD, _CARD, 34, _CARD_ONLY),
    Metric("power_limit_w", Highest("power_limit_w", is_fixed=True), _KEPT, _CARD, 35),
    Metric("temp_max_c", Highest("temp_max_c"), _KEPT, _CARD, 36),
    Metric("sm_clock_mean_mhz", Mean("sm_clock_mhz"), _KEPT, _CARD),
    Metric("sm_clock_busy_mhz", Mean("sm_clock_busy_mhz"), _KEPT, _CARD),
    Metric("sm_clock_max_mhz", Highest("sm_clock_max_mhz", is_fixed=True), _KEPT, _CARD),
    Metric("mem_clock_mean_mhz", Mean("mem_clock_mhz"), _KEPT, _CARD),
    Metric("throttled_s", Integrated("throttled"), _KEPT, _CARD, 37),
    Metric("throttled_power_s", Integrated("throttled_power"), _KEPT, _CARD, 38),
    Metric("throttled_thermal_s", Integrated("throttled_thermal"), _KEPT, _CARD, 39),
    Metric("ecc_corrected", Increase("ecc_corrected"), _KEPT, _ERRORS, 40),
    Metric("ecc_uncorrected", Increase("ecc_uncorrected"), _KEPT, _ERRORS, 41),
    Metric("xid_errors", CountByCode("xid_errors")),
    Metric("faults"),
    Metric("nvlink_tx_bytes", Increase("nvlink_tx_bytes"), _WITHHELD, why_not_on_slice=_CARD_ONLY),
    Metric("nvlink_rx_bytes", Increase("nvlink_rx_bytes"), _WITHHELD, why_not_on_slice=_CARD_ONLY),
    Metric("nvlink_tx_mib_per_s", Mean("nvlink_tx_mib_per_s"), _WITHHELD, _ACTIVITY, 51),
    Metric("nvlink_rx_mib_per_s", Mean("nvlink_rx_mib_per_s"), _WITHHELD, _ACTIVITY, 52),
    Metric("pcie_mib_per_s", Mean("pcie_mib_per_s"), _WITHHELD, _ACTIVITY, 50),
    Metric("pcie_tx_mib_per_s", Mean("pcie_tx_mib_per_s"), _WITHHELD),
    Metric("pcie_rx_mib_per_s", Mean("pcie_rx_mib_per_s"), _WITHHELD),
    Metric("pcie_lanes", Highest("pcie_lanes", is_fixed=True)),
    Metric("pcie_gt_per_s", Highest("pcie_gt_per_s", is_fixed=True)),
    Metric("device_util_mean_pct", WholeCard("util_mean_pct"), _KEPT, None, 42, _BY_SLICE),
    Metric("device_sm_active_pct", WholeCard("sm_active_pct"), _KEPT, None, 44, _BY_SLICE),
    Metric(
        "device_mem_activity_mean_pct",
        WholeCard("mem_activity_mean_pct"),
        _KEPT,
        None,
        45,
        _BY_SLICE,
    ),
    Metric("device_mem_peak_mib", WholeCard("mem_peak_mib"), _KEPT, None, 46, _BY_SLICE),
    Metric("device_energy_j", WholeCard("energy_j"), _KEPT, None, 43),
    Metric("rejected_readings"),
)

# By column, in order.
CSV_FIELDS = dict(sorted((row.csv_column, row.field) for row in METRICS if row.csv_column))


def holds_others_memory(others_mib: float | None, total_mib: float | None) -> bool:
    """Whether processes outside the job held enough to matter. A display server does not."""
    return bool(others_mib and total_mib and others_mib >= 0.03 * total_mib)


def numbers_in(gpu: Mapping[str, object], fields: tuple[str, ...]) -> dict[str, float]:
    """Those of the fields that are known."""
    return {field: value for field in fields if isinstance(value := gpu[field], (int, float))}
