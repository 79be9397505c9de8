"""The next request in Flux's options. A slot is a task, unless the job is a Flux instance."""

import math

from gpu_metrics.advice.request.changes import Syntax, reconciled, take_count
from gpu_metrics.advice.request.draft import Draft, Held
from gpu_metrics.model.summary import Job, Request, RequestLine

_OF_INSTANCE = ("--nslots", "--cores-per-slot", "--gpus-per-slot")
_OF_TASKS = ("--ntasks", "--cores-per-task", "--gpus-per-task")
_SHORT = ("-n", "-c", "-g")
_LONG_NAMES = {"-N": "--nodes", "-t": "--time-limit", "-q": "--queue", "-o": "--setopt"}


def flux_lines(
    changes: list[str], request: Request | None, held: Held, job: Job
) -> list[RequestLine]:
    asked = request["options"] if request else {}
    names = next((own for own in (_OF_INSTANCE, _OF_TASKS) if own[0] in asked), _SHORT)
    long_names = dict(zip((*_SHORT, *_OF_INSTANCE, *_OF_TASKS), names * 3, strict=True))
    syntax = Syntax("#flux:", _LONG_NAMES | long_names, (), ("--requires", "-host:"))
    wanted = reconciled(changes, syntax)
    draft = Draft(asked | ({"--queue": job["partition"]} if job["partition"] else {}), syntax)
    slots, cores, gpus = names
    if slots_before := draft.count(slots):
        nodes = take_count(wanted, "--nodes") or held.nodes
        if nodes != held.nodes:
            draft.put("--nodes", nodes)
            _fit_to_nodes(draft, names, slots_before, held)
        draft.put_as_given(wanted)
        has_other_gpus = gpus in wanted or draft.options.get(gpus) != asked.get(gpus)
        if has_other_gpus and "--exclusive" not in wanted:
            _share_the_nodes(draft, names, held, are_cores_chosen=cores in wanted)
    else:
        draft.put_as_given(wanted)
    each = "for each slot" if names is not _OF_TASKS else "for each task"
    scopes = {"--nodes": "", slots: "in all", gpus: each, cores: each}
    scopes |= {"--exclusive": "", "--time-limit": ""}
    return draft.lines(scopes, is_script=bool(request and request["is_script"]), on_command_line=[])


def _fit_to_nodes(draft: Draft, names: tuple[str, ...], slots_before: int, held: Held) -> None:
    """Each node keeps its slots, and the GPUs that they used."""
    slots, _, gpus = names
    nodes = draft.count("--nodes") or held.nodes
    per_node = math.ceil(slots_before / held.nodes)
    draft.put(slots, per_node * nodes, reason="so that each node has as many as before")
    used = held.used_per_node
    if used and used < held.gpus / held.nodes and used % per_node == 0:
        draft.put(gpus, used // per_node)


def _share_the_nodes(
    draft: Draft, names: tuple[str, ...], held: Held, *, are_cores_chosen: bool
) -> None:
    """A job that has its nodes to itself gets all their GPUs, and had all their cores."""
    _, cores, gpus = names
    if "--exclusive" not in draft.options:
        return
    draft.put(gpus, draft.options[gpus], "--exclusive")
    share = (held.cpus or 0) * (draft.count(gpus) or 0) // held.gpus
    if not are_cores_chosen and share > (draft.count(cores) or 1):
        draft.put(cores, share, reason="which is its GPUs' share of a node")
