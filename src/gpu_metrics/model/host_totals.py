"""A job's CPUs and main memory over all its nodes, from the samplers and the scheduler."""

from collections.abc import Iterable
from itertools import pairwise
from statistics import median

from gpu_metrics.model.host import HostNode, HostPart
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import Host, JobFacts

# The first of these is left out: every program fills its memory at the start.
_BLOCKS = 5
_LEAST_SHARE_OF_GROWTH = 1 / 8


def host_of(parts: list[NodePart], facts: JobFacts, held_s: float, node_count: int) -> Host | None:
    """The scheduler's CPU time comes first, since it has the last seconds too."""
    given_mib = facts.host_mem_mib and facts.host_mem_mib / node_count
    nodes = [_node(part["node"], part["host"], given_mib) for part in parts if part["host"]]
    if not facts.cpus and not nodes:
        return None
    every = nodes if len(nodes) == node_count else []
    sampled_cpus = _sum(node["cpus"] for node in every)
    cpus = facts.cpus or (sampled_cpus and round(sampled_cpus)) or None
    used_s, util_pct = facts.cpu_used_s, None
    capacity_s = (cpus or 0) * (held_s - (facts.suspended_s or 0))
    if used_s is not None and capacity_s > 0:
        util_pct = round(100 * used_s / capacity_s, 2)
    elif used_s is None and (used_s := _sum(node["cpu_used_s"] for node in every)) is not None:
        used_pct = sum((node["cpu_util_pct"] or 0) * (node["cpus"] or 0) for node in every)
        util_pct = round(used_pct / cpus, 2) if cpus else None
    peaks_mib = (facts.host_mem_peak_mib, _sum(node["mem_peak_mib"] for node in every))
    peak_mib = max((mib for mib in peaks_mib if mib is not None), default=None)
    has_share = peak_mib is not None and facts.host_mem_mib
    return Host(
        cpus=cpus,
        cpu_used_s=used_s,
        cpu_util_pct=util_pct,
        mem_allocated_mib=facts.host_mem_mib,
        mem_peak_mib=peak_mib,
        mem_peak_pct=round(100 * (peak_mib or 0) / (facts.host_mem_mib or 1), 2)
        if has_share
        else None,
        nodes=nodes,
    )


def _node(name: str, part: HostPart, given_mib: float | None) -> HostNode:
    timeline = part["timeline"]
    node: HostNode = {
        "node": name,
        **part["figures"],
        "mem_growth_mib": _steady_growth(timeline["mem_used_mib"]) if timeline else None,
        "unused_s_by_wait": {},
    }
    # With no cgroup, the sampler knows only the node's size. Nodes may be given unlike amounts.
    if given_mib and node["mem_limit_mib"] and "mem_limit_mib" in node["estimated"]:
        node["mem_limit_mib"] = round(min(given_mib, node["mem_limit_mib"]), 1)
        method = "an equal share of what the job was given"
        node["estimated"] = node["estimated"] | {"mem_limit_mib": method}
    return node


def _steady_growth(steps: Iterable[float | None]) -> float | None:
    """Over the last four fifths of the time. It is 0 unless each of them rose above the last."""
    known = [mib for mib in steps if mib]
    if len(known) < 2 * _BLOCKS:
        return None
    edges = [len(known) * block // _BLOCKS for block in range(1, _BLOCKS + 1)]
    levels = [median(known[first:last]) for first, last in pairwise(edges)]
    rises = [after - before for before, after in pairwise(levels)]
    if min(rises) <= _LEAST_SHARE_OF_GROWTH * max(sum(rises), 0):
        return 0.0
    # The medians are those of each fifth's middle.
    return round(sum(rises) * len(levels) / len(rises), 1)


def _sum(values: Iterable[float | None]) -> float | None:
    """None unless all are known."""
    listed = list(values)
    return None if not listed or None in listed else round(sum(filter(None, listed)), 3)
