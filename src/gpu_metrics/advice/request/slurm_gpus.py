"""Puts another number of GPUs in a Slurm request, in whichever way that asked for them."""

import math
import re
from typing import NamedTuple

from gpu_metrics.advice.request.changes import Options
from gpu_metrics.advice.request.draft import Draft, Held

GPU_OPTIONS = ("--gres", "--gpus", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")
_PER_NODE = ("--gres", "--gpus-per-node")
_TYPE_AND_COUNT = re.compile(r"(?:([^:,]+):)?([1-9]\d{0,8})")


class Gpus(NamedTuple):
    type: str | None
    number: int
    is_per_node: bool

    def spelled(self, number: int) -> str:
        return f"{self.type}:{number}" if self.type else str(number)


def take_gpus(wanted: Options) -> Gpus | None:
    """Unless it is one plain number for each node or in all, the option stays in `wanted`."""
    options = [option for option in GPU_OPTIONS if option in wanted]
    if len(options) != 1 or options[0] not in (*_PER_NODE, "--gpus"):
        return None
    listed = _gpus_in(wanted, options[0])
    if len(listed) != 1 or "," in wanted[options[0]]:
        return None
    del wanted[options[0]]
    return listed[0]


def change_gpus(draft: Draft, wanted: Gpus | None, nodes: int, held: Held) -> int:
    """Returns how many the job will then have."""
    as_before = math.ceil(held.gpus * nodes / held.nodes)
    asked = {option: _gpus_in(draft.asked, option) for option in GPU_OPTIONS}
    ways = [option for option in GPU_OPTIONS if asked[option]]
    if wanted is None and (nodes == held.nodes or not ways):
        return as_before
    wanted = wanted or Gpus(None, math.ceil(held.gpus / held.nodes), is_per_node=True)
    types = {gpus.type for listed in asked.values() for gpus in listed}
    # Which type was idle is not known, nor what to replace where no option named the GPUs.
    is_replaceable = ways or draft.asked.keys() & {"--gres", "--exclusive"}
    if (len(types) > 1 and not wanted.type) or not is_replaceable:
        return as_before
    gpus = wanted._replace(type=wanted.type or next(iter(types), None))
    total = gpus.number * nodes if gpus.is_per_node else gpus.number
    if ways == ["--gpus-per-task"] and _share_among_tasks(draft, gpus, total, nodes):
        option = "--gpus-per-task"
    else:
        option = _put_for_nodes_or_job(draft, gpus, total, nodes, ways)
    if total < as_before:
        # With it, a job gets all of a node's GPUs, whatever it asks for.
        draft.put(option, draft.options[option], "--exclusive")
    return total


def _put_for_nodes_or_job(draft: Draft, gpus: Gpus, total: int, nodes: int, ways: list[str]) -> str:
    options = [way for way in ways if way == "--gpus" or (gpus.is_per_node and way in _PER_NODE)]
    if gpus.is_per_node and options == ["--gpus"] and nodes > 1:
        # Or Slurm may spread them unevenly.
        options.append("--gpus-per-node")
    options = options or ["--gres" if gpus.is_per_node else "--gpus"]
    others = [item for item in draft.asked.get("--gres", "").split(",") if _is_other_gres(item)]
    unwanted = [way for way in ways if way not in options and not (way == "--gres" and others)]
    if "--gres" in options:
        others.insert(0, f"gpu:{gpus.spelled(gpus.number)}")
    if others:
        draft.put("--gres", ",".join(others), *(unwanted if "--gres" in options else ()))
    for option in options:
        if option != "--gres":
            draft.put(option, gpus.spelled(total if option == "--gpus" else gpus.number), *unwanted)
    return options[0]


def _share_among_tasks(draft: Draft, gpus: Gpus, total: int, nodes: int) -> bool:
    """With fewer for each task, or else with fewer tasks. False if neither divides evenly."""
    own_number = _gpus_in(draft.asked, "--gpus-per-task")[0].number
    for tasks in (draft.count("--ntasks"), None if total % own_number else total // own_number):
        if not tasks or tasks < nodes or total % tasks:
            continue
        if tasks % nodes == 0 or not gpus.is_per_node:
            draft.put("--gpus-per-task", gpus.spelled(total // tasks))
            if tasks != draft.count("--ntasks"):
                draft.put("--ntasks", tasks)
            if gpus.is_per_node and (nodes > 1 or "--ntasks-per-node" in draft.options):
                draft.put("--ntasks-per-node", tasks // nodes)
            return True
    return False


def _gpus_in(options: Options, option: str) -> list[Gpus]:
    items = options.get(option, "").split(",")
    if option == "--gres":
        items = [item.removeprefix("gpu:") for item in items if item.startswith("gpu:")]
    found = filter(None, map(_TYPE_AND_COUNT.fullmatch, items))
    return [Gpus(each[1], int(each[2]), option in _PER_NODE) for each in found]


def _is_other_gres(item: str) -> bool:
    """Such as a local disk, which the job still needs."""
    return item.partition(":")[0] not in ("", "gpu", "shard", "mps")
