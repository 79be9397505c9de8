"""What one run says of the health of each of its GPUs. It takes many runs to judge one."""

from typing import TypedDict

from gpu_metrics.model.clocks import add_clock_figures
from gpu_metrics.model.metrics import numbers_in
from gpu_metrics.model.slow_gpu import Slowness, slow_gpus
from gpu_metrics.model.summary import Gpu, JobSummary

_LEAST_S = 60
_HOT_FROM_PCT = 10
_LOW_TO_PEERS_PCT = 75
_LOW_TO_TOP_PCT = 60
_MAX_COUNT = (1 << 31) - 1
_MAX_XID_DIGITS = 3
_CLOCK_FIELDS = ("sm_clock_busy_mhz", "sm_clock_max_mhz", "power_max_w", "power_limit_w")


class GpuEvidence(TypedDict):
    """docs/managers/parquet.md gives the meanings.

    A figure is null unless it is a sign of trouble.
    """

    is_suspect: bool  # it has any such sign
    is_user_supplied: bool
    has_failed: bool
    uncorrected_errors: int | None
    xids: str | None  # such as `31,79`; the site's rules say which are serious
    hot_pct: float | None
    low_clock_pct: float | None
    slow_kind: str | None
    slow_work_pct: float | None


def evidence_of(summary: JobSummary) -> list[GpuEvidence]:
    """In the order of its `gpus`."""
    gpus, slow = summary["gpus"], slow_gpus(summary)
    clocks = list(map(_clock_numbers, gpus))
    add_clock_figures(zip((gpu["name"] for gpu in gpus), clocks, strict=True))
    is_user_supplied = bool(summary["user_supplied"])
    return [
        _evidence(gpu, clocks[index], slow.get(index), is_user_supplied)
        for index, gpu in enumerate(gpus)
    ]


def _evidence(
    gpu: Gpu, clock: dict[str, float], slow: Slowness | None, is_user_supplied: bool
) -> GpuEvidence:
    error_count = min(max(gpu["ecc_uncorrected"] or 0, 0), _MAX_COUNT)
    xids, low_clock_pct = _xids(gpu), _low_clock_pct(clock)
    hot_pct = clock.get("throttled_thermal_pct", 0)
    is_hot = hot_pct >= _HOT_FROM_PCT
    return GpuEvidence(
        is_suspect=bool(gpu["faults"] or error_count or xids or is_hot or low_clock_pct or slow),
        is_user_supplied=is_user_supplied,
        has_failed=bool(gpu["faults"]),
        uncorrected_errors=error_count or None,
        xids=xids or None,
        hot_pct=round(hot_pct, 1) if is_hot else None,
        low_clock_pct=low_clock_pct,
        slow_kind=slow.kind if slow else None,
        slow_work_pct=slow.work_pct if slow else None,
    )


def _xids(gpu: Gpu) -> str:
    codes = (
        int(code)
        for code, times in (gpu["xid_errors"] or {}).items()
        if times > 0 and code.isdecimal() and len(code) <= _MAX_XID_DIGITS
    )
    return ",".join(map(str, sorted(codes)))


def _clock_numbers(gpu: Gpu) -> dict[str, float]:
    if gpu["measured_s"] < _LEAST_S:
        return {}
    numbers = numbers_in(gpu, _CLOCK_FIELDS)
    for name, seconds in (
        ("throttled_power_pct", gpu["throttled_power_s"]),
        ("throttled_thermal_pct", gpu["throttled_thermal_s"]),
    ):
        numbers[name] = 100.0 * min((seconds or 0) / gpu["measured_s"], 1)
    return numbers


def _low_clock_pct(clock: dict[str, float]) -> float | None:
    for name, limit_pct in (
        ("clock_to_others_pct", _LOW_TO_PEERS_PCT),
        ("clock_pct", _LOW_TO_TOP_PCT),
    ):
        if 0 < clock.get(name, 0) < limit_pct:
            return round(clock[name], 1)
    return None
