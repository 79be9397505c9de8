"""Slurm's side of the sampler. It runs inside it, and imports only the standard library."""

from collections.abc import Collection

from gpu_metrics.host.members import Whose
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.schedulers.slurm import job_processes
from gpu_metrics.schedulers.slurm.login_watch import watch_for_login
from gpu_metrics.schedulers.slurm.slurmd_watch import watch_for_job_end
from gpu_metrics.schedulers.slurm.step_watch import StepWatch

_CAUSE = "CUDA_VISIBLE_DEVICES leads to other GPUs here than those that Slurm gave the job."
AS_GIVEN = f"{_CAUSE} Nothing showed that the job went there, so the figures are of Slurm's."
AS_NUMBERED = f"{_CAUSE} Programs here follow that variable, and so do the figures."


class SlurmLink:
    # The Epilog does.
    signal_ends_job = False

    def __init__(self, allocation: Allocation) -> None:
        self._allocation = allocation
        self._steps = StepWatch(allocation)
        self._cpus: int | None = None

    def whose(self, pid: int) -> Whose:
        return job_processes.whose(pid, self._allocation["job"], self._allocation["owner"]["sluid"])

    def is_keeper(self, pid: int, name: str) -> bool:
        return name == "slurmstepd"

    def own_cgroup(self, line: str) -> str | None:
        allocation = self._allocation
        return job_processes.job_cgroup(line, allocation["job"]["id"], allocation["owner"]["sluid"])

    def cpu_count(self, pids: Collection[int]) -> int | None:
        job, node = self._allocation["job"], self._allocation["node"]
        self._cpus = self._cpus or job_processes.cpus_on_node(pids, job, node)
        return self._cpus

    def before_first_reading(self, folder: SamplerFolder) -> None:
        watch_for_login(self._allocation, folder)

    def after_first_reading(self) -> None:
        watch_for_job_end(self._allocation)
        self._steps.start()

    def gpus_by_step(self) -> dict[str, list[int]]:
        return self._steps.gpus_by_step

    def numbering_note(self, *, follows_numbers: bool) -> str:
        return AS_NUMBERED if follows_numbers else AS_GIVEN


LINK = SlurmLink
