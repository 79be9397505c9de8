"""Turns a GPU's running totals into the figures of a part, with a reason for each null."""

from collections.abc import Iterable
from typing import Any, NamedTuple, cast, get_args

from gpu_metrics.devices.gpu import Count, GpuReader, Level, Peak, Quantity
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.model.part import GpuFigures, GpuPart
from gpu_metrics.sampler.share import JobShare
from gpu_metrics.sampler.totals import GpuTotals, Integral

_ACTIVITIES: tuple[Level, ...] = (
    *("sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"),
    *("pcie_mib_per_s", "pcie_tx_mib_per_s", "pcie_rx_mib_per_s"),
    *("nvlink_tx_mib_per_s", "nvlink_rx_mib_per_s"),
)
_MEANS: dict[str, Level] = {
    "util_mean_pct": "util_pct",
    "mem_activity_mean_pct": "mem_activity_pct",
    "power_mean_w": "power_w",
    "sm_clock_mean_mhz": "sm_clock_mhz",
    "mem_clock_mean_mhz": "mem_clock_mhz",
    **{level: level for level in _ACTIVITIES},
}
_INTEGRALS: dict[str, Level] = {
    "energy_j": "power_w",
    "throttled_s": "throttled",
    "throttled_power_s": "throttled_power",
    "throttled_thermal_s": "throttled_thermal",
}
_PERCENTILES = {"util_p5_pct": 5, "util_p50_pct": 50, "util_p95_pct": 95}
_IDLE_TIMES = ("idle_s", "idle_start_s", "idle_tail_s")
_FROM_LEVELS: dict[str, Level] = {
    **_MEANS,
    **_INTEGRALS,
    **dict.fromkeys((*_PERCENTILES, *_IDLE_TIMES), "util_pct"),
    "mem_measured_s": "mem_used_mib",
    "activity_measured_s": "sm_active_pct",
}
_PEAKS, _COUNTS = get_args(Peak), get_args(Count)
_OF_CARD = ("util_mean_pct", "sm_active_pct", "mem_activity_mean_pct", "mem_peak_mib", "energy_j")
# The driver has these for a whole card only.
_NOT_OF_A_SLICE = ("energy_j", "power_mean_w", "power_max_w", "nvlink_tx_bytes", "nvlink_rx_bytes")
# On a shared GPU, the job's part of the first is worked out. That of the second cannot be.
_DIVIDED = (
    *("util_mean_pct", *_PERCENTILES, *_IDLE_TIMES),
    *("mem_peak_mib", "mem_measured_s", "energy_j", "power_mean_w"),
)
_UNDIVIDED = (
    *(*_ACTIVITIES, "activity_measured_s", "mem_activity_mean_pct"),
    *("power_max_w", "nvlink_tx_bytes", "nvlink_rx_bytes"),
)


class _Figures(NamedTuple):
    values: dict[str, Any]
    unavailable: dict[str, str]
    estimated: dict[str, str]

    def take(self, field: str, source: "_Figures", source_field: str) -> None:
        for own, theirs in zip(self, source, strict=True):
            if source_field in theirs:
                own[field] = theirs[source_field]
            else:
                own.pop(field, None)

    def withhold(self, fields: Iterable[str], reason: str) -> None:
        for field in fields:
            self.values[field], self.unavailable[field] = None, reason
            self.estimated.pop(field, None)


def gpu_part(
    held: HeldGpu,
    gpu: GpuReader | None,
    totals: GpuTotals,
    readings_s: tuple[float, float],
    share: JobShare | None = None,
) -> GpuPart:
    """`gpu` is None for one that could not be opened; `held` then says why.

    `readings_s` are the times of its first and last reading.
    """
    problems = gpu.problems if gpu else {}
    figures = figures_of(totals, readings_s, problems, held["problem"] or "not measured")
    if gpu:
        figures.estimated.update(gpu.caveats.items())
    for field in _OF_CARD:
        figures.take(f"device_{field}", figures, field)

    if share:
        totals = share.totals
        memory_problem = share.problems.get("mem_used_mib", "not measured")
        own = figures_of(
            totals, readings_s, problems | share.problems | {"mem_peak_mib": memory_problem}
        )
        for field in _DIVIDED:
            figures.take(field, own, field)
        if "mem_used_mib" in share.problems and figures.values["mem_peak_mib"] is not None:
            figures.estimated["mem_peak_mib"] = f"too low, perhaps: at times {memory_problem}"
        figures.withhold(_UNDIVIDED, "the GPU is shared, and this job's own part is not known")
    timeline = totals.timeline.export() if gpu else None
    is_slice = (held["uuid"] or "").startswith("MIG-")
    if is_slice and timeline:
        figures.withhold(_NOT_OF_A_SLICE, "a MIG slice has none apart from its card's")
        of_card = [f"device_{field}" for field in _OF_CARD if field != "energy_j"]
        figures.withhold(of_card, "a card that is split by MIG is read slice by slice")
        timeline["power_w"] = [None] * len(timeline["power_w"])

    whole = {
        "uuid": held["uuid"],
        "name": gpu.name if gpu else None,
        "sharing": "mig" if is_slice and held["sharing"] == "none" else held["sharing"],
        "fraction": round(held["fraction"] * ((gpu and gpu.mig_fraction) or 1), 6),
        "measured_s": round(totals.levels["util_pct"].covered_s, 3),
        **figures.values,
        "rejected_readings": gpu.rejected_readings if gpu else 0,
        "unavailable": figures.unavailable,
        "estimated": figures.estimated,
    }
    return GpuPart(
        figures=cast(GpuFigures, whole),
        timeline=timeline,
        processes=[],
        first_reading_s=round(readings_s[0], 4) if gpu else None,
        last_reading_s=round(readings_s[1], 4) if gpu else None,
    )


def figures_of(
    totals: GpuTotals,
    readings_s: tuple[float, float],
    problems: dict[Quantity, str],
    otherwise: str = "not measured",
) -> _Figures:
    values, estimated = _from_levels(totals, *readings_s)
    values |= {peak: _rounded(totals.peaks.get(peak)) for peak in _PEAKS}
    values |= {count: totals.counts.get(count) for count in _COUNTS}
    values["xid_errors"] = None if totals.xids is None else dict(totals.xids)
    unavailable = {
        field: problems.get(cast(Quantity, _FROM_LEVELS.get(field, field)), otherwise)
        for field, value in values.items()
        if value is None
    }
    return _Figures(values, unavailable, estimated)


def _from_levels(
    totals: GpuTotals, first_s: float, last_s: float
) -> tuple[dict[str, Any], dict[str, str]]:
    values: dict[str, Any] = dict.fromkeys(_FROM_LEVELS)
    idle = totals.idle
    idle_times_s = dict(
        zip(_IDLE_TIMES, (idle.idle_s(), idle.start_s(), idle.tail_s(last_s)), strict=True)
    )
    estimated = {}
    for field, level in _FROM_LEVELS.items():
        integral = totals.levels[level]
        if not integral.covered_s:
            continue
        if field == "power_mean_w":
            # The last step's energy comes late, for time that the reading before has counted.
            values[field] = _rounded(integral.total / min(integral.covered_s, last_s - first_s))
        elif field in _MEANS:
            values[field] = _rounded(integral.total / integral.covered_s)
        elif field in _INTEGRALS:
            values[field] = _rounded(integral.total)
        elif field in _PERCENTILES:
            values[field] = totals.util_percentile(_PERCENTILES[field])
        elif field in _IDLE_TIMES:
            values[field] = _rounded(idle_times_s[field])
        else:
            values[field] = _rounded(integral.covered_s)
        if integral.estimated_s and values[field] is not None:
            estimated[field] = _methods(integral)
    return values, estimated


def _methods(integral: Integral) -> str:
    shares_pct = {
        method: max(round(100 * seconds / integral.covered_s), 1)
        for method, seconds in integral.estimated_s.items()
    }
    return ", ".join(
        method if pct == 100 else f"{method} for {pct}% of the time"
        for method, pct in shares_pct.items()
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
