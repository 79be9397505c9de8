"""When all of a job's GPUs stood idle at once, from when each node's did."""

from collections import Counter
from collections.abc import Iterable

from gpu_metrics.model.idle_spells import IdleSpells, thin_out
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import Job, Nodes
from gpu_metrics.model.timeline import offsets_s


def job_idle(parts: list[NodePart], job: Job, nodes: Nodes) -> IdleSpells | None:
    """None if a node's release kept none. While a node is silent, the job is not known to idle."""
    on_nodes = [part["idle"] for part in parts if part["idle"]]
    if len(on_nodes) < len(parts):
        return None
    left, each_nodes = set(nodes["left"]), []
    for part, idle, offset_s in zip(parts, on_nodes, offsets_s(parts, job), strict=True):
        spells_s = [[from_s + offset_s, to_s + offset_s] for from_s, to_s in idle["spells_s"]]
        if part["node"] in left:
            spells_s.append([offset_s + part["updated_at"] - part["measured_from"], job["held_s"]])
        each_nodes.append(spells_s)
    spells_s = [] if set(nodes["missing"]) - left else common_spells(each_nodes)
    staying = [idle for part, idle in zip(parts, on_nodes, strict=True) if part["node"] not in left]
    is_under_way = bool(spells_s) and all(idle["is_under_way"] for idle in staying)
    last = [spells_s.pop()] if is_under_way else []
    unlisted_max_s = max(thin_out(spells_s), *(idle["unlisted_max_s"] for idle in on_nodes))
    return IdleSpells(
        spells_s=spells_s + last, unlisted_max_s=round(unlisted_max_s, 1), is_under_way=is_under_way
    )


def common_spells(lists: Iterable[list[list[float]]]) -> list[list[float]]:
    """The times that lie in a spell of every list. Those of one list do not overlap."""
    changes: Counter[float] = Counter()
    list_count = 0
    for spells_s in lists:
        list_count += 1
        for from_s, to_s in spells_s:
            changes[round(from_s, 1)] += 1
            changes[round(max(to_s, from_s), 1)] -= 1
    common, count, since_s = [], 0, None
    for time_s in sorted(changes):
        count += changes[time_s]
        if count >= list_count and since_s is None:
            since_s = time_s
        elif count < list_count and since_s is not None:
            common.append([since_s, time_s])
            since_s = None
    return common
