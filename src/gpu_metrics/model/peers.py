"""Which of a job's GPUs may be compared: those that ran the same steps."""

from collections import defaultdict

from gpu_metrics.model import hostlist
from gpu_metrics.model.summary import JobSummary

# Of the job's time. Less is a chore, such as unpacking on one node.
_LEAST_SHARE = 0.05


def peer_groups(summary: JobSummary) -> list[list[int]]:
    """Indexes in its `gpus`. A GPU whose steps are in doubt is in no group."""
    gpus = summary["gpus"]
    on_node = defaultdict(list)
    for index, gpu in enumerate(gpus):
        on_node[gpu["node"]].append(index)
    steps_of: list[list[str]] = [[] for _ in gpus]
    in_doubt, apart_s = set(), 0.0
    for step in summary["steps"]:
        if step["gpu_count"] in (0, len(gpus)):
            continue
        indexes = [n for node in hostlist.expand(step["nodes"]) for n in on_node.get(node, ())]
        if step["uuids"]:
            indexes = [n for n in indexes if gpus[n]["uuid"] in step["uuids"]]
        elif step["gpu_count"] != len(indexes) and (step["gpu_count"] or step["overlaps"]):
            in_doubt.update(indexes)
        elif len(indexes) == len(gpus):
            continue
        apart_s += step["held_s"]
        for index in indexes:
            steps_of[index].append(step["id"])
    if apart_s < _LEAST_SHARE * summary["job"]["held_s"]:
        return [list(range(len(gpus)))]
    groups = defaultdict(list)
    for index, step_ids in enumerate(steps_of):
        if index not in in_doubt:
            groups[tuple(step_ids)].append(index)
    return list(groups.values())
