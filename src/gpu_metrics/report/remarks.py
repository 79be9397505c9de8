"""What a reader must know to trust the figures: gaps, estimates and faults."""

from collections import defaultdict
from collections.abc import Iterator

from gpu_metrics.model.summary import Gpu, JobSummary
from gpu_metrics.report import units
from gpu_metrics.report.advice import label

_HEADLINE_FIELDS = {"util_mean_pct": "utilization", "mem_peak_mib": "memory", "energy_j": "energy"}
_THROTTLED_WORTH_TELLING = 0.01


def remarks(summary: JobSummary) -> list[str]:
    lines = []
    if missing := summary["nodes"]["missing"]:
        lines.append(
            f"No figures came from {units.some_of(missing)}: nothing here covers its GPUs."
        )
    if partial := summary["nodes"]["partial"]:
        lines.append(f"The figures from {units.some_of(partial)} stop before the job's end.")

    gpus_by_remark = defaultdict(list)
    for gpu in summary["gpus"]:
        for remark in (*_gaps(gpu), *_events(gpu)):
            gpus_by_remark[remark].append(label(gpu))
    for remark, labels in gpus_by_remark.items():
        is_all = 1 < len(labels) == len(summary["gpus"])
        lines.append(f"{'Every GPU' if is_all else units.some_of(labels)}: {remark}.")
    return lines + summary["notes"]


def _gaps(gpu: Gpu) -> Iterator[str]:
    names_by_reason = defaultdict(list)
    for field, name in _HEADLINE_FIELDS.items():
        if field in gpu["unavailable"]:
            names_by_reason[gpu["unavailable"][field]].append(name)
        elif field in gpu["estimated"]:
            yield f"{name} is an estimate: {gpu['estimated'][field]}"
    for reason, names in names_by_reason.items():
        yield f"{', '.join(names)} unavailable: {reason}"
    if gpu["util_mean_pct"] is None and gpu["device_util_mean_pct"] is not None:
        yield f"the whole card was {units.percent(gpu['device_util_mean_pct'])} busy"
    if rejected := gpu["rejected_readings"]:
        yield f"{units.count(rejected, 'impossible reading')} left out"


def _events(gpu: Gpu) -> Iterator[str]:
    if (gpu["throttled_s"] or 0) > max(_THROTTLED_WORTH_TELLING * gpu["measured_s"], 1):
        is_heat = (gpu["throttled_thermal_s"] or 0) > (gpu["throttled_power_s"] or 0)
        cause = "heat" if is_heat else "its power limit"
        yield f"slowed by {cause} for {units.duration(gpu['throttled_s'])}"
    for kind, errors in (
        ("corrected", gpu["ecc_corrected"]),
        ("uncorrected", gpu["ecc_uncorrected"]),
    ):
        if errors:
            yield units.count(errors, f"{kind} memory error")
    for code, times in (gpu["xid_errors"] or {}).items():
        yield f"the driver reported Xid {code}, {units.count(times, 'time')}"
