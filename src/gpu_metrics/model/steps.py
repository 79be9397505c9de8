"""Figures for each of a job's steps, cut from the nodes' timelines."""

import itertools
import math
from statistics import fmean
from typing import Literal, NamedTuple

from gpu_metrics.model import hostlist
from gpu_metrics.model.part import MAX_STEPS, GpuFigures, GpuPart, NodePart, Timeline
from gpu_metrics.model.step_gpus import StepGpus, gpus_of
from gpu_metrics.model.summary import Job, Step, StepFacts, to_rfc3339
from gpu_metrics.model.timeline import TICK_S, offsets_s, origin

MAX_OVERLAPS = 10
MAX_UUIDS = 64
GPUS_UNKNOWN = "which GPUs it had is not known"


class _Window(NamedTuple):
    """A step's time on one GPU's timeline."""

    timeline: Timeline
    from_s: float
    to_s: float
    figures: GpuFigures

    def inside(self, series: Literal["util_pct", "mem_used_mib", "power_w"]) -> list[float]:
        """A slice that straddles an edge would bring in a neighbour's work."""
        first = max(math.ceil(self.from_s / self.timeline["step_s"]), 0)
        last = max(math.floor(self.to_s / self.timeline["step_s"]), 0)
        return [value for value in self.timeline[series][first:last] if value is not None]


def longest_steps(steps: list[StepFacts]) -> list[StepFacts]:
    """In order of start, each with the steps that ran beside it on one of its nodes."""
    hosts = {nodes: set(hostlist.expand(nodes)) for nodes in {step["nodes"] for step in steps}}
    kept = sorted(steps, key=lambda step: step["start"] - _end(step))[:MAX_STEPS]
    for step in kept:
        beside = (
            other["id"]
            for other in steps
            if min(_end(step), _end(other)) - max(step["start"], other["start"]) > TICK_S
            and other is not step
            and not hosts[step["nodes"]].isdisjoint(hosts[other["nodes"]])
        )
        step["overlaps"] = list(itertools.islice(beside, MAX_OVERLAPS))
    return sorted(kept, key=lambda step: (step["start"], len(step["id"]), step["id"]))


def step_figures(steps: list[StepFacts], parts: list[NodePart], job: Job) -> list[Step]:
    if not steps:
        return []
    by_node = {part["node"]: part for part in parts}
    offset_of = dict(zip(by_node, offsets_s(parts, job), strict=True))
    gpus_by_step = {step["id"]: gpus_of(step, by_node) for step in steps}
    job_start, figured = origin(parts, job), []
    for step in steps:
        own = gpus_by_step[step["id"]]
        overlaps = [
            other
            for other in step["overlaps"]
            if own.may_share_with(gpus_by_step.get(other, StepGpus(is_known=False)))
        ]
        gpus = [
            (gpu, offset_of[node])
            for node in hostlist.expand(step["nodes"])
            for index, gpu in enumerate(by_node[node]["gpus"] if node in by_node else ())
            if own.some is None or (node, index) in own.some
        ]
        step = {**step, "overlaps": overlaps}
        figured.append(_step(step, own, gpus, job_start, job["held_s"]))
    return figured


def _end(step: StepFacts) -> float:
    return step["end"] or math.inf


def _step(
    step: StepFacts,
    own: StepGpus,
    gpus: list[tuple[GpuPart, float]],
    job_start: float,
    held_s: float,
) -> Step:
    """`gpus` are those that it may have had, each with the offset of its node's timelines."""
    start_s = step["start"] - job_start
    end_s = max(min(_end(step) - job_start, held_s), start_s)
    length_s = step["end"] - step["start"] if step["end"] else end_s - start_s
    windows = [
        _Window(gpu["timeline"], start_s + TICK_S - offset_s, end_s - offset_s, gpu["figures"])
        for gpu, offset_s in gpus
        if gpu["timeline"]
    ]
    is_short = any(
        window.to_s - window.from_s < 2 * window.timeline["step_s"] for window in windows
    )
    reason = "too short for the job's timeline" if is_short else "not measured"
    if own.some == frozenset():
        reason = "it had no GPU"
    elif not own.is_known and len(gpus) > 1 and (step["overlaps"] or step["gpu_count"]):
        # All of them would bring in other steps' work, or GPUs that it did not have.
        windows, reason = [], GPUS_UNKNOWN

    utils = [(sum(pcts), len(pcts)) for window in windows if (pcts := window.inside("util_pct"))]
    util_pct = round(sum(pct for pct, _ in utils) / sum(n for _, n in utils), 2) if utils else None
    mem_mib = max(
        (mib for window in windows for mib in window.inside("mem_used_mib")), default=None
    )
    energies_j = [
        # The step's length is in whole seconds, and can be more than the GPU was measured for.
        min(fmean(powers_w) * length_s, window.figures["energy_j"] or math.inf)
        for window in windows
        if (powers_w := window.inside("power_w"))
    ]
    energy_j = math.floor(10 * sum(energies_j) + 1e-6) / 10 if energies_j else None
    figures = {"util_mean_pct": util_pct, "mem_peak_mib": mem_mib, "energy_j": energy_j}
    unavailable = {field: reason for field, value in figures.items() if value is None}
    if not own.is_known:
        unavailable["uuids"] = GPUS_UNKNOWN
    is_listed = own.some and len(gpus) <= MAX_UUIDS
    return Step(
        id=step["id"],
        name=step["name"],
        state=step["state"],
        exit_code=step["exit_code"],
        start=to_rfc3339(step["start"]),
        end=to_rfc3339(step["end"]) if step["end"] else None,
        held_s=round(length_s, 3),
        nodes=step["nodes"],
        gpu_count=len(gpus) if own.is_known else step["gpu_count"],
        uuids=[gpu["figures"]["uuid"] or "" for gpu, _ in gpus] if is_listed else None,
        overlaps=step["overlaps"],
        util_mean_pct=util_pct,
        mem_peak_mib=mem_mib,
        energy_j=energy_j,
        unavailable=unavailable,
    )
