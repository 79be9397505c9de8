"""The few GPUs of a wide job that are worth a look, and why."""

from statistics import median

from gpu_metrics.base import units
from gpu_metrics.model.summary import Gpu

FAR_POINTS = 15
HOT_SHARE = 0.05


def outliers(gpus: list[Gpu], min_coverage_pct: float) -> list[tuple[int, str]]:
    """Each one's index and reasons, the oddest first. What most GPUs share is no outlier."""
    utils = [gpu["util_mean_pct"] for gpu in gpus if gpu["util_mean_pct"] is not None]
    median_pct = median(utils or [0])
    reasons = [_reasons(gpu, median_pct, min_coverage_pct) for gpu in gpus]
    for kind in {kind for of_gpu in reasons for kind in of_gpu}:
        if sum(kind in of_gpu for of_gpu in reasons) > len(gpus) / 2 and kind != "far":
            for of_gpu in reasons:
                of_gpu.pop(kind, None)
    odd = [index for index, of_gpu in enumerate(reasons) if of_gpu]
    odd.sort(key=lambda index: -sum(weight for weight, _ in reasons[index].values()))
    return [(index, ", ".join(text for _, text in reasons[index].values())) for index in odd]


def error_count(gpu: Gpu) -> int | None:
    """Corrected memory errors harm nothing, and are left to the notes."""
    if gpu["ecc_uncorrected"] is None and gpu["xid_errors"] is None:
        return len(gpu["faults"]) or None
    reported = (gpu["ecc_uncorrected"] or 0) + sum((gpu["xid_errors"] or {}).values())
    # A failure most often follows from one of those.
    return reported or len(gpu["faults"])


def _reasons(gpu: Gpu, median_pct: float, min_coverage_pct: float) -> dict[str, tuple[float, str]]:
    """By kind: a weight, in points of utilization, and the words."""
    reasons: dict[str, tuple[float, str]] = {}
    if errors := error_count(gpu):
        reasons["errors"] = 300, units.count(errors, "error")
    if gpu["stalled_s"]:
        reasons["stalled"] = 150, f"stalled for {units.duration(gpu['stalled_s'])}"
    if (gpu["throttled_thermal_s"] or 0) > HOT_SHARE * gpu["measured_s"]:
        reasons["hot"] = 40, f"slowed by heat for {units.duration(gpu['throttled_thermal_s'])}"
    if gpu["coverage_pct"] < min_coverage_pct:
        reasons["thin"] = 10, f"measured for only {units.percent(gpu['coverage_pct'])} of the time"
    elif gpu["util_mean_pct"] is not None:
        lead = gpu["util_mean_pct"] - median_pct
        if abs(lead) >= FAR_POINTS:
            side = "above" if lead > 0 else "below"
            reasons["far"] = abs(lead), f"utilization {abs(lead):.0f} points {side} the median"
    return reasons
