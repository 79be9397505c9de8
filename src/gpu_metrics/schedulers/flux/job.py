"""A job as its resource set, jobspec and eventlog tell it. The jobspec is the user's own text."""

import json
import os
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.files import Damaged
from gpu_metrics.config.settings import user_name
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import JobRun
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.keep import KEEP_NAME
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.row import Booking
from gpu_metrics.model.summary import HOUR_S, JobFacts, Request, job_of
from gpu_metrics.schedulers.flux.ids import as_f58

Json = dict[str, Any]

# In Slurm's spelling, so that one filter serves both.
_STATE_AFTER_EXCEPTION = {"cancel": "CANCELLED", "timeout": "TIMEOUT", "node-failure": "NODE_FAIL"}
_LONGEST_LIMIT_S = 1e10
_LATEST_TIME = 1e10
_MAX_SEEN_CHARS = 500


class ShellNode(NamedTuple):
    """What one of the job's shells has. A host with several brokers has several."""

    shell_rank: int
    name: str
    gpu_ids: list[int]
    core_count: int


class FluxJob(NamedTuple):
    id: int
    cluster: str
    uid: int
    nodes: list[ShellNode]  # none until it has resources
    gpu_host_list: str
    queue: str | None
    work_dir: str
    option: object
    facts: JobFacts
    memo: Json  # what is under gpu_metrics
    keep_option: object = None

    @property
    def gpu_nodes(self) -> list[ShellNode]:
        return [node for node in self.nodes if node.gpu_ids]

    @property
    def key(self) -> RunKey:
        facts = self.facts
        return RunKey(str(self.id), self.uid, 0, facts.submit, facts.start, facts.end)

    def run(self, gid: int, report_dir: str | None = None) -> JobRun:
        return JobRun(
            scheduler="flux",
            cluster=self.cluster,
            id=str(self.id),
            restart=0,
            user=user_name(self.uid),
            uid=self.uid,
            gid=gid,
            partition=self.queue,
            nodes=self.gpu_host_list,
            report_dir=report_dir,
            work_dir=None,
            array_folder=None,
        )

    def booking(self) -> Booking:
        facts = self.facts
        held_s = max((facts.end or clock.epoch_s()) - facts.start, 0) if facts.start else 0
        job = job_of(
            facts,
            scheduler="flux",
            cluster=self.cluster,
            raw_id=str(self.id),
            restart=0,
            user=user_name(self.uid),
            uid=self.uid,
            partition=self.queue,
            held_s=held_s,
        )
        gpu_hours = (facts.gpu_count or 0) * held_s / HOUR_S
        return Booking(job, facts.gpu_count, gpu_hours, nodes=self.gpu_host_list)


def parse_job(job_id: int, documents: Json, cluster: str, parent_id: str | None) -> FluxJob:
    events = [json.loads(line) for line in documents["eventlog"].split("\n") if line]
    jobspec, execution = documents["jobspec"], _at(documents["R"], "execution")
    system = _at(jobspec, "attributes", "system")
    options = _at(system, "shell", "options")
    nodes = _nodes(execution) if execution else []
    gpu_names = [node.name for node in nodes if node.gpu_ids]
    whole_list = ",".join(_at(execution, "nodelist") or ())
    expiration = _at(execution, "expiration")
    command = _text(_at(jobspec, "tasks", 0, "command", 0))
    facts = _from_events(events)._replace(
        display_id=as_f58(job_id),
        name=_text(_at(system, "job", "name")) or (command and os.path.basename(command)),
        account=_text(_at(system, "bank")),
        gpu_count=sum(len(node.gpu_ids) for node in nodes),
        time_limit_s=round(expiration - execution.get("starttime", 0)) if expiration else None,
        interactive=bool(_at(options, "pty", "interactive")),
        parent_id=parent_id,
        cpus=sum(node.core_count for node in nodes),
        slots=_slots(jobspec) if _at(options, "per-resource", "count") is None else None,
        user_supplied=True,
    )
    memo = _memo(events)
    facts = facts._replace(request=_request(jobspec, facts), notice=_notice(memo))
    return FluxJob(
        id=job_id,
        cluster=cluster,
        uid=events[0]["context"]["userid"],
        nodes=nodes,
        gpu_host_list=whole_list
        if hostlist.expand(whole_list) == gpu_names
        else ",".join(gpu_names),
        queue=_text(_at(system, "queue")),
        work_dir=_text(_at(system, "cwd")) or "/",
        option=_at(options, "gpu-metrics"),
        facts=facts,
        memo=memo,
        keep_option=_at(options, KEEP_NAME),
    )


def ended_with(facts: JobFacts, wait_status: int) -> JobFacts:
    """An exception's state stands."""
    code, signal = wait_status >> 8 & 0xFF, wait_status & 0x7F
    state = facts.state if facts.state != "RUNNING" else "FAILED" if wait_status else "COMPLETED"
    return facts._replace(state=state, exit_code=f"{code}:{signal}")


def _from_events(events: list[Json]) -> JobFacts:
    facts = JobFacts(state="PENDING", submit=round(events[0]["timestamp"], 3))
    for event in events:
        name, moment = event["name"], round(event["timestamp"], 3)
        context = event.get("context", {})
        if name == "alloc":
            facts = facts._replace(state="RUNNING", start=moment)
        elif name == "exception" and context["severity"] == 0:
            if facts.state in ("PENDING", "RUNNING"):
                facts = facts._replace(state=_STATE_AFTER_EXCEPTION.get(context["type"], "FAILED"))
        elif name == "finish":
            facts = ended_with(facts, context["status"])._replace(end=moment)
        elif name == "clean":
            facts = facts._replace(end=facts.end or moment)
    return facts


def _memo(events: list[Json]) -> Json:
    memo: Json = {}
    for event in events:
        pairs = _at(event, "context", "gpu_metrics")
        if event["name"] == "memo" and isinstance(pairs, dict):
            memo |= pairs
    return memo


def _notice(memo: Json) -> Notice | None:
    """The job's owner can write its memo too, so one that the policy would not write is dropped."""
    if "notice" not in memo:
        return None
    try:
        notice = conformed(memo["notice"], Notice, Path("memo"))
    except Damaged:
        return None
    are_times = all(0 < t < _LATEST_TIME for t in (notice["issued_at"], notice["cancel_at"] or 1))
    return notice if are_times and len(notice["seen"]) <= _MAX_SEEN_CHARS else None


def _nodes(execution: Json) -> list[ShellNode]:
    children_by_rank = {
        rank: entry["children"] for entry in execution["R_lite"] for rank in _ids(entry["rank"])
    }
    hosts = hostlist.expand(",".join(execution["nodelist"]))
    brokers_by_host = Counter(hosts)
    return [
        ShellNode(
            shell_rank=shell_rank,
            # A host may have several brokers, and each has a part of its own.
            name=host if brokers_by_host[host] == 1 else f"{host}.{rank}",
            gpu_ids=_ids(children_by_rank[rank].get("gpu")),
            core_count=len(_ids(children_by_rank[rank].get("core"))),
        )
        for shell_rank, (rank, host) in enumerate(zip(sorted(children_by_rank), hosts, strict=True))
    ]


def _ids(idset: str | None) -> list[int]:
    bare = (idset or "").strip("[]")
    return list(map(int, hostlist.expand_ranges(bare))) if bare else []


def _slots(jobspec: Json) -> int | None:
    """What -n would be. None for any shape but plain counts of slots, in nodes or not."""
    outer = _at(jobspec, "resources", 0)
    counts = [_at(outer, "count")]
    if total := _at(jobspec, "tasks", 0, "count", "total"):
        counts = [total]
    elif _at(outer, "type") != "slot":
        counts.append(_at(outer, "with", 0, "count"))
    if not all(type(count) is int and count > 0 for count in counts):
        return None
    return int(counts[0] * (counts[1] if counts[1:] else 1))


def _request(jobspec: Json, facts: JobFacts) -> Request | None:
    """In the options of `flux batch` and `flux alloc`, or else in those of `flux run`."""
    if facts.slots is None:
        return None
    outer, command = _at(jobspec, "resources", 0), _at(jobspec, "tasks", 0, "command")
    has_nodes = _at(outer, "type") == "node"
    slot = _at(outer, "with", 0) if has_nodes else outer
    in_slot = {_text(_at(slot, "with", n, "type")): _at(slot, "with", n, "count") for n in (0, 1)}
    is_instance = isinstance(command, list) and command[:2] == ["flux", "broker"]
    each = "slot" if is_instance else "task"
    counts = {
        "--nodes": _at(outer, "count") if has_nodes else None,
        "--nslots" if is_instance else "--ntasks": facts.slots,
        f"--cores-per-{each}": in_slot.get("core"),
        f"--gpus-per-{each}": in_slot.get("gpu"),
    }
    options = {option: str(count) for option, count in counts.items() if type(count) is int}
    if _at(outer, "exclusive") is True:
        options["--exclusive"] = ""
    limit_s = _at(jobspec, "attributes", "system", "duration")
    if type(limit_s) in (int, float) and 0 < limit_s < _LONGEST_LIMIT_S:
        options["--time-limit"] = f"{limit_s:.10g}s" if limit_s % 60 else f"{limit_s / 60:.0f}m"
    is_script = is_instance and "{{tmpdir}}/script" in command
    return Request(options=options, is_script=is_script, on_command_line=[])


def _at(tree: Any, *path: str | int) -> Any:
    try:
        for step in path:
            tree = tree[step]
    except (KeyError, IndexError, TypeError):
        return None
    return tree


def _text(value: object) -> str | None:
    return value[:4096] if isinstance(value, str) else None
