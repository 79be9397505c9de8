"""All that the sampler needs of a scheduler."""

from typing import Literal, Protocol

from gpu_metrics.base import proc
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder

# "unknown" is gone, hidden, in another pid namespace, or the user's and cut off from any job.
Whose = Literal["job", "other", "unknown"]


class SchedulerLink(Protocol):
    """A scheduler's package has a sampler_link.py, whose LINK makes one from an allocation.

    It runs inside the sampler, so it too imports only the standard library, at its start.
    """

    # If not, a signal is a shutdown's or somebody's kill, and the figures are not final.
    signal_ends_job: bool

    def whose(self, pid: int) -> Whose:
        """OSError if the process is gone."""
        ...

    def before_first_reading(self, folder: SamplerFolder) -> None:
        """Like the next, it may start threads, and must not wait."""
        ...

    def after_first_reading(self) -> None: ...

    def numbering_note(self, *, follows_numbers: bool) -> str:
        """For an allocation with `numbered_gpus`: which GPUs the figures are of, and why."""
        ...


class ProcessTreeLink:
    """For a job whose processes descend from one, and whose launcher sees to the sampler's end."""

    signal_ends_job = True

    def __init__(self, allocation: Allocation) -> None:
        self._root_pid = allocation["owner"]["root_pid"]

    def whose(self, pid: int) -> Whose:
        return "job" if self._root_pid in proc.ancestry_of(pid) else "other"

    def before_first_reading(self, folder: SamplerFolder) -> None:
        pass

    def after_first_reading(self) -> None:
        pass

    def numbering_note(self, *, follows_numbers: bool) -> str:
        chosen = "its numbers lead to" if follows_numbers else "it was given"
        return f"The job's GPUs are in doubt. The figures are of those that {chosen}."
