"""The cluster's load in a few numbers, and each account's."""

import statistics
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpu_metrics.collectors.api import SPREAD, Context, Payload, collector
from gpu_metrics.collectors.builtin.accounting import SACCT_TIMEOUT_S
from gpu_metrics.schedulers.slurm.client import cluster_state, commands, fields, node_states
from gpu_metrics.schedulers.slurm.client.gpu_counts import GPU_COUNT_FIELDS, gpus_in_all

Printed = dict[str, str]

_FAILED = "BOOT_FAIL CANCELLED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"
_CONTROLLER = (
    "server_thread_count agent_queue_size agent_count agent_thread_count dbd_agent_queue_size"
)
_JOB_FIELDS = (
    "JobIDRaw User Account Partition State AllocTRES ReqTRES ReqNodes Submit Start End ElapsedRaw "
    "Suspended"
)


class AccountedJob(NamedTuple):
    user: str
    account: str
    partitions: list[str]
    state: str
    is_runaway: bool
    cpus: int
    gpus: int  # that it holds, or else needs
    nodes: int
    nodes_asked: int
    start_s: int | None
    end_s: int | None
    waited_s: int | None
    ran_s: int | None
    suspended_s: float | None


@dataclass(kw_only=True)
class Load(Payload):
    """Of the running jobs."""

    is_metric = True
    cluster: str
    derived_cluster: str
    total_cpus_alloc: int
    total_gpus_alloc: int
    total_nodes_alloc: int
    active_users: int
    job_runtime_mean: float | None
    job_runtime_variance: float | None
    jobs_dist_training_percent: float | None


@dataclass(kw_only=True)
class AccountLoad(Load):
    prefix: str
    account: str


@dataclass(kw_only=True)
class ClusterLoad(Load):
    total_cpus_avail: int
    total_cpus_up: int
    total_cpus_down: int
    total_gpus_avail: int
    total_gpus_up: int
    total_gpus_down: int
    total_down_nodes: int
    jobs_running: int
    jobs_pending: int
    jobs_failed: int
    jobs_without_user: int
    runaway_jobs: int
    gpus_pending: int
    nodes_pending: int
    running_and_pending_users: int
    avg_cpus_alloc_per_job: float | None
    avg_gpus_alloc_per_job: float | None
    jobs_per_user_mean: float | None
    jobs_per_user_variance: float | None
    job_suspended_mean: float | None
    job_suspended_variance: float | None
    job_wait_time_mean: float | None
    job_wait_time_variance: float | None
    nodes_by_state: dict[str, int] = field(metadata=SPREAD)
    controller: dict[str, int | None] = field(metadata=SPREAD)


@collector(interval_s=300)
def slurm_monitor(context: Context) -> Iterator[Load]:
    """Send metrics of the nodes, the jobs of the last interval, and the controller."""
    since_s = time.time() - context.interval_s
    nodes, counts, jobs = cluster_state.nodes(), cluster_state.controller_counts(), _jobs(since_s)
    controller = {name: counts.get(name) for name in _CONTROLLER.split()}
    partitions = sorted({row["PartitionName"] for row in nodes} - {""}) * context.by_partition
    for partition in (*partitions, None):
        its_nodes = {
            row["NodeList"]: row for row in nodes if partition in (None, row["PartitionName"])
        }
        its_jobs = [job for job in jobs if partition in (None, *job.partitions)]
        running = [job for job in its_jobs if job.state == "RUNNING" and not job.is_runaway]
        for account in sorted({job.account for job in running} - {""}):
            own = [job for job in running if job.account == account]
            yield AccountLoad(
                prefix=f"gcm.{account}.", account=account, **vars(_load(context, partition, own))
            )
        load = _load(context, partition, running)
        yield _cluster_load(load, list(its_nodes.values()), its_jobs, since_s, controller)


def _jobs(since_s: float) -> list[AccountedJob]:
    options = ("--allusers", "--allocations", "--duplicates", "--noconvert")
    period = commands.period(since_s, time.time() + 1)
    rows = commands.sacct(_JOB_FIELDS.split(), *options, *period, timeout_s=SACCT_TIMEOUT_S)
    # Asked second: the controller remembers a job for some minutes after its end.
    known = {
        row["JobID"]: row for row in commands.squeue(["JobID", *GPU_COUNT_FIELDS], "--states=all")
    }
    return [_job(row, known.get(row["JobIDRaw"])) for row in cluster_state.as_text(rows)]


def _job(row: Printed, in_controller: Printed | None) -> AccountedJob:
    held, state = fields.tres(row["AllocTRES"]), fields.state(row["State"])
    submit_s, start_s = fields.epoch(row["Submit"]), fields.epoch(row["Start"])
    accounted_gpus = fields.gpus(held or fields.tres(row["ReqTRES"]))
    return AccountedJob(
        user=row["User"],
        account=row["Account"],
        partitions=row["Partition"].split(","),
        state=state,
        is_runaway=state in ("RUNNING", "SUSPENDED") and not in_controller,
        cpus=fields.count(held.get("cpu", "")) or 0,
        gpus=(gpus_in_all(in_controller) if in_controller else None) or accounted_gpus,
        nodes=fields.count(held.get("node", "")) or 0,
        nodes_asked=fields.count(row["ReqNodes"]) or 0,
        start_s=start_s,
        end_s=fields.epoch(row["End"]),
        waited_s=start_s - submit_s if start_s and submit_s else None,
        ran_s=fields.count(row["ElapsedRaw"]),
        suspended_s=fields.seconds(row["Suspended"]),
    )


def _load(context: Context, partition: str | None, running: list[AccountedJob]) -> Load:
    mean_s, variance = _spread(job.ran_s for job in running)
    return Load(
        cluster=context.cluster,
        derived_cluster=context.derived_cluster(partition),
        total_cpus_alloc=sum(job.cpus for job in running),
        total_gpus_alloc=sum(job.gpus for job in running),
        total_nodes_alloc=sum(job.nodes for job in running),
        active_users=len({job.user for job in running}),
        job_runtime_mean=mean_s,
        job_runtime_variance=variance,
        jobs_dist_training_percent=_spread(job.nodes > 1 for job in running)[0],
    )


def _cluster_load(
    load: Load,
    nodes: list[Printed],
    jobs: list[AccountedJob],
    since_s: float,
    controller: dict[str, int | None],
) -> ClusterLoad:
    def cpus(rows: list[Printed], column: int) -> int:
        return sum(int(row["CPUsState"].split("/")[column]) for row in rows)

    def gpus(rows: list[Printed], name: str = "Gres") -> int:
        return sum(fields.gres_gpus(row[name]) for row in rows)

    down = [row for row in nodes if node_states.state_of(row) in node_states.DOWN_STATES]
    running = [job for job in jobs if job.state == "RUNNING" and not job.is_runaway]
    pending = [job for job in jobs if job.state in ("PENDING", "SUSPENDED") and not job.is_runaway]
    weights_s = [max(time.time() - max(job.start_s or 0, since_s), 1) for job in running]

    def weighted(values: Iterable[int]) -> float | None:
        total = sum(value * weight for value, weight in zip(values, weights_s, strict=True))
        return round(total / sum(weights_s), 6) if running else None

    per_user = _spread(Counter(job.user for job in running).values())
    suspended = _spread(job.suspended_s for job in running)
    waited = _spread(job.waited_s for job in running)
    # The nodes' own word, since several jobs may share one.
    load.total_cpus_alloc, load.total_gpus_alloc = cpus(nodes, 0), gpus(nodes, "GresUsed")
    load.total_nodes_alloc = sum(cpus([row], 0) > 0 for row in nodes)
    return ClusterLoad(
        **vars(load),
        total_cpus_avail=cpus(nodes, 3),
        total_cpus_up=cpus(nodes, 3) - cpus(down, 3),
        total_cpus_down=cpus(down, 3),
        total_gpus_avail=gpus(nodes),
        total_gpus_up=gpus(nodes) - gpus(down),
        total_gpus_down=gpus(down),
        total_down_nodes=len(down),
        jobs_running=len(running),
        jobs_pending=len(pending),
        jobs_failed=sum(j.state in _FAILED.split() and (j.end_s or 0) >= since_s for j in jobs),
        jobs_without_user=sum(not job.user or job.user.isdecimal() for job in jobs),
        runaway_jobs=sum(job.is_runaway for job in jobs),
        gpus_pending=sum(job.gpus for job in pending),
        nodes_pending=sum(job.nodes_asked for job in pending),
        running_and_pending_users=len({job.user for job in running + pending}),
        avg_cpus_alloc_per_job=weighted(job.cpus for job in running),
        avg_gpus_alloc_per_job=weighted(job.gpus for job in running),
        jobs_per_user_mean=per_user[0],
        jobs_per_user_variance=per_user[1],
        job_suspended_mean=suspended[0],
        job_suspended_variance=suspended[1],
        job_wait_time_mean=waited[0],
        job_wait_time_variance=waited[1],
        nodes_by_state=_nodes_by_state(nodes),
        controller=controller,
    )


def _nodes_by_state(nodes: list[Printed]) -> dict[str, int]:
    counts = Counter(map(node_states.state_of, nodes))
    known = {f"nodes_{state}": counts.pop(state, 0) for state in node_states.STATES}
    return known | {
        "nodes_unknown_state": counts.total(),
        "nodes_not_responding": sum(not node_states.is_responding(node) for node in nodes),
        "nodes_total": len(nodes),
    }


def _spread(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The mean, and the variance of a sample."""
    known = [float(value) for value in values if value is not None]
    if not known:
        return None, None
    return statistics.fmean(known), statistics.variance(known) if known[1:] else 0.0
