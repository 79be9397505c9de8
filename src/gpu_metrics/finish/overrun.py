"""Cuts the part of a sampler that outlived its job, whose GPUs may have gone to the next."""

from typing import cast

from gpu_metrics.config.duration import MAX_INTERVAL_S
from gpu_metrics.devices.gpu import Peak, Reading, Span
from gpu_metrics.model.part import GpuFigures, GpuPart, NodePart, Timeline
from gpu_metrics.model.timeline import TICK_S
from gpu_metrics.sampler.figures import figures_of
from gpu_metrics.sampler.timeline import SERIES
from gpu_metrics.sampler.totals import GpuTotals

METHOD = "read off the timeline up to the job's end"
LOST = "the sampler ran on past the job's end, and the job's own part is not known"
NOTE = "No Epilog came to stop the sampler, so its figures were cut at the job's end."
# A cut costs the figures that have no timeline, which is not worth it for less.
NEGLIGIBLE_SHARE = 0.01
_OF_THE_CARD = ("mem_total_mib", "power_limit_w", "pcie_lanes", "pcie_gt_per_s")


def within_job(part: NodePart, job_end: float | None) -> NodePart:
    if not part["outlived_job"] or job_end is None:
        return part
    own_s = max(job_end - (part["clock_step_s"] or 0) - part["measured_from"], 0)
    over_s = part["updated_at"] - part["measured_from"] - own_s
    if over_s <= TICK_S or any(note.startswith("No Epilog") for note in part["notes"]):
        return part
    if over_s <= own_s * NEGLIGIBLE_SHARE:
        note = f"No Epilog came, so the figures include {over_s:.0f} s after the job's end."
        return {**part, "notes": [*part["notes"], note]}
    # A reading speaks for the time since the one before, so the last before the end is the limit.
    sure_s = max(own_s - MAX_INTERVAL_S, own_s * 2 / 3)
    return {
        **part,
        "updated_at": part["measured_from"] + own_s,
        "gpus": [_cut(gpu, sure_s) for gpu in part["gpus"]],
        "notes": [*part["notes"], NOTE],
    }


def _cut(gpu: GpuPart, own_s: float) -> GpuPart:
    if gpu["timeline"] is None:
        return gpu
    totals = _replayed(gpu["timeline"], own_s)
    before = cast(dict[str, object], gpu["figures"])
    values, _, estimated = figures_of(totals, (0, own_s), {}, LOST)
    for field in _OF_THE_CARD:
        del values[field]
    values |= {field: None for field in before if field.startswith("device_")}
    # What was unknown before keeps its reason.
    unavailable = {field: LOST for field, value in values.items() if value is None}
    figures = {
        **before,
        **values,
        "measured_s": round(totals.levels["util_pct"].covered_s, 3),
        "unavailable": unavailable | gpu["figures"]["unavailable"],
        "estimated": estimated | ({"mem_peak_mib": METHOD} if values["mem_peak_mib"] else {}),
    }
    timeline = totals.timeline.export()
    return {**gpu, "figures": cast(GpuFigures, figures), "timeline": timeline}


def _replayed(timeline: Timeline, own_s: float) -> GpuTotals:
    totals, step_s = GpuTotals(), timeline["step_s"]
    series = cast(dict[str, list[float | None]], timeline)
    for level in SERIES:
        for step, value in enumerate(series[level][: int(own_s / step_s)]):
            if value is not None:
                peaks: dict[Peak, float] = {"mem_peak_mib": value} if "mem_used" in level else {}
                span = Span((step + 1) * step_s, step_s, value, METHOD)
                totals.add(Reading({level: [span]}, peaks, {}))
    return totals
