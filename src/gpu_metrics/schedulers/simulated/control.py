"""The part of a Control that `keep` uses. No policy ever passes over these jobs."""

from contextlib import AbstractContextManager, nullcontext

from gpu_metrics.config.settings import Settings
from gpu_metrics.model import hostlist
from gpu_metrics.model.keep import Keep
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.schedulers.simulated.queue import KEEPS, RUNNING


def running_job(job_id: str) -> RunningJob:
    row = RUNNING[job_id]
    return RunningJob(
        scheduler="slurm",
        cluster=row.cluster,
        id=job_id,
        display_id=job_id,
        uid=row.uid,
        user=row.user,
        start=row.facts.start or 0,
        nodes=list(hostlist.expand(row.nodes or "")),
        gpu_count=row.gpus,
        submit=row.facts.submit,
        keep=KEEPS.get(job_id),
    )


class SimulatedControl:
    def jobs_named(self, name: str) -> list[RunningJob]:
        return [running_job(name)] if name in RUNNING else []

    def set_keep(self, job: RunningJob, keep: Keep | None) -> None:
        KEEPS[job.id] = keep


def connect(_settings: Settings) -> AbstractContextManager[SimulatedControl]:
    return nullcontext(SimulatedControl())
