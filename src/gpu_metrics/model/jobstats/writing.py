"""A run's record from its summary, in a shape that none of jobstats' readers stumbles over.

They take a missing utilization for 0, divide by sizes without looking, and expect at least one
node. So figures that belong together are written together or not at all.
"""

from collections import defaultdict

from gpu_metrics.base.units import short_uuid
from gpu_metrics.model.jobstats.record import (
    BYTES_PER_MIB,
    NO_FIGURES,
    JobRecord,
    NodeRecord,
    encoded,
)
from gpu_metrics.model.summary import Gpu, Host, JobSummary
from gpu_metrics.model.token import token_numbers

# Accounting's field takes 65535. slurmdbd also logs the change, with more words, in one as large.
MAX_WRITTEN_BYTES = 64_000


def format_record(summary: JobSummary, rows: int = 1) -> str:
    """`rows` is as for a token. A job that is too wide for the field keeps only our totals."""
    nodes = _nodes(summary)
    if not nodes:
        return NO_FIGURES
    record = JobRecord(
        nodes=nodes, total_time=round(summary["job"]["held_s"]), gpus=_gpu_count(summary)
    )
    if summary["source"] != "jobstats":
        record["gm1"] = token_numbers(summary, rows)
    text = encoded(record)
    if text and len(text) <= MAX_WRITTEN_BYTES:
        return text
    record["nodes"] = {next(iter(nodes)): {}}
    return encoded(record) or NO_FIGURES


def _gpu_count(summary: JobSummary) -> int:
    """As Slurm counts them, with a part of a card as one, and with those of silent nodes."""
    gpus, cards = summary["gpus"], summary["totals"]["gpus"] or 0
    mean_fraction = sum(gpu["fraction"] for gpu in gpus) / len(gpus) if gpus else 1
    return max(round(cards / (mean_fraction or 1)), len(gpus), 1)


def _nodes(summary: JobSummary) -> dict[str, NodeRecord]:
    nodes: dict[str, NodeRecord] = defaultdict(NodeRecord)
    for gpu in summary["gpus"]:
        _add_gpu(nodes[gpu["node"]], gpu)
    if host := summary["host"]:
        for figures in host["nodes"]:
            # With no limit of the job's, and no word from Slurm, it is the whole node's size.
            is_jobs = host["mem_allocated_mib"] or "mem_limit_mib" not in figures["estimated"]
            node = nodes[figures["node"]]
            _add_cpus(node, figures["cpus"], figures["cpu_used_s"])
            _add_memory(node, figures["mem_peak_mib"], figures["mem_limit_mib"] if is_jobs else 0)
        _prefer_whole_job(nodes, host)
    return {**nodes, **{name: nodes[name] for name in summary["nodes"]["missing"]}}


def _prefer_whole_job(nodes: dict[str, NodeRecord], host: Host) -> None:
    """Where one node had all the job's CPUs, the report's totals are its own, and more complete."""
    if len(nodes) == len(host["nodes"]) == 1 and host["nodes"][0]["cpus"] == host["cpus"]:
        (node,) = nodes.values()
        _add_cpus(node, host["cpus"], host["cpu_used_s"])
        _add_memory(node, host["mem_peak_mib"], host["mem_allocated_mib"])


def _add_gpu(node: NodeRecord, gpu: Gpu) -> None:
    util_pct, peak_mib, total_mib = gpu["util_mean_pct"], gpu["mem_peak_mib"], gpu["mem_total_mib"]
    if util_pct is None or peak_mib is None or not total_mib:
        return
    utils = node.setdefault("gpu_utilization", {})
    key = _key_of(gpu, taken=utils)
    utils[key] = round(util_pct, 1)
    node.setdefault("gpu_used_memory", {})[key] = _bytes(min(peak_mib, total_mib))
    node.setdefault("gpu_total_memory", {})[key] = _bytes(total_mib)


def _key_of(gpu: Gpu, taken: dict[str, float]) -> str:
    """As reports name it. jobstats has the device file's number here, which no summary keeps."""
    if gpu["number"] is not None:
        key = str(gpu["number"])
    else:
        key = short_uuid(gpu["uuid"]) if gpu["uuid"] else "GPU"
    return f"{key}.{len(taken)}" if key in taken else key


def _add_cpus(node: NodeRecord, cpus: int | None, used_s: float | None) -> None:
    if cpus and used_s is not None:
        node.update({"cpus": cpus, "total_time": round(used_s, 1)})


def _add_memory(node: NodeRecord, peak_mib: float | None, limit_mib: float | None) -> None:
    if limit_mib and peak_mib is not None:
        node.update({"used_memory": _bytes(peak_mib), "total_memory": _bytes(limit_mib)})


def _bytes(size_mib: float) -> int:
    return round(size_mib * BYTES_PER_MIB)
