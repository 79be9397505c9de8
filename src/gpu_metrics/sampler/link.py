"""All that the sampler needs of a scheduler."""

from typing import Literal, Protocol

from gpu_metrics.base import proc
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder

# "unknown" is gone, hidden, in another pid namespace, or in no job and perhaps the owner's.
Whose = Literal["job", "other", "unknown"]
# As the kernel cuts their names.
_CONTAINER_PARENTS = ("containerd-shim", "dockerd", "conmon")


def is_in_container(pid: int) -> bool:
    """A container daemon runs a job's programs as its own children, outside the job."""
    return any(stat.name in _CONTAINER_PARENTS for stat in proc.ancestry_of(pid).values())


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

    def gpus_by_step(self) -> dict[str, list[int]]:
        """For each step of the job that it has seen, indexes in the allocation's `gpus`."""
        ...

    def numbering_note(self, *, follows_numbers: bool) -> str:
        """For an allocation with `numbered_gpus`: which GPUs the figures are of, and why."""
        ...


class ProcessTreeLink:
    """For a job whose processes descend from one, and whose launcher sees to the sampler's end."""

    signal_ends_job = True

    def __init__(self, allocation: Allocation) -> None:
        self._root_pid = allocation["owner"]["root_pid"]

    def whose(self, pid: int) -> Whose:
        if self._root_pid in proc.ancestry_of(pid):
            return "job"
        return "unknown" if is_in_container(pid) else "other"

    def before_first_reading(self, folder: SamplerFolder) -> None:
        pass

    def after_first_reading(self) -> None:
        pass

    def gpus_by_step(self) -> dict[str, list[int]]:
        return {}

    def numbering_note(self, *, follows_numbers: bool) -> str:
        chosen = "its numbers lead to" if follows_numbers else "it was given"
        return f"The job's GPUs are in doubt. The figures are of those that {chosen}."
