"""Slurm's side of the sampler. It runs inside it, and imports only the standard library."""

from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.link import Whose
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

    def whose(self, pid: int) -> Whose:
        return job_processes.whose(pid, self._allocation["job"], self._allocation["owner"]["sluid"])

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
