"""This node's GPUs, and the job on each."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from statistics import fmean
from typing import Any

import click

from gpu_metrics.base import proc
from gpu_metrics.base.text import readable
from gpu_metrics.collectors.api import Context, Fatal, Payload, collector, label, log
from gpu_metrics.collectors.times import DURATION, POSITIVE_DURATION
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.meter import LiveFigures, scaled, whole
from gpu_metrics.live.holders import Holder, Holders
from gpu_metrics.live.poller import FaultLog, GpuPoller
from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.commands import SlurmError

Peaks = dict[str, Any]


@dataclass(kw_only=True)
class GpuPeaks(Payload):
    hostname: str
    gpu_uuid: str | None
    gpu_util: int | None
    mem_util: int | None
    mem_used_percent: int | None
    temperature: int | None
    power_draw: int | None  # mW
    power_used_percent: int | None
    retired_pages_count_single_bit: int | None
    retired_pages_count_double_bit: int | None


@dataclass(kw_only=True)
class GpuLog(GpuPeaks):
    gpu_id: int
    job_id: int = -1
    job_user: str | None = None
    job_name: str | None = None
    job_partition: str | None = None
    job_gpus: str | None = None
    job_num_gpus: int | None = None
    job_num_cpus: int | None = None
    job_num_nodes: int | None = None
    job_cpus_per_gpu: float | None = None


@dataclass(kw_only=True)
class GpuMetrics(GpuPeaks):
    is_metric = True
    gpu_index: int = label()


@dataclass(kw_only=True)
class HostMetrics(Payload):
    is_metric = True
    hostname: str
    max_gpu_util: int | None
    min_gpu_util: int | None
    avg_gpu_util: float | None
    ram_util: float


@collector(
    interval_s=90,
    options=[
        click.Option(
            ["--collect-interval"],
            type=POSITIVE_DURATION,
            default="10s",
            show_default=True,
            help="The time between readings.",
        ),
        click.Option(
            ["--push-interval"],
            type=DURATION,
            default="1m",
            show_default=True,
            help="How long to take readings, of which the highest is sent.",
        ),
    ],
)
def nvml_monitor(
    context: Context, collect_interval: float, push_interval: float
) -> Iterator[Payload]:
    """Send the figures of this host and its GPUs, with the job on each GPU."""
    poller, faults = _poller()
    of_gpu: dict[int, Peaks] = {}
    # So that a job is not credited with the peak of the one before.
    of_job: dict[tuple[int, str | None], Peaks] = {}
    holders: dict[str | None, Holder] = {}
    until_s = time.monotonic() + push_interval
    for _ in context.ticker.ticks(collect_interval):
        gpus, now = poller.read(), Holders()
        for line in faults.news(gpus):
            log.warning(line)
        for gpu in gpus:
            index, jobs = gpu.identity.card_index, {job.job_id: job for job in now.jobs_on(gpu)}
            holders |= {k: job for k, job in jobs.items() if job.allocation or k not in holders}
            _raise_to(of_gpu.setdefault(index, {}), gpu.figures)
            for job_id in jobs or [None]:
                _raise_to(of_job.setdefault((index, job_id), {}), gpu.figures)
        if time.monotonic() + collect_interval > until_s:
            break

    host = readable(os.uname().nodename)
    where: dict[int, dict[str, Any]] = {
        gpu.identity.card_index: {"hostname": host, "gpu_uuid": gpu.identity.uuid} for gpu in gpus
    }
    for (index, job_id), peaks in sorted(of_job.items(), key=lambda item: item[0][0]):
        held = sorted(other for other, its_job in of_job if its_job == job_id)
        job = _job_fields(holders[job_id], held) if job_id else {}
        yield GpuLog(gpu_id=index, **(where[index] | peaks | job))
    for index, peaks in of_gpu.items():
        yield GpuMetrics(gpu_index=index, **(where[index] | peaks))
    utils = [pct for peaks in of_gpu.values() if (pct := peaks["gpu_util"]) is not None]
    yield HostMetrics(
        hostname=host,
        max_gpu_util=max(utils, default=None),
        min_gpu_util=min(utils, default=None),
        avg_gpu_util=fmean(utils) if utils else None,
        ram_util=_ram_share(),
    )


@cache
def _poller() -> tuple[GpuPoller, FaultLog]:
    try:
        return GpuPoller(with_processes=True), FaultLog()
    except DriverError as error:
        raise Fatal(str(error)) from None


def _raise_to(peaks: Peaks, figures: LiveFigures) -> None:
    def percent(part: float | None, total: float | None) -> float | None:
        return scaled(part, 100 / total) if total else None

    values = {
        "gpu_util": figures.util_pct,
        "mem_util": figures.mem_activity_pct,
        "mem_used_percent": percent(figures.mem_used_bytes, figures.mem_total_bytes),
        "temperature": figures.temp_c,
        "power_draw": scaled(figures.power_w, 1000),
        "power_used_percent": percent(figures.power_w, figures.power_limit_w),
        "retired_pages_count_single_bit": figures.pages_retired_single_bit,
        "retired_pages_count_double_bit": figures.pages_retired_double_bit,
    }
    for name, value in values.items():
        peaks[name] = max(
            (v for v in (peaks.get(name), whole(value)) if v is not None), default=None
        )


def _job_fields(holder: Holder, indexes: list[int]) -> dict[str, Any]:
    job_id, allocation = holder.job_id or "", holder.allocation
    name, cpus = None, None
    if allocation:
        try:
            name, cpus = _name_and_cpus(job_id, allocation["started_at"])
        except SlurmError as error:
            log.warning(f"job {job_id} goes without its name and CPUs: {error}")
    gpu_count = len(allocation["gpus"]) if allocation else len(indexes)
    return {
        "job_id": ids.decode(job_id),
        "job_user": holder.user,
        "job_name": name,
        "job_partition": holder.partition,
        "job_gpus": ",".join(map(str, indexes)),
        "job_num_gpus": gpu_count,
        "job_num_cpus": cpus,
        "job_num_nodes": hostlist.count(allocation["job"]["nodes"]) if allocation else None,
        "job_cpus_per_gpu": cpus and cpus / gpu_count,
    }


@lru_cache(maxsize=1024)
def _name_and_cpus(job_id: str, _started_at: float) -> tuple[str | None, int | None]:
    """The Prolog is told neither, so the controller is asked once a run. CPUs are a node's mean."""
    rows = commands.squeue(["JobID", "Name", "NumCPUs", "NumNodes"], "--states=all", f"-j{job_id}")
    for row in rows:
        if row["JobID"] == job_id:
            cpus, nodes = fields.count(row["NumCPUs"]), fields.count(row["NumNodes"])
            return readable(row["Name"]), cpus // nodes if cpus and nodes else None
    return None, None


def _ram_share() -> float:
    kib = proc.host_memory_kib()
    return round(1 - kib["MemAvailable"] / kib["MemTotal"], 4)
