"""A run's summary from its record. What a record does not hold is unknown."""

from typing import Any, NamedTuple, cast

from gpu_metrics.model.host import HostNode
from gpu_metrics.model.jobstats.record import (
    BYTES_PER_MIB,
    DamagedRecord,
    JobRecord,
    NodeRecord,
    gpu_keys,
)
from gpu_metrics.model.summary import (
    HOUR_S,
    Gpu,
    Host,
    Job,
    JobSummary,
    Nodes,
    Totals,
    Verdict,
)
from gpu_metrics.model.token import summary_from_token
from gpu_metrics.model.unused import unused_hours
from gpu_metrics.model.verdict import failure_of

_MOST_GPUS_ON_A_NODE = 256
_MOST_WATTS_OF_A_GPU = 10_000
_NO_LIMIT_BYTES = 1 << 60
_ABSENT = "a JS1: record does not hold it"
_NO_UTILIZATION = "jobstats recorded none, as for some MIG slices"
_UNJUDGED = "These figures come from jobstats, and are too few to judge by."
_NOTES = (
    "These figures come from the record that jobstats left in accounting. It holds no idle time, "
    "causes, errors or timeline.",
    "jobstats numbers a GPU as its device file does, such as /dev/nvidia1, and the program may "
    "have known it by another number.",
)


def _unknown(kind: type, known: dict[str, Any]) -> dict[str, Any]:
    """A record of that kind in which all else is null, with the reason."""
    nulls = [name for name in kind.__annotations__ if name not in known]
    nulls.remove("unavailable")
    return (
        dict.fromkeys(kind.__annotations__) | known | {"unavailable": dict.fromkeys(nulls, _ABSENT)}
    )


# A year of history has a great many GPUs, and so they share the parts that are alike.
_BLANK_GPU = _unknown(
    Gpu,
    dict.fromkeys(("node", "number", "held_s", "measured_s", "measured_from", "measured_to"))
    | dict.fromkeys(("coverage_pct", "util_mean_pct", "unused_s", "mem_peak_mib", "mem_total_mib"))
    | {"sharing": "none", "fraction": 1.0, "rejected_readings": 0}
    | {"faults": [], "stalls": [], "estimated": {}},
)
_BLANK_HOST = _unknown(
    HostNode,
    dict.fromkeys(("node", "measured_s", "cpus", "cpu_used_s", "cpu_util_pct"))
    | dict.fromkeys(("mem_peak_mib", "mem_limit_mib"))
    | {"threads": [], "estimated": {}, "unused_s_by_wait": {}},
)


class Holdings(NamedTuple):
    """What the scheduler says that a run held."""

    nodes: list[str]  # all that it ever had
    gpus: int  # the most at once; 0 where the scheduler does not count them
    gpu_hours: float
    seconds_by_node: dict[str, float]  # only for a run that was resized


def summary_from_record(record: JobRecord, job: Job, held: Holdings) -> JobSummary | None:
    """None for a job without GPUs. DamagedRecord if the record cannot be that run's."""
    listed_count = sum(len(gpu_keys(node)) for node in record["nodes"].values())
    if len(record["nodes"]) > len(held.nodes):
        raise DamagedRecord("it has more nodes than the job had")
    if "gm1" in record:
        return _of_our_record(record, job, held, listed_count)
    gpu_count = held.gpus or int(record.get("gpus", 0)) or listed_count
    if listed_count > gpu_count or gpu_count > _MOST_GPUS_ON_A_NODE * len(held.nodes):
        raise DamagedRecord("it has more GPUs than the job had")
    if not gpu_count:
        return None
    gpus = _gpus(record, job, held)
    gpu_hours = held.gpu_hours or gpu_count * job["held_s"] / HOUR_S
    failure = failure_of(job)
    summary = summary_from_token({}, job)
    summary["source"] = "jobstats"
    summary["verdict"] = Verdict(
        kind="failed" if failure else "unknown", text=f"{failure or ''} {_UNJUDGED}".lstrip()
    )
    summary["totals"] = _totals(gpus, gpu_count, gpu_hours)
    summary["nodes"] = _nodes(record, held, has_every_gpu=listed_count == gpu_count)
    summary["host"] = _host(record, job, held)
    summary["gpus"] = gpus
    summary["notes"] = list(_NOTES)
    return summary


def _of_our_record(record: JobRecord, job: Job, held: Holdings, listed_count: int) -> JobSummary:
    """The token's totals are the exact ones. The maps do not tell a part of a card from a whole."""
    pairs = record["gm1"]
    _check_token(pairs, job, held)
    summary = summary_from_token(pairs, job)
    summary["host"] = _host(record, job, held)
    if listed_count == pairs.get("gpus") == held.gpus:
        summary["gpus"] = _gpus(record, job, held, min(pairs.get("cov", 100) / 100, 1))
        summary["notes"] = ["The store has no entry for this job. These figures are its record's."]
    return summary


def _check_token(pairs: dict[str, float], job: Job, held: Holdings) -> None:
    gpus = held.gpus or _MOST_GPUS_ON_A_NODE * len(held.nodes)
    # The hooks' time is longer than the scheduler's.
    hours = gpus * (job["held_s"] / HOUR_S + 1) / max(pairs.get("rows", 1), 1)
    most = {
        **dict.fromkeys(("util", "mem_peak", "cov"), 101),
        **dict.fromkeys(("nodes", "nodes_seen"), len(held.nodes)),
        **dict.fromkeys(("gpu_h", "idle_h", "unused_h"), hours),
        "gpus": gpus,
        "wh": hours * _MOST_WATTS_OF_A_GPU,
    }
    if any(pairs.get(key, 0) > limit for key, limit in most.items()):
        raise DamagedRecord("its gm1 has more than the job can have used")


def _gpus(record: JobRecord, job: Job, held: Holdings, measured_share: float = 1) -> list[Gpu]:
    gpus = []
    for name, node in record["nodes"].items():
        held_s = held.seconds_by_node.get(name, job["held_s"])
        measured_s = round(measured_share * min(record.get("total_time", held_s), held_s), 3)
        gpus += [_gpu(name, node, key, job, held_s, measured_s) for key in gpu_keys(node)]
    return gpus


def _gpu(name: str, node: NodeRecord, key: str, job: Job, held_s: float, measured_s: float) -> Gpu:
    util_pct = node.get("gpu_utilization", {}).get(key)
    figures = {
        "number": int(key) if key.isdecimal() and len(key) < 6 else None,
        "mem_peak_mib": _mib(node.get("gpu_used_memory", {}).get(key)),
        "mem_total_mib": _mib(node.get("gpu_total_memory", {}).get(key)) or None,
    }
    reasons = {field: _ABSENT for field, value in figures.items() if value is None}
    if util_pct is None:
        reasons |= dict.fromkeys(("util_mean_pct", "unused_s"), _NO_UTILIZATION)
    else:
        figures["util_mean_pct"] = util_pct = min(util_pct, 100)
        figures["unused_s"] = round(measured_s * (1 - util_pct / 100), 3)
    gpu: dict[str, Any] = _BLANK_GPU | figures
    gpu |= {"node": name, "held_s": held_s, "measured_s": measured_s}
    gpu |= {"measured_from": job["start"], "measured_to": job["end"] or job["start"]}
    gpu["coverage_pct"] = _percent(measured_s, held_s) or 0.0
    if reasons:
        gpu["unavailable"] = gpu["unavailable"] | reasons
    return cast(Gpu, gpu)


def _totals(gpus: list[Gpu], gpu_count: int, gpu_hours: float) -> Totals:
    utils = [(g["util_mean_pct"], g["measured_s"]) for g in gpus if g["util_mean_pct"] is not None]
    measured_s = sum(seconds for _, seconds in utils)
    busy_pct_s = sum(pct * seconds for pct, seconds in utils)
    fullest = max(
        (gpu for gpu in gpus if gpu["mem_peak_mib"] is not None),
        key=lambda gpu: _percent(gpu["mem_peak_mib"], gpu["mem_total_mib"]) or 0,
        default=None,
    )
    return Totals(
        gpus=gpu_count,
        gpu_hours=round(gpu_hours, 8),
        measured_gpu_hours=round(measured_s / HOUR_S, 8),
        coverage_pct=min(_percent(measured_s / HOUR_S, gpu_hours) or 0.0, 100),
        idle_gpu_hours=None,
        util_mean_pct=round(busy_pct_s / measured_s, 2) if measured_s else None,
        mem_peak_mib=fullest["mem_peak_mib"] if fullest else None,
        mem_peak_pct=(
            _percent(fullest["mem_peak_mib"], fullest["mem_total_mib"]) if fullest else None
        ),
        energy_j=None,
        unused_gpu_hours=unused_hours(gpus) if measured_s else None,
        unused_by_cause=None,
    )


def _nodes(record: JobRecord, held: Holdings, *, has_every_gpu: bool) -> Nodes:
    """jobstats has the names that Prometheus knows the nodes by, which need not be Slurm's."""
    reported = {name for name, node in record["nodes"].items() if gpu_keys(node)}
    can_name_missing = not has_every_gpu and reported <= set(held.nodes)
    return Nodes(
        expected=len(reported) if has_every_gpu else len(held.nodes),
        reported=len(reported),
        missing=[name for name in held.nodes if name not in reported] if can_name_missing else [],
        partial=[],
        left=[],
    )


def _host(record: JobRecord, job: Job, held: Holdings) -> Host | None:
    elapsed_s = record.get("total_time", job["held_s"])
    nodes = [_host_node(name, node, elapsed_s) for name, node in record["nodes"].items()]
    nodes = [node for node in nodes if node["cpus"] or node["mem_peak_mib"] is not None]
    if not nodes:
        return None

    def whole_job(field: str) -> Any:
        values = [cast(Any, node)[field] for node in nodes]
        return None if None in values or len(nodes) < len(held.nodes) else round(sum(values), 1)

    cpus, used_s = whole_job("cpus"), whole_job("cpu_used_s")
    peak_mib, limit_mib = whole_job("mem_peak_mib"), whole_job("mem_limit_mib")
    return Host(
        cpus=cpus,
        cpu_used_s=used_s,
        cpu_util_pct=_percent(used_s, (cpus or 0) * elapsed_s),
        mem_allocated_mib=limit_mib,
        mem_peak_mib=peak_mib,
        mem_peak_pct=_percent(peak_mib, limit_mib),
        nodes=nodes,
    )


def _host_node(name: str, node: NodeRecord, elapsed_s: float) -> HostNode:
    cpus, limit = int(node.get("cpus", 0)), node.get("total_memory", 0)
    figures = {
        "cpus": cpus or None,
        "cpu_used_s": node.get("total_time"),
        "cpu_util_pct": _percent(node.get("total_time"), cpus * elapsed_s),
        "mem_peak_mib": _mib(node.get("used_memory")),
        "mem_limit_mib": (_mib(limit) or None) if limit < _NO_LIMIT_BYTES else None,
    }
    host: dict[str, Any] = _BLANK_HOST | figures | {"node": name, "measured_s": elapsed_s}
    if reasons := {field: _ABSENT for field, value in figures.items() if value is None}:
        host["unavailable"] = host["unavailable"] | reasons
    return cast(HostNode, host)


def _mib(size_bytes: float | None) -> float | None:
    return None if size_bytes is None else round(size_bytes / BYTES_PER_MIB, 1)


def _percent(share: float | None, whole: float | None) -> float | None:
    # A whole of next to nothing would give infinity.
    return None if share is None or not whole or whole < 1e-6 else round(100 * share / whole, 2)
