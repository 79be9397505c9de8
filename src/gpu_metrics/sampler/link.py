"""All that the sampler needs of a scheduler."""

from collections.abc import Collection
from typing import Protocol

from gpu_metrics.base import proc
from gpu_metrics.host.members import JobOnHost, Whose
from gpu_metrics.host.threads import cores_of
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder

# As the kernel cuts their names.
_CONTAINER_PARENTS = ("containerd-shim", "dockerd", "conmon")


def is_in_container(pid: int) -> bool:
    """A container daemon runs a job's programs as its own children, outside the job."""
    return any(stat.name in _CONTAINER_PARENTS for stat in proc.ancestry_of(pid).values())


class SchedulerLink(JobOnHost, Protocol):
    """A scheduler's package has a sampler_link.py, whose LINK makes one from an allocation.

    It runs inside the sampler, so it too imports only the standard library, at its start.
    """

    # If not, a signal is a shutdown's or somebody's kill, and the figures are not final.
    signal_ends_job: bool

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
        self._root_pid, self._cpus = allocation["owner"]["root_pid"], allocation["cpus"]

    def whose(self, pid: int) -> Whose:
        if self._root_pid in proc.ancestry_of(pid):
            return "job"
        return "unknown" if is_in_container(pid) else "other"

    def is_keeper(self, pid: int, name: str) -> bool:
        return pid == self._root_pid

    def own_cgroup(self, line: str) -> str | None:
        return None

    def cpu_count(self, pids: Collection[int]) -> int | None:
        return self._cpus or len(cores_of(self._root_pid or 0)) or None

    def before_first_reading(self, folder: SamplerFolder) -> None:
        pass

    def after_first_reading(self) -> None:
        pass

    def gpus_by_step(self) -> dict[str, list[int]]:
        return {}

    def numbering_note(self, *, follows_numbers: bool) -> str:
        chosen = "its numbers lead to" if follows_numbers else "it was given"
        return f"The job's GPUs are in doubt. The figures are of those that {chosen}."
