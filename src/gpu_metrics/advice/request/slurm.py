"""The next request in Slurm's options, spelled as the job's own was.

What no advice speaks of stays as it was on each node: its tasks, its CPUs and its memory.
"""

import math
import re
from contextlib import suppress

from gpu_metrics.advice.request.changes import Options, Syntax, reconciled, take_count
from gpu_metrics.advice.request.draft import Draft, Held
from gpu_metrics.advice.request.slurm_gpus import GPU_OPTIONS, change_gpus, take_gpus
from gpu_metrics.model import hostlist
from gpu_metrics.model.slurm_options import LONG_NAMES
from gpu_metrics.model.summary import Job, Request, RequestLine

_CPU_OPTIONS = ("--cpus-per-task", "--cpus-per-gpu")
_MEMORY_OPTIONS = ("--mem", "--mem-per-cpu", "--mem-per-gpu")
_SYNTAX = Syntax(
    "#SBATCH", LONG_NAMES, (GPU_OPTIONS, _CPU_OPTIONS, _MEMORY_OPTIONS), ("--exclude", "")
)
_SCOPES = {
    "--nodes": "",
    "--ntasks": "in all",
    "--ntasks-per-node": "for each node",
    "--gres": "for each node",
    "--gpus": "in all",
    "--gpus-per-node": "for each node",
    "--gpus-per-task": "for each task",
    "--gpus-per-socket": "for each socket",
    "--cpus-per-task": "for each task",
    "--cpus-per-gpu": "for each GPU",
    "--mem": "for each node",
    "--mem-per-cpu": "for each CPU",
    "--mem-per-gpu": "for each GPU",
    "--exclusive": "",
    "--time": "",
    "--nodelist": "",
    # squeue --Format has no field for those.
    "--exclude": "together with any nodes that you exclude already",
}
_MIB_PER = {"": 1, "M": 1, "G": 1 << 10, "T": 1 << 20}


def slurm_lines(
    changes: list[str], request: Request | None, held: Held, job: Job
) -> list[RequestLine]:
    wanted = reconciled(changes, _SYNTAX)
    draft = Draft(_asked(request, held, job), _SYNTAX)
    gpus = take_gpus(wanted)
    nodes = take_count(wanted, "--nodes")
    if gpus and not gpus.is_per_node:
        nodes = nodes or min(held.used_nodes or held.nodes, gpus.number)
    nodes = nodes or held.nodes
    if nodes != held.nodes:
        draft.put("--nodes", nodes)
        if tasks := draft.count("--ntasks"):
            reason = "so that each node has as many as before"
            draft.put("--ntasks", math.ceil(tasks * nodes / held.nodes), reason=reason)
    gpu_count = change_gpus(draft, gpus, nodes, held)
    _change_cpus(draft, take_count(wanted, "--cpus-per-gpu"), nodes, gpu_count, held)
    _change_memory(draft, wanted, nodes, gpu_count, held)
    _change_nodes_named(draft, wanted.pop("--exclude", ""), nodes)
    if minutes := take_count(wanted, "--time"):
        draft.put("--time", _clock(60 * minutes))
    draft.put_as_given(wanted)
    _leave_out_defaults(draft, nodes, held)
    return draft.lines(
        _SCOPES,
        is_script=request["is_script"] if request else not job["interactive"],
        on_command_line=request["on_command_line"] if request else [],
    )


def _asked(request: Request | None, held: Held, job: Job) -> Options:
    asked = {"--nodes": str(held.nodes)}
    if request:
        asked |= request["options"]
    elif held.gpus % held.nodes == 0:
        asked["--gres"] = f"gpu:{held.gpus // held.nodes}"
    else:
        asked["--gpus"] = str(held.gpus)
    for option in _MEMORY_OPTIONS:
        if mib := _mib(asked.get(option, "")):
            asked[option] = _size(mib)
    limit = job["time_limit_s"] and _clock(round(job["time_limit_s"]))
    known = {"--time": limit, "--partition": job["partition"], "--qos": job["qos"]}
    return asked | {option: value for option, value in known.items() if value}


def _change_cpus(draft: Draft, per_gpu: int | None, nodes: int, gpu_count: int, held: Held) -> None:
    """Advice counts CPUs for each GPU that was held, since all of them fed those in use.

    Shares are rounded down: one CPU more than was meant may be more than a node has.
    """
    if "--exclusive" in draft.options:
        return
    held_gpus, tasks = held.gpus * nodes / held.nodes, draft.count("--ntasks")
    own_per_gpu = draft.count("--cpus-per-gpu")
    if per_gpu and tasks and not own_per_gpu:
        draft.put("--cpus-per-task", max(math.floor(per_gpu * held_gpus / tasks), 1))
    elif per_gpu:
        draft.put("--cpus-per-gpu", max(math.floor(per_gpu * held_gpus / gpu_count), 1))
    elif own_per_gpu:
        kept = max(math.floor(own_per_gpu * held_gpus / gpu_count), 1)
        draft.put("--cpus-per-gpu", kept, reason="so that the job keeps its CPUs")
    elif "--exclusive" in draft.asked and tasks and held.cpus:
        share = held.cpus * gpu_count // (held.gpus * tasks)
        if share > (draft.count("--cpus-per-task") or 1):
            draft.put("--cpus-per-task", share, reason="which is its GPUs' share of a node")


def _change_memory(draft: Draft, wanted: Options, nodes: int, gpu_count: int, held: Held) -> None:
    option = next((name for name in _MEMORY_OPTIONS if name in draft.asked), "--mem")
    before, after = {
        "--mem": (held.nodes, nodes),
        "--mem-per-gpu": (held.gpus, gpu_count),
        "--mem-per-cpu": (held.cpus, _cpus_after(draft, nodes, gpu_count, held)),
    }[option]
    if not (before and after):
        return
    if node_mib := _mib(wanted.get("--mem", "")):
        del wanted["--mem"]
        draft.put(option, _size(math.ceil(node_mib * nodes / after)))
    elif (own_mib := _mib(draft.asked.get(option, ""))) and "--exclusive" not in draft.asked:
        kept_mib = max(own_mib * before * nodes // (held.nodes * after), 1)
        draft.put(option, _size(kept_mib), reason="so that each node's memory stays the same")


def _cpus_after(draft: Draft, nodes: int, gpu_count: int, held: Held) -> int | None:
    """Slurm may have rounded the job's CPUs up to whole cores, and would do so again."""

    def asked_on_a_node(options: Options, nodes: int, gpu_count: int) -> float:
        if "--cpus-per-gpu" in options:
            return int(options["--cpus-per-gpu"]) * gpu_count / nodes
        return int(options.get("--cpus-per-task", 1)) * int(options.get("--ntasks", nodes)) / nodes

    after = asked_on_a_node(draft.options, nodes, gpu_count)
    if held.cpus and after == asked_on_a_node(draft.asked, held.nodes, held.gpus):
        return math.ceil(held.cpus * nodes / held.nodes)
    return round(after * nodes)


def _change_nodes_named(draft: Draft, to_avoid: str, nodes: int) -> None:
    """Slurm refuses a node that is both named and excluded, and more names than nodes."""
    avoided, named = _hosts(to_avoid), _hosts(draft.asked.get("--nodelist", ""))
    kept = [node for node in named if node not in avoided][:nodes]
    if kept and kept != named:
        draft.put("--nodelist", ",".join(kept))
    if to_avoid:
        draft.put("--exclude", to_avoid, *([] if kept else ["--nodelist"]))


def _leave_out_defaults(draft: Draft, nodes: int, held: Held) -> None:
    """Slurm tells of one task on each node, with one CPU, whether or not they were asked for."""
    tasks = draft.asked.get("--ntasks"), draft.count("--ntasks")
    if tasks == (str(held.nodes), nodes) and "--gpus-per-task" not in draft.options:
        del draft.options["--ntasks"]
    if draft.count("--cpus-per-task") == 1 and draft.asked.get("--cpus-per-task") == "1":
        del draft.options["--cpus-per-task"]


def _hosts(nodes: str) -> list[str]:
    with suppress(ValueError):
        return hostlist.expand(nodes)
    return []


def _mib(size: str) -> int | None:
    found = re.fullmatch(r"(\d{1,12})([MGT]?)B?", size.upper())
    return int(found[1]) * _MIB_PER[found[2]] if found else None


def _size(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib // 1024}G"


def _clock(seconds: int) -> str:
    days, rest = divmod(seconds, 86400)
    time = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}-{time}" if days else time
