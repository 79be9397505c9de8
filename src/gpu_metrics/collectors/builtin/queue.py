"""Every node, and every job in the queue."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from gpu_metrics.collectors.api import Context, Payload, collector
from gpu_metrics.collectors.times import with_offset
from gpu_metrics.schedulers.slurm.client import cluster_state, commands, fields
from gpu_metrics.schedulers.slurm.client.gpu_counts import (
    GPU_COUNT_FIELDS,
    gpus_in_all,
    gpus_requested,
)

_JOB_FIELDS = (
    "MinCpus JobArrayID JobID Name TimeLimit MinMemory Command Priority UserName NumCPUs TimeLeft "
    "TimeUsed NodeList Dependency ExcNodes StartTime SubmitTime EligibleTime AccrueTime "
    "PendingTime Comment Partition Account QOS Reason Reservation Requeue Feature RestartCnt "
    "SchedNodes"
)


@dataclass(kw_only=True)
class Collected(Payload):
    collection_unixtime: int
    cluster: str
    derived_cluster: str


@dataclass(kw_only=True)
class NodeData(Collected):
    file_sink_option = "node_file_path"
    num_rows: int
    NODE_NAME: str
    PARTITION: str
    STATE: str
    CPUS_ALLOCATED: int
    CPUS_IDLE: int
    CPUS_OTHER: int
    CPUS_TOTAL: int
    FREE_MEM: int | None
    MEMORY: int | None
    NUM_GPUS: int
    USER: str
    REASON: str
    TIMESTAMP: str
    ACTIVE_FEATURES: str
    RESERVATION: str


@dataclass(kw_only=True)
class QueuedJob(Collected):
    file_sink_option = "job_file_path"
    JOBID: str
    JOBID_RAW: str
    NAME: str
    USER: str
    ACCOUNT: str
    PARTITION: str
    QOS: str
    STATE: str
    REASON: str
    PENDING_RESOURCES: str
    PRIORITY: float | None
    COMMAND: str
    COMMENT: str
    DEPENDENCY: str
    FEATURE: str
    RESERVATION: str
    REQUEUE: str
    RESTARTCNT: int | None
    GPUS_REQUESTED: int | None
    MIN_CPUS: int | None
    MIN_MEMORY: int | None
    CPUS: int | None
    NODES: int | None
    NODELIST: list[str] | None
    EXC_NODES: list[str] | None
    SCHEDNODES: list[str] | None
    TRES_GPUS_ALLOCATED: int | None
    TRES_CPU_ALLOCATED: int | None
    TRES_MEM_ALLOCATED: int | None
    TRES_NODE_ALLOCATED: int | None
    TRES_BILLING_ALLOCATED: int | None
    TIME_LIMIT: str
    TIME_LEFT: str
    TIME_USED: str
    SUBMIT_TIME: str
    ELIGIBLE_TIME: str
    ACCRUE_TIME: str
    START_TIME: str
    PENDING_TIME: int | None


@collector(interval_s=60)
def slurm_job_monitor(context: Context) -> Iterator[NodeData | QueuedJob]:
    """Send each node in each of its partitions, and each job in the queue."""
    # All first, so that a second try does not send the nodes twice.
    now_s, nodes = int(time.time()), cluster_state.nodes()
    jobs = cluster_state.as_text(commands.squeue([*_JOB_FIELDS.split(), *GPU_COUNT_FIELDS]))
    reservations = cluster_state.reservations_by_node()
    for row in nodes:
        row["Reservation"] = reservations.get(row["NodeList"], "")
        yield node_data(context, now_s, row, len(nodes))
    yield from (queued_job(context, now_s, row) for row in jobs)


def node_data(context: Context, now_s: int, row: dict[str, str], row_count: int) -> NodeData:
    allocated, idle, other, total = map(int, row["CPUsState"].split("/"))
    return NodeData(
        collection_unixtime=now_s,
        cluster=context.cluster,
        derived_cluster=context.derived_cluster(row["PartitionName"]),
        num_rows=row_count,
        NODE_NAME=row["NodeList"],
        PARTITION=row["PartitionName"],
        STATE=row["StateLong"],
        CPUS_ALLOCATED=allocated,
        CPUS_IDLE=idle,
        CPUS_OTHER=other,
        CPUS_TOTAL=total,
        FREE_MEM=fields.count(row["FreeMem"]),
        MEMORY=fields.count(row["Memory"]),
        NUM_GPUS=fields.gres_gpus(row["Gres"]),
        USER=row["UserLong"],
        REASON=row["Reason"],
        TIMESTAMP=with_offset(row["TimeStamp"]),
        ACTIVE_FEATURES=row["Features_act"],
        RESERVATION=row["Reservation"],
    )


def queued_job(context: Context, now_s: int, row: dict[str, str]) -> QueuedJob:
    tres = fields.tres(row["tres-alloc"])
    return QueuedJob(
        collection_unixtime=now_s,
        cluster=context.cluster,
        derived_cluster=context.derived_cluster(row["Partition"]),
        JOBID=row["JobArrayID"],
        JOBID_RAW=row["JobID"],
        NAME=row["Name"],
        USER=row["UserName"],
        ACCOUNT=row["Account"],
        PARTITION=row["Partition"],
        QOS=row["QOS"],
        STATE=row["State"],
        REASON=row["Reason"],
        PENDING_RESOURCES=str(
            row["State"] == "PENDING" and row["Reason"] in ("Resources", "Priority")
        ),
        PRIORITY=fields.amount(row["Priority"], 1000),
        COMMAND=row["Command"],
        COMMENT=row["Comment"],
        DEPENDENCY=row["Dependency"],
        FEATURE=row["Feature"],
        RESERVATION=row["Reservation"],
        REQUEUE=row["Requeue"],
        RESTARTCNT=fields.count(row["RestartCnt"]),
        GPUS_REQUESTED=gpus_requested(row),
        MIN_CPUS=fields.count(row["MinCpus"]),
        MIN_MEMORY=fields.whole_mib(row["MinMemory"]),
        CPUS=fields.count(row["NumCPUs"]),
        NODES=fields.count(row["NumNodes"]),
        NODELIST=fields.hosts(row["NodeList"]),
        EXC_NODES=fields.hosts(row["ExcNodes"]),
        SCHEDNODES=fields.hosts(row["SchedNodes"]),
        TRES_GPUS_ALLOCATED=gpus_in_all(row),
        TRES_CPU_ALLOCATED=fields.count(tres.get("cpu", "")),
        TRES_MEM_ALLOCATED=fields.whole_mib(tres.get("mem", "")),
        TRES_NODE_ALLOCATED=fields.count(tres.get("node", "")),
        TRES_BILLING_ALLOCATED=fields.count(tres.get("billing", "")),
        TIME_LIMIT=row["TimeLimit"],
        TIME_LEFT=row["TimeLeft"],
        TIME_USED=row["TimeUsed"],
        SUBMIT_TIME=with_offset(row["SubmitTime"]),
        ELIGIBLE_TIME=with_offset(row["EligibleTime"]),
        ACCRUE_TIME=with_offset(row["AccrueTime"]),
        START_TIME=with_offset(row["StartTime"]),
        PENDING_TIME=fields.count(row["PendingTime"]),
    )
