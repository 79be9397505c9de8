"""A job's record in Flux: each node's entry in its KVS, and the memo."""

from collections.abc import Callable
from pathlib import Path
from typing import Literal, TypedDict

from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed, conformed_part
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, JobSummary
from gpu_metrics.model.token import summary_from_token, token_numbers
from gpu_metrics.schedulers.flux.instance import Instance
from gpu_metrics.schedulers.flux.job import FluxJob, ShellNode, ended_with

# The jobtap plugin adds "incomplete".
Status = Literal["off", "measuring", "partial", "complete"]
# In the job's KVS: the path of the store that its checkpoints go to, for the site's policy.
STORE_KEY = "store"


class KvsEntry(TypedDict):
    """A node's part, with what only its shell knows before the job is over."""

    schema: int
    part: NodePart
    wait_status: int | None
    shell_died: bool
    cpu_used_s: float | None


def entry_name(node: ShellNode) -> str:
    return f"rank{node.shell_rank}"


def put_entry(instance: Instance, node: ShellNode, entry: KvsEntry) -> None:
    instance.call("put", entry_name(node), to_json(entry).decode())


def read_entries(
    instance: Instance, job: FluxJob, on_damage: Callable[[str], None]
) -> dict[str, KvsEntry]:
    """By node name."""
    names = [entry_name(node) for node in job.gpu_nodes]
    values = instance.call("values", job.id, names)
    entries = {}
    for node, name, value in zip(job.gpu_nodes, names, values, strict=True):
        origin = Path(f"guest.gpu_metrics.{name}")
        with failure_told(on_damage):
            if value is not None:
                entry = conformed(
                    formats.FLUX_ENTRY.parse(value.encode(), origin), KvsEntry, origin
                )
                entry["part"] = conformed_part(entry["part"], origin)
                entries[node.name] = entry
    return entries


def facts_at_end(job: FluxJob, entries: dict[str, KvsEntry]) -> JobFacts:
    """The memo is due before Flux knows how the job ended, so the shells' word stands in."""
    facts = job.facts
    statuses = [e["wait_status"] for e in entries.values() if e["wait_status"] is not None]
    if facts.end is None and (any(statuses) or len(statuses) == len(job.nodes)):
        facts = ended_with(facts, max(map(_as_the_shell_exits, statuses)))
    if facts.state == "RUNNING":
        has_failed = any(entry["shell_died"] for entry in entries.values())
        facts = facts._replace(state="FAILED" if has_failed else None)
    used_s = [e["cpu_used_s"] for e in entries.values() if e["cpu_used_s"] is not None]
    # A task that was killed has not waited for its children, whose time is then missing.
    if len(used_s) == len(job.nodes) and facts.state == "COMPLETED":
        facts = facts._replace(cpu_used_s=round(sum(used_s), 2))
    return facts


def _as_the_shell_exits(task_status: int) -> int:
    signal = task_status & 0x7F
    return (128 + signal) << 8 if signal else task_status


def post_status(instance: Instance, job: FluxJob, status: Status, **figures: float) -> None:
    """Every key is a fixed identifier: any other would break `flux jobs` for everybody."""
    instance.call(
        "memo", job.id, {"schema": formats.FLUX_MEMO.version, "status": status, **figures}
    )


def post_summary(instance: Instance, job: FluxJob, summary: JobSummary, settings: Settings) -> None:
    figures = token_numbers(summary) if settings.record_field else {}
    if not summary["nodes"]["missing"] and not summary["nodes"]["partial"]:
        post_status(instance, job, "complete", **figures)
        return
    posted = instance.job(job.id).memo
    is_outdone = _numbers(posted).get("nodes_seen", 0) > summary["nodes"]["reported"]
    if posted.get("status") != "complete" and not is_outdone:
        post_status(instance, job, "partial", **figures)


def summary_in_memo(job: FluxJob) -> JobSummary | None:
    pairs = _numbers(job.memo)
    if "gpus" not in pairs or job.facts.start is None:
        return None
    return {**summary_from_token(pairs, job.booking().job), "user_supplied": True}


def _numbers(memo: dict[str, object]) -> dict[str, float]:
    return {
        key: value
        for key, value in memo.items()
        if isinstance(value, int | float) and 0 <= value < 1e15
    }
