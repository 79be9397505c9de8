"""The figures that rules may test and quote. One that nobody should be judged on is None."""

import math
from collections import Counter
from collections.abc import Iterable
from statistics import fmean, median
from typing import Any

from gpu_metrics.base import units
from gpu_metrics.model.summary import Gpu, JobSummary

Figures = dict[str, Any]

# On a shared GPU these are the whole card's.
_OF_THE_CARD = (
    *("power_max_w", "power_limit_w", "temp_max_c", "sm_clock_mean_mhz", "mem_clock_mean_mhz"),
    *("throttled_s", "throttled_power_s", "throttled_thermal_s", "stalled_s"),
)
_OF_THE_JOB = (
    *("util_mean_pct", "util_p5_pct", "util_p50_pct", "util_p95_pct", "mem_activity_mean_pct"),
    *("idle_s", "idle_start_s", "idle_tail_s", "energy_j", "power_mean_w"),
)
_ACTIVITY = (
    *("sm_active_pct", "sm_occupancy_pct", "tensor_active_pct", "dram_active_pct"),
    *("pcie_mib_per_s", "nvlink_tx_mib_per_s", "nvlink_rx_mib_per_s"),
)
_MEMORY = ("mem_peak_mib", "mem_total_mib")
_ERRORS = ("ecc_corrected", "ecc_uncorrected")
_SHARES = {
    f"{name}_pct": f"{name}_s"
    for name in ("idle", "throttled", "throttled_power", "throttled_thermal", "stalled")
}
_PHASES = ("idle", "idle_start", "idle_tail", "idle_between")

GPU_TEXTS = ("node", "name", "sharing", "errors")
GPU_NUMBERS = (
    *(*_OF_THE_JOB, *_ACTIVITY, *_OF_THE_CARD, *_MEMORY, *_ERRORS, *_SHARES),
    *("mem_peak_pct", "serious_errors", "others_util_pct", "lead_points"),
)
JOB_TEXTS = (
    *("id", "name", "user", "account", "partition", "qos", "state", "scheduler"),
    *("interactive", "running", "all_judged", "used_uuids"),
)
JOB_NUMBERS = (
    *("held_s", "time_limit_s", "gpu_count", "node_count", "gpu_hours", "idle_gpu_hours"),
    *("util_mean_pct", "active_util_pct", "mem_peak_mib", "mem_peak_pct", "enough_minutes"),
    *(f"{phase}_{unit}" for phase in _PHASES for unit in ("s", "pct")),
    *("used_count", "used_per_node", "used_node_count", "unused_node_count"),
    *("cpus", "cpus_per_gpu", "twice_cpus_per_gpu", "cpu_util_pct", "host_mem_peak_pct"),
    *("slots", "used_per_slot", "twice_cpus_per_slot"),
)
# Of the GPUs that met a rule's conditions. For its wording only.
MATCH_NAMES = ("matched_count", "gpu_names", "node_names")


def gpu_figures(
    summary: JobSummary, min_coverage_pct: float, serious_xids: tuple[str, ...]
) -> list[Figures]:
    gpus = [_gpu(gpu, summary, min_coverage_pct, serious_xids) for gpu in summary["gpus"]]
    used = sorted(filter(_is_judged_on_its_level, gpus), key=lambda gpu: gpu["util_mean_pct"])
    # Only the middle two or three decide the median of all but one.
    skipped = max(len(used) // 2 - 1, 0)
    middle = [gpu["util_mean_pct"] for gpu in used[skipped : len(used) - skipped]]
    for rank, gpu in enumerate(used if used[1:] else ()):
        own = min(max(rank - skipped, 0), len(middle) - 1)
        gpu["others_util_pct"] = median(middle[:own] + middle[own + 1 :])
        gpu["lead_points"] = round(gpu["util_mean_pct"] - gpu["others_util_pct"], 3)
    return gpus


def job_figures(summary: JobSummary, gpus: list[Figures], min_coverage_pct: float) -> Figures:
    job, totals = summary["job"], summary["totals"]
    judged = [gpu for gpu in gpus if gpu["util_mean_pct"] is not None]
    all_count = max(len(gpus), round((totals["gpus"] or 0) / _mean_fraction(summary)))
    all_judged = bool(judged) and len(judged) == all_count and not summary["nodes"]["missing"]
    figures: Figures = dict.fromkeys((*JOB_TEXTS, *JOB_NUMBERS)) | {
        **{name: job[name] for name in ("name", "user", "account", "partition", "qos")},
        "id": job["display_id"],
        "state": job["state"],
        "scheduler": job["scheduler"],
        "interactive": _word(job["interactive"]),
        "running": _word(not summary["final"]),
        "all_judged": _word(all_judged),
        "held_s": job["held_s"],
        "time_limit_s": job["time_limit_s"],
        "gpu_count": all_count,
        "node_count": summary["nodes"]["expected"],
        "gpu_hours": totals["gpu_hours"],
        **_host(summary, all_count),
    }
    memories = [gpu for gpu in gpus if gpu["mem_peak_pct"] is not None]
    if memories and _percent(len(memories), all_count) >= min_coverage_pct:
        figures["mem_peak_pct"] = max(gpu["mem_peak_pct"] for gpu in memories)
        figures["mem_peak_mib"] = max(gpu["mem_peak_mib"] for gpu in memories)
    judged_s = sum(gpu["measured_s"] for gpu in judged)
    if judged and _percent(judged_s, all_count * job["held_s"]) >= min_coverage_pct:
        figures |= _over_time(judged, job["held_s"], job["time_limit_s"])
        figures["idle_gpu_hours"] = totals["idle_gpu_hours"]
    if all_judged:
        figures |= _layout(judged)
    if slots := job["slots"]:
        used_count, cpus = figures["used_count"], figures["cpus"]
        figures["slots"] = slots
        figures["twice_cpus_per_slot"] = cpus and math.ceil(2 * cpus / slots)
        if used_count and used_count % slots == 0:
            figures["used_per_slot"] = used_count // slots
    return figures


def errors_of(gpu: Gpu, serious_xids: tuple[str, ...]) -> list[str]:
    counted = [units.count(gpu["ecc_uncorrected"], "uncorrected memory error")]
    xids = [f"Xid {code}" for code in gpu["xid_errors"] or () if code in serious_xids]
    return (counted if gpu["ecc_uncorrected"] else []) + xids


def _gpu(
    gpu: Gpu, summary: JobSummary, min_coverage_pct: float, serious_xids: tuple[str, ...]
) -> Figures:
    stored: Figures = dict(gpu)
    job = summary["job"]
    is_covered = gpu["measured_s"] > 0 and gpu["coverage_pct"] >= min_coverage_pct
    memory_s = gpu["measured_s"] if gpu["mem_measured_s"] is None else gpu["mem_measured_s"]
    activity_s = gpu["activity_measured_s"] or 0
    is_whole_card = gpu["sharing"] == "none"
    # While the job was suspended, the load may have been another job's.
    is_own_load = not job["suspended_s"]
    trusted = {
        _OF_THE_JOB: is_covered and is_own_load,
        _ACTIVITY: _percent(activity_s, job["held_s"]) >= min_coverage_pct and is_own_load,
        _OF_THE_CARD: is_covered and is_own_load and is_whole_card,
        _MEMORY: _percent(memory_s, job["held_s"]) >= min_coverage_pct and is_own_load,
        _ERRORS: is_covered and is_whole_card,
    }
    figures: Figures = dict.fromkeys((*GPU_TEXTS, *GPU_NUMBERS))
    figures |= {name: stored[name] for name in ("node", "name", "sharing", "uuid", "measured_s")}
    figures |= {name: stored[name] for names, ok in trusted.items() if ok for name in names}
    if gpu["node"] in summary["nodes"]["partial"]:
        figures["idle_tail_s"] = None
    for share, seconds in _SHARES.items():
        if figures[seconds] is not None:
            figures[share] = _percent(figures[seconds], gpu["measured_s"])
    if figures["mem_peak_mib"] is not None and figures["mem_total_mib"]:
        figures["mem_peak_pct"] = _percent(figures["mem_peak_mib"], figures["mem_total_mib"])
    if trusted[_ERRORS] and (gpu["ecc_uncorrected"], gpu["xid_errors"]) != (None, None):
        xid_count = sum((gpu["xid_errors"] or {}).get(code, 0) for code in serious_xids)
        figures["serious_errors"] = (gpu["ecc_uncorrected"] or 0) + xid_count
        figures["errors"] = ", ".join(errors_of(gpu, serious_xids)) or "none"
    return figures


def _is_used(gpu: Figures) -> bool:
    if gpu["util_mean_pct"] is None:
        return False
    return bool(gpu["util_mean_pct"] >= 1 or (gpu["idle_pct"] or 0) < 99.9)


def _is_judged_on_its_level(gpu: Figures) -> bool:
    """A shard's utilization is of the whole card, and low for a job that uses all its share."""
    return _is_used(gpu) and gpu["sharing"] in ("none", "mig")


def _over_time(judged: list[Figures], held_s: float, time_limit_s: float | None) -> Figures:
    """The job counts as idle only as long as its busiest GPU was."""
    used = list(filter(_is_used, judged))
    figures: Figures = {
        "util_mean_pct": fmean(gpu["util_mean_pct"] for gpu in judged),
        "active_util_pct": (
            fmean(map(_active_util_pct, used))
            if used and all(map(_is_judged_on_its_level, used))
            else None
        ),
        "idle_s": _least(gpu["idle_s"] for gpu in judged),
        "idle_start_s": _least(gpu["idle_start_s"] for gpu in used),
        "idle_tail_s": _least(gpu["idle_tail_s"] for gpu in used),
        "idle_between_s": _least(map(_idle_between_s, used)),
    }
    for phase in _PHASES:
        if figures[f"{phase}_s"] is not None:
            figures[f"{phase}_pct"] = _percent(figures[f"{phase}_s"], held_s)
    # Half as long again as it was in use, in half hours. Of no use unless that is a cut.
    minutes = 30 * max(math.ceil(1.5 * (held_s - (figures["idle_s"] or 0)) / 1800), 1)
    if minutes * 60 < min(time_limit_s or math.inf, held_s):
        figures["enough_minutes"] = minutes
    return figures


def _active_util_pct(gpu: Figures) -> float:
    """Without the idle start and tail, which have rules of their own."""
    active_s = gpu["measured_s"] - (gpu["idle_start_s"] or 0) - (gpu["idle_tail_s"] or 0)
    util_pct: float = gpu["util_mean_pct"]
    return min(util_pct * gpu["measured_s"] / active_s, 100) if active_s > 1 else util_pct


def _idle_between_s(gpu: Figures) -> float | None:
    if None in (gpu["idle_s"], gpu["idle_start_s"], gpu["idle_tail_s"]):
        return None
    return float(max(gpu["idle_s"] - gpu["idle_start_s"] - gpu["idle_tail_s"], 0))


def _layout(gpus: list[Figures]) -> Figures:
    used = list(filter(_is_used, gpus))
    used_by_node = Counter(gpu["node"] for gpu in used)
    counts = set(used_by_node.values())
    # A slice or shard is asked for by another name than a card.
    are_cards = all(gpu["sharing"] == "none" for gpu in gpus)
    return {
        "used_count": len(used) if are_cards or not used else None,
        "used_per_node": counts.pop() if are_cards and len(counts) == 1 else None,
        "used_node_count": len(used_by_node),
        "unused_node_count": len({gpu["node"] for gpu in gpus}) - len(used_by_node),
        "used_uuids": (
            ",".join(units.short_uuid(gpu["uuid"]) for gpu in used)
            # Our names for AMD GPUs mean nothing to their runtime.
            if used and not any(gpu["uuid"].startswith("AMD-") for gpu in used)
            else None
        ),
    }


def _host(summary: JobSummary, gpu_count: int) -> Figures:
    host = summary["host"]
    if not host or not host["cpus"] or not gpu_count:
        return {}
    return {
        "cpus": host["cpus"],
        "cpus_per_gpu": host["cpus"] / gpu_count,
        "twice_cpus_per_gpu": math.ceil(2 * host["cpus"] / gpu_count),
        "cpu_util_pct": host["cpu_util_pct"],
        "host_mem_peak_pct": host["mem_peak_pct"],
    }


def _mean_fraction(summary: JobSummary) -> float:
    return fmean([gpu["fraction"] for gpu in summary["gpus"]] or [1]) or 1


def _least(values: Iterable[float | None]) -> float | None:
    """None if any is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return min(known) if known and len(known) == len(listed) else None


def _percent(share: float, whole: float) -> float:
    return round(100 * share / whole, 3) if whole else 0.0


def _word(flag: bool | None) -> str:
    return "yes" if flag else "no"
