"""One look at the job on this node: its cgroup where it has one, and its processes."""

import os
import time
from collections.abc import Mapping
from contextlib import suppress

from gpu_metrics.base import proc
from gpu_metrics.host.cgroups import CgroupCounters, Cgroups, Limits
from gpu_metrics.host.members import JobOnHost, Members
from gpu_metrics.host.processes import ProcessCounters
from gpu_metrics.host.stretch import HostStretch
from gpu_metrics.host.threads import ThreadCounters, cores_of


class HostReader:
    def __init__(self, job: JobOnHost) -> None:
        self._job, self._members = job, Members(job)
        self._processes, self._threads = ProcessCounters(), ThreadCounters()
        self._cgroups = Cgroups()
        self._counters, self._limits = CgroupCounters(), Limits()
        self._tasks_seen: set[int] = set()
        self._tasks_seen_twice: set[int] = set()
        self._given_cpus = 0
        self._cores: set[int] = set()
        self._oom_kills_on_host: int | None = None
        self._oom_kills_in_cgroup = 0
        self._host_mem_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 20)
        # Not our own clock, which tests replace: the kernel's counters run on this one.
        self._looked_s = time.monotonic()

    def look(self) -> HostStretch:
        members = self._members.look()
        now_s = time.monotonic()
        length_s, self._looked_s = now_s - self._looked_s, now_s
        keepers = {pid for pid, usage in members.items() if self._job.is_keeper(pid, usage.name)}
        working = {pid: usage for pid, usage in members.items() if pid not in keepers}
        self._note_tasks(working, keepers)
        before, now = self._counters, self._cgroups.counters()
        self._counters = now
        used = self._processes.look(members, keepers, wants_memory=now.mem_mib is None)
        threads, is_any_blocked = self._threads.look(working, length_s)

        def share_of(before_s: float | None, now_s: float | None) -> float | None:
            return (
                None if before_s is None or now_s is None else max(now_s - before_s, 0) / length_s
            )

        in_cgroup = share_of(before.cpu_s, now.cpu_s)
        cores_used = used.cpu_s / length_s if in_cgroup is None else in_cgroup
        oom_kills, are_exact = self._new_oom_kills(used.ended_count)
        return HostStretch(
            length_s=length_s,
            cpus=self._cpus(),
            cores_used=cores_used,
            unseen_cores=max(cores_used - sum(thread.running_share for thread in threads), 0),
            threads=threads,
            # Pressure misses some file servers. A thread's state is only this moment's.
            blocked_share=min(
                max(share_of(before.io_wait_s, now.io_wait_s) or 0, is_any_blocked), 1
            ),
            read_bytes_per_s=used.read_bytes / length_s,
            write_bytes_per_s=used.write_bytes / length_s,
            mem_mib=used.mem_mib if now.mem_mib is None else now.mem_mib,
            mem_source="processes" if now.mem_mib is None else "cgroup",
            mem_limit_mib=min(self._limits.mem_mib or self._host_mem_mib, self._host_mem_mib),
            has_mem_limit=self._limits.mem_mib is not None,
            mem_wait_share=share_of(before.mem_wait_s, now.mem_wait_s),
            oom_kills=oom_kills,
            are_oom_kills_exact=are_exact,
            has_processes=bool(working),
            has_lost_counters=used.has_lost_counters and in_cgroup is None,
        )

    def _note_tasks(self, working: Mapping[int, proc.TaskStat], keepers: set[int]) -> None:
        """What the job was given is learnt from its tasks: the processes that keepers start."""
        tasks = {pid for pid, usage in working.items() if usage.parent_pid in keepers}
        # Twice for each, since one may be seen before it has its program or all its cgroups.
        new = tasks - self._tasks_seen_twice
        self._tasks_seen_twice, self._tasks_seen = tasks & self._tasks_seen, tasks
        if not new:
            return
        self._given_cpus = max(self._given_cpus, self._job.cpu_count(new) or 0)
        self._cores.update(*map(cores_of, new))
        with suppress(OSError):
            self._cgroups.follow(proc.cgroups_of(max(new)), self._job.own_cgroup)
            self._limits = self._cgroups.limits()

    def _cpus(self) -> int:
        cpus = self._given_cpus or len(self._cores) or os.cpu_count() or 1
        return min(cpus, self._limits.cpus or cpus)

    def _new_oom_kills(self, ended_count: int) -> tuple[int, bool]:
        """And whether that is exact. The node's count is cheap, and seldom moves."""
        before, self._oom_kills_on_host = self._oom_kills_on_host, proc.host_oom_kills()
        if before is None or before == self._oom_kills_on_host:
            return 0, True
        so_far = self._cgroups.oom_kills()
        if so_far is None:
            return min(self._oom_kills_on_host - before, ended_count), False
        new, self._oom_kills_in_cgroup = so_far - self._oom_kills_in_cgroup, so_far
        return max(new, 0), True
