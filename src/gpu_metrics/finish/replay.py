"""A GPU's totals once more, from its timeline. They are as coarse as that is."""

from typing import cast

from gpu_metrics.devices.gpu import Levels, Peak, Reading, Span
from gpu_metrics.model.part import GpuPart, NodePart, Timeline
from gpu_metrics.model.stalls import StallLimits
from gpu_metrics.sampler.timeline import SERIES
from gpu_metrics.sampler.totals import GpuTotals


def replayed(
    gpu: GpuPart, timeline: Timeline, until_s: float, method: str, limits: StallLimits | None = None
) -> GpuTotals:
    totals, step_s = GpuTotals(limits), timeline["step_s"]
    series = {level: list(cast(dict[str, list[float | None]], timeline)[level]) for level in SERIES}
    limit_w = gpu["figures"]["power_limit_w"]
    for step in range(max(map(len, series.values()))):
        to_s = min((step + 1) * step_s, until_s)
        if to_s <= step * step_s:
            break
        levels: Levels = {
            level: [Span(to_s, to_s - step * step_s, value, method)]
            for level, values in series.items()
            if step < len(values) and (value := values[step]) is not None
        }
        peaks: dict[Peak, float] = {"power_limit_w": limit_w} if limit_w else {}
        if "mem_used_mib" in levels:
            peaks["mem_peak_mib"] = levels["mem_used_mib"][0].value
        totals.add(Reading(levels, peaks, {}))
    return totals


def with_stalls(part: NodePart, limits: StallLimits) -> NodePart:
    """For the part of an earlier release's sampler, which did not track them."""
    length_s = part["updated_at"] - part["measured_from"]

    def completed(gpu: GpuPart) -> GpuPart:
        if gpu["stalls"] or gpu["waits_s"] is not None or not gpu["timeline"]:
            return gpu
        totals = replayed(gpu, gpu["timeline"], length_s, "", limits)
        return {**gpu, "stalls": totals.stalls.export(length_s)}

    return {**part, "gpus": list(map(completed, part["gpus"]))}
