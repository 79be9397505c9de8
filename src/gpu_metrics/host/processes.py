"""The CPU time, bytes and memory of the job's processes.

The kernel adds a process's counters to its parent's when that waits for it. So what began and
ended between two looks is counted too, as long as one of its ancestors is still there.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.base import proc

# Finding out what kind its pages are costs another read.
_MEMORY_CHANGE_SHARE = 0.02


class ProcessesUse(NamedTuple):
    """Since the look before, but for the memory."""

    cpu_s: float
    read_bytes: int
    write_bytes: int
    mem_mib: float
    ended_count: int
    has_lost_counters: bool


class _Counters(NamedTuple):
    usage: proc.TaskStat
    io: proc.Io


class _Memory(NamedTuple):
    resident_pages: int
    private_kib: int
    shared_kib: int


_NOTHING = _Counters(proc.NO_TASK, proc.NO_IO)
_NONE_COUNTED: Counter[str] = Counter()


class ProcessCounters:
    def __init__(self) -> None:
        self._last: dict[int, _Counters] = {}
        self._memory: dict[int, _Memory] = {}

    def look(
        self, members: Mapping[int, proc.TaskStat], keepers: Collection[int], *, wants_memory: bool
    ) -> ProcessesUse:
        last = self._last
        living = {
            pid: last[pid]
            for pid in last.keys() & members.keys()
            if last[pid].usage.started_ticks == members[pid].started_ticks
        }
        now = {pid: _Counters(usage, _io(pid, living.get(pid))) for pid, usage in members.items()}
        inherited = self._inherited(living)
        ticks = read_bytes = write_bytes = 0
        for pid, (usage, io) in now.items():
            # A new process counts from its start, but a keeper has had a life before the job.
            old_usage, old_io = living.get(pid) or (now[pid] if pid in keepers else _NOTHING)
            reaped_ticks = usage.reaped_ticks - old_usage.reaped_ticks
            if pid not in keepers:
                ticks += usage.cpu_ticks - old_usage.cpu_ticks
            elif not reaped_ticks and pid not in inherited:
                continue
            counted = inherited.get(pid, _NONE_COUNTED)
            ticks += max(reaped_ticks - counted["ticks"], 0)
            read_bytes += max(io.read_bytes - old_io.read_bytes - counted["read"], 0)
            write_bytes += max(io.write_bytes - old_io.write_bytes - counted["write"], 0)
        self._last = now
        working = {pid: usage for pid, usage in members.items() if pid not in keepers}
        return ProcessesUse(
            cpu_s=ticks / proc.TICKS_PER_S,
            read_bytes=read_bytes,
            write_bytes=write_bytes,
            mem_mib=self._memory_mib(working) if wants_memory else 0,
            ended_count=len(last) - len(living),
            has_lost_counters=None in inherited,
        )

    def _inherited(self, living: Collection[int]) -> dict[int | None, Counter[str]]:
        """By their nearest living ancestor, what was counted already of those that have ended."""
        inherited: dict[int | None, Counter[str]] = {}
        for pid in self._last.keys() - living:
            usage, io = self._last[pid]
            heir = usage.parent_pid
            for _ in self._last:
                if heir in living or heir not in self._last:
                    break
                heir = self._last[heir].usage.parent_pid
            inherited.setdefault(heir if heir in living else None, Counter()).update(
                ticks=usage.cpu_ticks + usage.reaped_ticks, read=io.read_bytes, write=io.write_bytes
            )
        return inherited

    def _memory_mib(self, working: Mapping[int, proc.TaskStat]) -> float:
        """Without mapped files, which are page cache. Workers map the same shared memory."""
        memory = {}
        for pid, usage in working.items():
            known, pages = self._memory.get(pid), usage.resident_pages
            if known and abs(pages - known.resident_pages) <= _MEMORY_CHANGE_SHARE * pages:
                memory[pid] = known
                continue
            with suppress(OSError):
                memory[pid] = _Memory(pages, *proc.private_and_shared_kib_of(pid))
        self._memory = memory
        shared_kib = max((each.shared_kib for each in memory.values()), default=0)
        return (sum(each.private_kib for each in memory.values()) + shared_kib) / 1024


def _io(pid: int, before: _Counters | None) -> proc.Io:
    try:
        return proc.io_of(pid)
    except OSError:
        return before.io if before else proc.NO_IO
