"""The part of a node whose sampler left no checkpoint, or never ran."""

from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.node import NodeRecorder


def unmeasured_part(
    allocation: Allocation, problem: str = "the sampler hung or died before its first reading"
) -> NodePart:
    allocation["numbered_gpus"] = None
    for held in allocation["gpus"]:
        held["problem"] = held["problem"] or problem
    part = NodeRecorder(allocation, {}).part(final=False)
    part["measured_from"] = part["updated_at"] = allocation["started_at"]
    if not part["gpus"]:
        part["notes"].append(problem)
    return part
