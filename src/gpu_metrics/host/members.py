"""Which of the node's processes are the job's."""

import os
from collections.abc import Collection
from contextlib import suppress
from typing import Literal, Protocol

from gpu_metrics.base import proc

# "unknown" is gone, hidden, in another pid namespace, or in no job and perhaps the owner's.
Whose = Literal["job", "other", "unknown"]


class JobOnHost(Protocol):
    """What a scheduler knows of a job's processes. Each call may hang on a read of /proc."""

    def whose(self, pid: int) -> Whose:
        """OSError if the process is gone."""
        ...

    def is_keeper(self, pid: int, name: str) -> bool:
        """Whether it only starts the job's programs and waits for them."""
        ...

    def own_cgroup(self, line: str) -> str | None:
        """The path of the job's own cgroup, from a line of one of its processes' cgroups."""
        ...

    def cpu_count(self, pids: Collection[int]) -> int | None:
        """How many CPUs the job was given on this node. `pids` are children of its keepers."""
        ...


class Members:
    """Each process is asked about once, so a look costs little more than the job's own."""

    def __init__(self, job: JobOnHost) -> None:
        self._job = job
        self._members: dict[int, proc.TaskStat] = {}
        self._strangers: set[int] = set()

    def look(self) -> dict[int, proc.TaskStat]:
        alive = set(proc.pids())
        self._strangers &= alive
        members: dict[int, proc.TaskStat] = {}
        # Parents first, unless pids have wrapped.
        for pid in sorted(alive - self._strangers):
            with suppress(OSError):
                usage, before = proc.usage_of(pid), self._members.get(pid)
                is_known = before and before.started_ticks == usage.started_ticks
                if is_known or self._admits(pid, usage, members):
                    members[pid] = usage
        self._members = members
        return members

    def _admits(self, pid: int, usage: proc.TaskStat, members: Collection[int]) -> bool:
        is_keeper = self._job.is_keeper(pid, usage.name)
        whose: Whose
        if usage.is_kernel_thread or (pid == os.getpid() and not is_keeper):
            whose = "other"
        elif usage.parent_pid in members:
            whose = "job"
        else:
            whose = self._job.whose(pid)
        # A keeper that has only just started may not yet say whose it is.
        if whose == "other" or (whose == "unknown" and not is_keeper):
            self._strangers.add(pid)
        return whose == "job"
