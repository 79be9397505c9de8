"""The figures that rules may use of a job's CPUs, main memory and I/O."""

import math

from gpu_metrics.advice.cause_figures import Figures
from gpu_metrics.model.host import HostNode
from gpu_metrics.model.summary import JobSummary

NUMBERS = (
    *("cpus", "cpus_per_gpu", "twice_cpus_per_gpu", "cpu_util_pct", "host_mem_peak_pct"),
    *("read_mib", "write_mib", "oom_kills", "node_mem_limit_mib", "more_mem_mib"),
    *(f"node_mem_{what}_{unit}" for what in ("last", "growth") for unit in ("mib", "pct")),
)
TEXTS = ("host_seen", "fullest_node")
# The last stretch can be lost, which in a young job is a third of its time.
_LEAST_SEEN_SHARE = 0.5


def on_host(summary: JobSummary, gpu_count: int) -> Figures:
    host = summary["host"]
    nodes = [node for node in host["nodes"] if node["measured_s"]] if host else []
    figures: Figures = {"host_seen": "yes" if _are_all_seen(summary, nodes) else "no"}
    if host and host["cpus"] and gpu_count:
        figures |= {
            "cpus": host["cpus"],
            "cpus_per_gpu": host["cpus"] / gpu_count,
            "twice_cpus_per_gpu": math.ceil(2 * host["cpus"] / gpu_count),
            "cpu_util_pct": host["cpu_util_pct"],
            "host_mem_peak_pct": host["mem_peak_pct"],
        }
    if not nodes:
        return figures
    # A guess may be a neighbour's kill.
    kills = [node["oom_kills"] or 0 for node in nodes if "oom_kills" not in node["estimated"]]
    return figures | {
        "read_mib": sum(node["read_bytes"] or 0 for node in nodes) / 2**20,
        "write_mib": sum(node["write_bytes"] or 0 for node in nodes) / 2**20,
        "oom_kills": sum(kills) if kills else None,
        **_on_memory(nodes),
    }


def _are_all_seen(summary: JobSummary, nodes: list[HostNode]) -> bool:
    least_s = _LEAST_SEEN_SHARE * summary["job"]["held_s"]
    seen = {
        node["node"]
        for node in nodes
        if node["measured_s"] >= least_s and "cpu_util_pct" not in node["estimated"]
    }
    needed = {gpu["node"] for gpu in summary["gpus"]} - set(summary["nodes"]["left"])
    return bool(seen) and seen >= needed


def _on_memory(nodes: list[HostNode]) -> Figures:
    """Of the node that ended nearest its limit. A sum that passes the limit has counted twice."""
    sizes = [
        (last_mib / limit_mib, last_mib, limit_mib, node)
        for node in nodes
        if (last_mib := node["mem_last_mib"]) and (limit_mib := node["mem_limit_mib"])
        if last_mib <= limit_mib or "mem_peak_mib" not in node["estimated"]
    ]
    if not sizes:
        return {}
    share, last_mib, limit_mib, node = max(sizes, key=lambda size: size[0])
    growth_mib = node["mem_growth_mib"]
    return {
        "fullest_node": node["node"],
        "node_mem_limit_mib": limit_mib,
        "more_mem_mib": None if "mem_limit_mib" in node["estimated"] else 1.5 * limit_mib,
        "node_mem_last_mib": last_mib,
        "node_mem_last_pct": round(100 * share, 3),
        "node_mem_growth_mib": growth_mib,
        "node_mem_growth_pct": growth_mib and round(100 * growth_mib / limit_mib, 3),
    }
