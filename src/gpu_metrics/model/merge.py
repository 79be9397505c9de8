"""From the nodes' parts to a job's summary."""

import json
from collections.abc import Iterable
from functools import cache

from gpu_metrics.model import formats, hostlist
from gpu_metrics.model.holding import Holding, Unseen
from gpu_metrics.model.host_totals import host_of
from gpu_metrics.model.job_idle import job_idle
from gpu_metrics.model.job_stalls import job_stalls, transfers_of, true_stalls
from gpu_metrics.model.part import GpuFigures, GpuPart, NodePart
from gpu_metrics.model.stalls import Spell
from gpu_metrics.model.steps import step_figures
from gpu_metrics.model.summary import (
    HOUR_S,
    Gpu,
    Job,
    JobFacts,
    JobProcess,
    JobSummary,
    Nodes,
    Timestamp,
    Totals,
    job_of,
    to_rfc3339,
)
from gpu_metrics.model.unused import unused_hours, unused_s, weight_of

MAX_PROCESSES = 32
MAX_MPS_CLIENTS = 256
_UNKNOWN = "not measured"
_WITHOUT_SUSPENSION = "without the idle time for which the job was suspended"


def newest_per_node(parts: Iterable[NodePart]) -> list[NodePart]:
    """Each node's best part, in the job's node order, whatever order they came in."""
    by_node: dict[str, NodePart] = {}
    for part in parts:
        by_node[part["node"]] = _better(part, by_node.get(part["node"], part))
    newest = max(by_node.values(), key=_rank)
    order = {node: n for n, node in enumerate(hostlist.expand(newest["job"]["nodes"]))}
    return [by_node[node] for node in sorted(by_node, key=lambda n: (order.get(n, len(order)), n))]


def _rank(part: NodePart) -> tuple[bool, bool, float, str]:
    has_readings = part["updated_at"] > part["started_at"]
    return has_readings, part["final"], part["updated_at"], part["node"]


def _better(one: NodePart, other: NodePart) -> NodePart:
    if _rank(one) == _rank(other) and one != other:
        return max(one, other, key=lambda part: json.dumps(part, sort_keys=True, default=list))
    return max(one, other, key=_rank)


def merge(parts: Iterable[NodePart], facts: JobFacts, *, final: bool) -> JobSummary:
    parts = newest_per_node(parts)
    holding = Holding(parts, facts)
    transfers = transfers_of(parts)
    gpus = [gpu for part in parts for gpu in _gpus(part, holding, transfers)]
    nodes = _nodes(parts, holding, final)
    notes = [f"{part['node']}: {note}" for part in parts for note in part["notes"]]

    unseen = holding.unseen(nodes["missing"])
    if unseen.is_guess:
        notes.append("The GPU count assumes that nodes with no figures were like the others.")
    if facts.suspended_s:
        notes.append(
            f"The job was suspended for {facts.suspended_s:.0f} s, which count as neither held "
            "nor idle. The figures include whatever other jobs did on its GPUs meanwhile."
        )
    if holding.overtime_s:
        notes.append(
            f"The GPUs were released {holding.overtime_s:.0f} s after the end that the scheduler "
            "gives for the job. The GPU-hours and the figures include that time."
        )
    job = _job(parts, facts, holding.job_s, final)
    steps = step_figures(facts.steps or [], parts, job)
    if (facts.step_count or 0) > len(steps):
        notes.append(f"Of the job's {facts.step_count} steps, the longest {len(steps)} are kept.")
    return JobSummary(
        schema=formats.SUMMARY.version,
        verdict=None,
        totals=_totals(gpus, unseen),
        simulated=any(part["simulated"] for part in parts),
        final=final,
        revision=None,
        updated_at=to_rfc3339(max(part["updated_at"] for part in parts)),
        source="parts",
        user_supplied=bool(facts.user_supplied),
        job=job,
        nodes=nodes,
        host=host_of(parts, facts, holding.job_s, hostlist.count(parts[0]["job"]["nodes"])),
        footprint=None,
        gpus=gpus,
        processes=_processes(parts),
        steps=steps,
        phases=[],
        progress=None,
        stalls=job_stalls(gpus),
        idle=job_idle(parts, job, nodes),
        slowdown=None,
        advice=[],
        advice_basis=None,
        next_request=[],
        earlier_runs=[],
        notes=notes,
    )


def _job(parts: list[NodePart], facts: JobFacts, held_s: float, final: bool) -> Job:
    run = parts[0]["job"]
    end = facts.end or max(part["updated_at"] for part in parts)
    start = facts.start or min(part["started_at"] for part in parts)
    return job_of(
        facts._replace(start=start, end=end if final else None),
        scheduler=run["scheduler"],
        cluster=run["cluster"],
        raw_id=run["id"],
        restart=run["restart"],
        user=run["user"],
        uid=run["uid"],
        partition=run["partition"],
        held_s=held_s,
    )


def _nodes(parts: list[NodePart], holding: Holding, final: bool) -> Nodes:
    reported = {part["node"] for part in parts}
    missing = [node for node in hostlist.expand(parts[0]["job"]["nodes"]) if node not in reported]
    if accounts_for_all_gpus(parts, holding.gpu_count):
        missing = []
    return Nodes(
        expected=len(parts) + len(missing),
        reported=len(parts),
        missing=missing,
        partial=[part["node"] for part in parts if final and not part["final"]],
        left=[node for node in holding.left_at if node in reported or node in missing],
    )


def accounts_for_all_gpus(parts: list[NodePart], gpu_count: int | None) -> bool:
    """If so, the job's other nodes gave it no GPU, and have nothing to report."""
    return gpu_count is not None and sum(len(part["gpus"]) for part in parts) >= gpu_count


def _gpus(part: NodePart, holding: Holding, transfers: list[Spell]) -> list[Gpu]:
    start, end = part["measured_from"], part["updated_at"]
    held_s, suspended_s = holding.held_s(part["node"]), holding.suspended_s(part["node"])

    @cache  # a node's GPUs then share their texts
    def time_of(reading_s: float | None, otherwise: float) -> Timestamp:
        return to_rfc3339(otherwise if reading_s is None else min(start + max(reading_s, 0), end))

    def merged(gpu: GpuPart) -> Gpu:
        figures = _without_suspension(gpu["figures"], suspended_s)
        stalls, stalled_s, spun_s = true_stalls(gpu, start, transfers)
        whole: Gpu = {
            "node": part["node"],
            **figures,
            "held_s": round(held_s, 3),
            "coverage_pct": round(min(_percent(figures["measured_s"], held_s), 100), 2),
            "measured_from": time_of(gpu["first_reading_s"], start),
            "measured_to": time_of(gpu["last_reading_s"], end),
            "stalled_s": stalled_s,
            "stalls": stalls,
            "unused_s": unused_s(figures, spun_s),
            "unused_s_by_cause": None,
        }
        reasons = figures["unavailable"]
        if stalled_s is None:
            whole["unavailable"] = reasons | {"stalled_s": reasons.get("spinning_s", _UNKNOWN)}
        if whole["unused_s"] is None:
            why = reasons.get("util_mean_pct", _UNKNOWN)
            unknown = dict.fromkeys(("unused_s", "unused_s_by_cause"), why)
            whole["unavailable"] = whole["unavailable"] | unknown
        return whole

    return list(map(merged, part["gpus"]))


def _without_suspension(figures: GpuFigures, suspended_s: float) -> GpuFigures:
    """A suspended job's GPU stands idle, unless another job has it."""
    paused_s = min(suspended_s, figures["idle_s"] or 0)
    own_s = figures["measured_s"] - paused_s
    if not paused_s or own_s <= 0:
        return figures
    own = figures.copy()
    own["measured_s"], own["idle_s"] = round(own_s, 3), round((own["idle_s"] or 0) - paused_s, 3)
    for field in ("util_mean_pct", "busy_pct"):
        if (pct := figures[field]) is not None:
            own[field] = round(min(pct * figures["measured_s"] / own_s, 100), 3)
            own["estimated"] = own["estimated"] | {field: _WITHOUT_SUSPENSION}
    return own


def _processes(parts: list[NodePart]) -> list[JobProcess]:
    """The fullest first: the top ones, and the MPS clients."""
    every: list[JobProcess] = [
        {"node": part["node"], "uuid": gpu["figures"]["uuid"], **process}
        for part in parts
        for gpu in part["gpus"]
        for process in gpu["processes"]
    ]
    every.sort(key=lambda process: -(process["mem_peak_mib"] or 0))
    clients = [process for process in every[MAX_PROCESSES:] if process["mps_client"]]
    return every[:MAX_PROCESSES] + clients[:MAX_MPS_CLIENTS]


def _totals(gpus: list[Gpu], unseen: Unseen) -> Totals:
    seen_cards = sum(gpu["fraction"] for gpu in gpus)
    mean_fraction = seen_cards / len(gpus) if gpus else 1
    cards = round(seen_cards + unseen.gpu_count * mean_fraction, 4)
    held_s = sum(gpu["held_s"] * gpu["fraction"] for gpu in gpus) + unseen.held_s * mean_fraction
    weights = list(map(weight_of, gpus))
    utils = [
        (gpu["util_mean_pct"], gpu["measured_s"] * weight)
        for gpu, weight in zip(gpus, weights, strict=True)
        if gpu["util_mean_pct"] is not None
    ]
    measured_s = sum(weight_s for _, weight_s in utils)
    busy_pct_s = sum(util_pct * weight_s for util_pct, weight_s in utils)
    idle_s = [
        gpu["idle_s"] * weight
        for gpu, weight in zip(gpus, weights, strict=True)
        if gpu["idle_s"] is not None
    ]
    energies_j = [gpu["energy_j"] for gpu in gpus if gpu["energy_j"] is not None]
    memories = [
        (_percent(gpu["mem_peak_mib"], gpu["mem_total_mib"]), gpu["mem_peak_mib"])
        for gpu in gpus
        if gpu["mem_peak_mib"] is not None and gpu["mem_total_mib"]
    ]
    return Totals(
        gpus=(int(cards) if cards == int(cards) else cards) or None,
        gpu_hours=_hours(held_s) if cards else None,
        measured_gpu_hours=_hours(measured_s),
        coverage_pct=round(_percent(measured_s, held_s), 2),
        idle_gpu_hours=_hours(sum(idle_s)) if idle_s else None,
        util_mean_pct=round(busy_pct_s / measured_s, 2) if measured_s else None,
        mem_peak_mib=max(memories)[1] if memories else None,
        mem_peak_pct=round(max(memories)[0], 2) if memories else None,
        energy_j=round(sum(energies_j), 1) if energies_j else None,
        unused_gpu_hours=unused_hours(gpus),
        unused_by_cause=None,
    )


def _percent(share: float, whole: float) -> float:
    return 100 * share / whole if whole else 0.0


def _hours(seconds: float) -> float:
    return round(seconds / HOUR_S, 8)
