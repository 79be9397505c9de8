"""How Slurm is set up: its QOS, users, partitions and configuration."""

import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpu_metrics.base.text import readable
from gpu_metrics.collectors.api import SPREAD, Context, Payload, collector
from gpu_metrics.collectors.times import pacific_date, with_offset
from gpu_metrics.schedulers.slurm.client import cluster_state, commands, fields

_DAY_S = 86400
_WHOLE_NUMBERS = re.compile(
    "AccountingStoragePort|JobCompPort|SlurmdPort|Waittime|"
    "PriorityWeight(Age|Assoc|FairShare|JobSize|Partition|QOS)"
)


@dataclass(kw_only=True)
class OfCluster(Payload):
    cluster: str
    derived_cluster: str


@dataclass(kw_only=True)
class Qos(OfCluster):
    ds: str
    sacctmgr_qos: dict[str, str]


@dataclass(kw_only=True)
class User(OfCluster):
    ds: str
    sacctmgr_user: dict[str, str]


@dataclass(kw_only=True)
class Partition(OfCluster):
    Partition: str
    Nodes: str | None
    MaxNodes: int
    TotalCPUs: int | None
    TotalNodes: int | None
    QoS: str | None
    PreemptMode: str | None
    PriorityJobFactor: int | None
    PriorityTier: int | None
    TresCPU: int | None
    TresMEM: int | None
    TresNODE: int | None
    TresBILLING: int | None
    TresGRESGPU: int | None
    TresBillingWeightCPU: float | None
    TresBillingWeightMEM: float | None
    TresBillingWeightGRESGPU: float | None


@dataclass(kw_only=True)
class Configuration(OfCluster):
    settings: dict[str, str | int | None] = field(metadata=SPREAD)


@collector(interval_s=_DAY_S)
def sacctmgr_qos(context: Context) -> Iterator[Qos]:
    """Send each QOS and its limits."""
    for row in cluster_state.qos():
        yield Qos(
            cluster=context.cluster,
            # Sites that tell partitions apart name a QOS after its partition: h100_high.
            derived_cluster=context.derived_cluster(row["Name"].partition("_")[0]),
            ds=pacific_date(time.time()),
            sacctmgr_qos=row,
        )


@collector(interval_s=_DAY_S)
def sacctmgr_user(context: Context) -> Iterator[User]:
    """Send each user's accounts and QOS."""
    for row in cluster_state.users():
        yield User(
            cluster=context.cluster,
            derived_cluster=context.cluster,
            ds=pacific_date(time.time()),
            sacctmgr_user=row,
        )


@collector(interval_s=_DAY_S)
def scontrol(context: Context) -> Iterator[Partition]:
    """Send each partition's size, priority and billing."""
    rows = cluster_state.partitions()
    # A partition's TRES has only the GPUs that AccountingStorageTRES lists.
    gpu_counts: Counter[str] = Counter()
    for node in cluster_state.nodes():
        gpu_counts[node["PartitionName"]] += fields.gres_gpus(node["Gres"])
    return (partition(context, row, gpu_counts[row["PartitionName"]]) for row in rows)


def partition(context: Context, row: dict[str, str], gpus_on_nodes: int) -> Partition:
    def count(name: str) -> int | None:
        return fields.count(row.get(name, ""))

    tres = fields.tres(row.get("TRES", ""))
    weights = fields.tres(row.get("TRESBillingWeights", "").lower())
    most_nodes = count("MaxNodes")
    return Partition(
        cluster=context.cluster,
        derived_cluster=context.derived_cluster(row["PartitionName"]),
        Partition=row["PartitionName"],
        Nodes=row.get("Nodes"),
        MaxNodes=-1 if most_nodes is None else most_nodes,
        TotalCPUs=count("TotalCPUs"),
        TotalNodes=count("TotalNodes"),
        QoS=row.get("QoS"),
        PreemptMode=row.get("PreemptMode"),
        PriorityJobFactor=count("PriorityJobFactor"),
        PriorityTier=count("PriorityTier"),
        TresCPU=fields.count(tres.get("cpu", "")),
        TresMEM=fields.whole_mib(tres.get("mem", "")),
        TresNODE=fields.count(tres.get("node", "")),
        TresBILLING=fields.count(tres.get("billing", "")),
        TresGRESGPU=max(fields.gpus(tres), gpus_on_nodes) if tres else None,
        TresBillingWeightCPU=_weight(weights.get("cpu", "")),
        TresBillingWeightMEM=_weight(weights.get("mem", ""), of_mib=1000 * 1024),
        TresBillingWeightGRESGPU=_weight(weights.get("gres/gpu", "")),
    )


def _weight(text: str, of_mib: int | None = None) -> float | None:
    """Memory's is that of one of its unit, by default a MiB."""
    found = re.fullmatch(r"(\d*\.?\d+)([kmgtp]?)", text)
    if not found:
        return None
    units = of_mib / 1024 ** ("kmgtp".index(found[2] or "m") - 1) if of_mib else 1
    weight = round(float(found[1]) * units, 9)
    return int(weight) if weight.is_integer() else weight


@collector(interval_s=_DAY_S)
def scontrol_config(context: Context) -> Iterator[Configuration]:
    """Send Slurm's running configuration, as one record."""
    settings: dict[str, str | int | None] = {}
    for name, text in commands.running_config():
        value = with_offset(text) if name == "BOOT_TIME" else readable(text)
        # A plugin's section may repeat a name.
        settings.setdefault(name, fields.count(value) if _WHOLE_NUMBERS.fullmatch(name) else value)
        if name in ("SlurmUser", "SlurmdUser") and (uid := re.search(r"\((\d+)\)$", text)):
            settings[name.replace("User", "UID")] = int(uid[1])
    yield Configuration(cluster=context.cluster, derived_cluster=context.cluster, settings=settings)
