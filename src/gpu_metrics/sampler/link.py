"""All that the sampler needs of a scheduler."""

from typing import Protocol

from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.ownership import Whose, line_of


class SchedulerLink(Protocol):
    """It runs inside the sampler, so it too imports only the standard library."""

    # If not, a signal is a shutdown's or somebody's kill, and the figures are not final.
    signal_ends_job: bool

    def whose(self, pid: int) -> Whose:
        """OSError if the process is gone."""
        ...

    def before_first_reading(self, folder: SamplerFolder) -> None:
        """Like the next, it may start threads, and must not wait."""
        ...

    def after_first_reading(self) -> None: ...


class ProcessTreeLink:
    """For a job whose processes descend from one, and whose launcher sees to the sampler's end."""

    signal_ends_job = True

    def __init__(self, allocation: Allocation) -> None:
        self._root_pid = allocation["owner"]["root_pid"]

    def whose(self, pid: int) -> Whose:
        return "job" if self._root_pid in line_of(pid) else "other"

    def before_first_reading(self, folder: SamplerFolder) -> None:
        pass

    def after_first_reading(self) -> None:
        pass
