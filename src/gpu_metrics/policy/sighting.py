"""What a running job's checkpoints show, if they can be trusted with the job's life.

These rules are stricter than those of any report.
"""

from collections import Counter
from typing import Literal, NamedTuple, TypedDict

from gpu_metrics.base import units
from gpu_metrics.model.checkpoint_rate import period_s
from gpu_metrics.model.job_stalls import spell_of, transfers_of, true_stalls
from gpu_metrics.model.part import GpuFigures, GpuPart, NodePart
from gpu_metrics.model.stalls import Spell
from gpu_metrics.policy.decision import Lull
from gpu_metrics.sampler.idle import MAX_EDGE_GAP_S, WINDOW_S
from gpu_metrics.sampler.share import BY_ACTIVITY
from gpu_metrics.schedulers.control import RunningJob

# By which the clocks of the nodes, the controller and this host may differ.
MAX_SKEW_S = 5.0
# On top of a node's period: file systems cache what they know of a file for up to a minute.
_FRESH_MARGIN_S = 75
# A node's notes are how it tells of other people's processes, of readings that contradict each
# other, and of doubt about which GPUs are the job's. So any note is a doubt, but for these.
_HARMLESS_NOTES = (
    "The program told of its phases",
    "Some of what the program told",
    "The job's --gpu-metrics value was not valid",
    "The job's option was ignored",
)
_OF_UTILIZATION = ("util_mean_pct", "busy_pct", "idle_tail_s")


class Doubt(Exception):
    """Why nothing may be done. It names no job, so that jobs with one reason can share a line."""


class SeenGpu(TypedDict):
    node: str
    uuid: str | None
    state: Literal["idle", "stalled", "working"]
    since: float  # in that state, unless it is working; epoch seconds, as is the next
    until: float


class JobSighting(NamedTuple):
    gpus: list[SeenGpu]
    gpu_count: float  # in whole GPUs
    lull: Lull | None  # of the whole job
    unused: Lull | None  # of the GPU that has been idle longest, while another works


def sight(job: RunningJob, parts: list[NodePart], now: float) -> JobSighting:
    """Raises a Doubt unless every GPU has fresh and sound figures of this very run."""
    # The others have left a job that shrank.
    nodes = set(job.nodes)
    parts = [part for part in parts if part["node"] in nodes]
    for part in parts:
        _check_node(job, part, now)
    _check_complete(job, parts)
    transfers = transfers_of(parts)
    gpus = [_seen(part, gpu, transfers) for part in parts for gpu in part["gpus"]]
    gpu_count = sum(gpu["figures"]["fraction"] for part in parts for gpu in part["gpus"])
    states = {gpu["state"] for gpu in gpus}
    lull = unused = None
    if "working" not in states:
        since, until = max(gpu["since"] for gpu in gpus), min(gpu["until"] for gpu in gpus)
        lull = Lull("hung" if "stalled" in states else "idle", since, until)
    elif idle := [gpu for gpu in gpus if gpu["state"] == "idle"]:
        longest = min(idle, key=lambda gpu: gpu["since"])
        unused = Lull("unused_gpus", longest["since"], longest["until"])
    return JobSighting(gpus, gpu_count, lull, unused)


def _check_complete(job: RunningJob, parts: list[NodePart]) -> None:
    count = sum(len(part["gpus"]) for part in parts)
    reports = Counter(part["node"] for part in parts)
    if not count:
        raise Doubt("there are no figures")
    if max(reports.values()) > 1:
        raise Doubt("a node has two sets of figures")
    # A node may have no GPU of the job's. Only the scheduler's count can show that.
    if len(reports) < len(set(job.nodes)) and count != job.gpu_count:
        raise Doubt("a node has sent no figures")
    if count < (job.gpu_count or 0):
        raise Doubt("a GPU has no figures")


def _check_node(job: RunningJob, part: NodePart, now: float) -> None:
    theirs = part["job"]
    if (theirs["id"], theirs["uid"], theirs["restart"]) != (job.id, job.uid, job.restart):
        raise Doubt("the figures are of another run")
    if part["started_at"] < job.start - MAX_SKEW_S:
        raise Doubt("the figures began before the run: they are another's, or a clock is behind")
    if part["simulated"]:
        raise Doubt("the figures are simulated")
    if part["final"] or part["outlived_job"]:
        raise Doubt("a node has stopped measuring")
    if part["clock_step_s"] is not None:
        raise Doubt("a node's clock has stepped")
    if part["updated_at"] > now + MAX_SKEW_S:
        raise Doubt("the figures are dated in the future")
    oldest_s = period_s(len(job.nodes)) + _FRESH_MARGIN_S
    if part["updated_at"] < now - oldest_s:
        raise Doubt(f"the figures are over {units.duration(oldest_s)} old")
    if part["idle"] is None:
        raise Doubt("an earlier release measures it")
    for gpu in part["gpus"]:
        _check_gpu(gpu["figures"])
        if gpu["last_reading_s"] is None or _last_read_at(part, gpu) < now - oldest_s:
            raise Doubt("a GPU is no longer read")
    for note in part["notes"]:
        if not note.startswith(_HARMLESS_NOTES):
            for gpu in part["gpus"]:
                note = note.removeprefix(f"{gpu['figures']['uuid']}: ")
            raise Doubt(f"a note on its GPUs says: {note}")


def _check_gpu(figures: GpuFigures) -> None:
    if figures["faults"] or figures["xid_errors"] or figures["ecc_uncorrected"]:
        raise Doubt("a GPU has had a fault")
    if figures["util_mean_pct"] is None or figures["idle_tail_s"] is None:
        why = figures["unavailable"].get("util_mean_pct", "it is out of sight")
        raise Doubt(f"a GPU's utilization is not known: {why}")
    for field in _OF_UTILIZATION:
        method = figures["estimated"].get(field)
        # There is no other way to know a share, and the sampler gives none that is in doubt.
        if method and not (figures["sharing"] == "shard" and method == BY_ACTIVITY):
            raise Doubt(f"a GPU's utilization is an estimate: {method}")


def _last_read_at(part: NodePart, gpu: GpuPart) -> float:
    return part["measured_from"] + (gpu["last_reading_s"] or 0)


def _seen(part: NodePart, gpu: GpuPart, transfers: list[Spell]) -> SeenGpu:
    read_at, tail_s = _last_read_at(part, gpu), gpu["figures"]["idle_tail_s"] or 0
    seen = SeenGpu(
        node=part["node"],
        uuid=gpu["figures"]["uuid"],
        state="working",
        since=read_at,
        until=read_at,
    )
    if tail_s >= WINDOW_S:
        # Not every reading fetches the utilization. The node's own spell ends at one that did.
        idle, until = part["idle"], read_at - MAX_EDGE_GAP_S
        since = read_at - tail_s
        if idle and idle["is_under_way"] and idle["spells_s"]:
            from_s, to_s = idle["spells_s"][-1]
            since = max(since, part["measured_from"] + from_s)
            until = min(read_at, part["measured_from"] + to_s)
        elif all((each["figures"]["idle_tail_s"] or 0) >= WINDOW_S for each in part["gpus"]):
            # Its node reads more GPUs than it reports, and one of those works.
            return seen
        seen["state"], seen["since"], seen["until"] = "idle", since, until - MAX_SKEW_S
    elif gpu["stalls"] and gpu["stalls"]["is_under_way"] and part["host"]:
        # Without the host's figures, a job that is saving its state would look hung.
        for stall in true_stalls(gpu, part["measured_from"], transfers).stalls:
            if stall["is_under_way"]:
                since, until = spell_of(stall)
                seen["state"], seen["since"], seen["until"] = "stalled", since, until - MAX_SKEW_S
    return seen
