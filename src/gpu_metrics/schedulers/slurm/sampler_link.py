"""Slurm's side of the sampler. It runs inside it, and imports only the standard library."""

from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.link import SchedulerLink
from gpu_metrics.sampler.ownership import Whose
from gpu_metrics.schedulers.slurm import job_processes
from gpu_metrics.schedulers.slurm.login_watch import watch_for_login
from gpu_metrics.schedulers.slurm.slurmd_watch import watch_for_job_end


class SlurmLink:
    # The Epilog does.
    signal_ends_job = False

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation

    def whose(self, pid: int) -> Whose:
        return job_processes.whose(pid, self._allocation["job"], self._allocation["owner"]["sluid"])

    def before_first_reading(self, folder: SamplerFolder) -> None:
        watch_for_login(self._allocation, folder)

    def after_first_reading(self) -> None:
        watch_for_job_end(self._allocation)


def link(allocation: Allocation) -> SchedulerLink:
    return SlurmLink(allocation)
