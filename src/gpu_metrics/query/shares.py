"""Divides a run's hours and energy among its GPUs, and among the nodes that sent nothing."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gpu_metrics.model import hostlist
from gpu_metrics.model.gpu_evidence import evidence_of
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import HOUR_S, Gpu, JobSummary
from gpu_metrics.model.unused import by_kind, weight_of
from gpu_metrics.query.index.schema import AMOUNTS, CAUSE_COLUMNS, LEVELS, OF_ONE_GPU
from gpu_metrics.query.selection import valid_text

Share = dict[str, Any]  # with the columns of OF_ONE_GPU
_BLANK: Share = dict.fromkeys(OF_ONE_GPU)
_ALLOCATED = ("gpus", "gpu_hours")
_EXPLAINED = {cause: column for cause, column in CAUSE_COLUMNS.items() if cause != "unexplained"}
_MEASURED = [name for name in AMOUNTS if name not in (*_ALLOCATED, CAUSE_COLUMNS["unexplained"])]


def shares_of(run: Run, whole: Mapping[str, Any]) -> list[Share]:
    """Their amounts add up to those of `whole`, which is the run's record."""
    if run.summary and run.summary["gpus"]:
        shares = _gpu_shares(run.summary, whole)
    else:
        shares = _even_shares(_nodes_of(run), whole)
    nodes, models, pairs = set(), set(), set()
    for share in shares:
        node, model = pair = share["node"], share["model"]
        share["is_first_of_node"] = node not in nodes
        share["is_first_of_model"] = model not in models
        share["is_first_of_both"] = pair not in pairs
        nodes.add(node)
        models.add(model)
        pairs.add(pair)
    return shares


def _gpu_shares(summary: JobSummary, whole: Mapping[str, Any]) -> list[Share]:
    seen: list[Share] = [
        {**_as_measured(gpu), **evidence}
        for gpu, evidence in zip(summary["gpus"], evidence_of(summary), strict=True)
    ]
    for column in _MEASURED:
        _scale_to(whole[column], seen, column)
    for share in seen:
        if (unused_hours := share["unused_gpu_hours"]) is not None:
            explained_hours = sum(share[column] or 0 for column in _EXPLAINED.values())
            share[CAUSE_COLUMNS["unexplained"]] = max(round(unused_hours - explained_hours, 8), 0)
    # What the scheduler counts beyond the GPUs that were seen is on the nodes that were not.
    rest = {name: max((whole[name] or 0) - sum(s[name] for s in seen), 0) for name in _ALLOCATED}
    missing = summary["nodes"]["missing"]
    shares = seen + (_even_shares(missing, _BLANK | rest) if missing else [])
    for column in _ALLOCATED:
        _scale_to(whole[column], shares, column)
    return shares


def _as_measured(gpu: Gpu) -> Share:
    hours_per_s = weight_of(gpu) / HOUR_S
    mem_mib, total_mib = gpu["mem_peak_mib"], gpu["mem_total_mib"]
    share = _BLANK | {
        "node": valid_text(gpu["node"]),
        "model": gpu["name"] and valid_text(gpu["name"]),
        "uuid": gpu["uuid"] and valid_text(gpu["uuid"]),
        "gpu_number": gpu["number"],
        "is_seen": True,
        "gpus": gpu["fraction"],
        "gpu_hours": gpu["held_s"] * gpu["fraction"] / HOUR_S,
        "measured_gpu_hours": 0
        if gpu["util_mean_pct"] is None
        else gpu["measured_s"] * hours_per_s,
        "idle_gpu_hours": gpu["idle_s"] and gpu["idle_s"] * hours_per_s,
        "unused_gpu_hours": gpu["unused_s"] and gpu["unused_s"] * hours_per_s,
        "energy_j": gpu["energy_j"],
        "util_mean_pct": gpu["util_mean_pct"],
    }
    if mem_mib is not None and total_mib:
        share |= {"mem_peak_mib": mem_mib, "mem_peak_pct": round(100 * mem_mib / total_mib, 2)}
    if gpu["unused_s_by_cause"] is not None:
        by_cause = by_kind(gpu["unused_s_by_cause"])
        for cause, column in _EXPLAINED.items():
            share[column] = by_cause.get(cause, 0) * hours_per_s
    return share


def _scale_to(total: float | None, shares: list[Share], column: str) -> None:
    """In proportion to what each has, or evenly if none has anything."""
    known = [share for share in shares if share[column] is not None] or shares
    if not total:
        for share in known:
            share[column] = total
        return
    own_total = sum(share[column] or 0 for share in known)
    for share in known:
        part = (share[column] or 0) / own_total if own_total else 1 / len(known)
        share[column] = round(total * part, 8)


def _nodes_of(run: Run) -> list[str]:
    """Of a run that has no figures for single GPUs."""
    if run.summary and run.summary["nodes"]["missing"]:
        return run.summary["nodes"]["missing"]
    with suppress(ValueError):
        return hostlist.expand(run.booking.nodes or "") if run.booking else []
    return []


def _even_shares(nodes: list[str], whole: Mapping[str, Any]) -> list[Share]:
    """No scheduler's accounts say how many GPUs a job had on each node."""
    count = len(nodes) or 1
    each = _BLANK | {name: whole[name] and round(whole[name] / count, 8) for name in AMOUNTS}
    each |= {name: whole[name] for name in LEVELS} | {"is_seen": False}
    return [each | {"node": valid_text(node)} for node in nodes] or [each]
