"""Which of a job's GPUs a step had."""

from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.model import hostlist
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import StepFacts

Place = tuple[str, int]  # a node, and an index in its part's GPUs


class StepGpus(NamedTuple):
    is_known: bool
    # None for all the job's GPUs on the step's nodes, which are too many to list in a wide job.
    some: frozenset[Place] | None = None

    def may_share_with(self, other: "StepGpus") -> bool:
        if frozenset() in (self.some, other.some):
            return False
        return self.some is None or other.some is None or not self.some.isdisjoint(other.some)


def gpus_of(step: StepFacts, parts: Mapping[str, NodePart]) -> StepGpus:
    """By what each node saw of the step, or else by accounting's count, if that is none or all."""
    own = [parts[node] for node in hostlist.expand(step["nodes"]) if node in parts]
    all_count = sum(len(part["gpus"]) for part in own)
    # A step across the components of a heterogeneous job is such as 0+1.
    step_id = step["id"].partition("+")[0]
    seen = {
        part["node"]: indexes
        for part in own
        if (indexes := (part["step_gpus"] or {}).get(step_id)) is not None
    }
    if all(part["node"] in seen for part in own if part["gpus"]):
        if sum(map(len, seen.values())) >= all_count:
            return StepGpus(is_known=True)
        return StepGpus(True, frozenset((node, n) for node in seen for n in seen[node]))
    if step["gpu_count"] == 0:
        return StepGpus(True, frozenset())
    return StepGpus(is_known=step["gpu_count"] == all_count)
