"""How much each of the job's threads ran, and how long it stood in line for a core."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.base import proc
from gpu_metrics.host.stretch import ThreadUse

# A thread that wants less of a core holds nothing up, wherever it may run.
_KEEN_SHARE = 0.1


class ThreadsUse(NamedTuple):
    threads: list[ThreadUse]  # those that ran, the keenest first
    is_any_blocked: bool


class _Times(NamedTuple):
    started_ticks: int
    cpu_ticks: int
    system_ticks: int
    running_s: float
    queued_s: float


_NEW = _Times(0, 0, 0, 0, 0)


class ThreadCounters:
    def __init__(self) -> None:
        self._last: dict[int, _Times] = {}

    def look(self, processes: Mapping[int, proc.TaskStat], length_s: float) -> ThreadsUse:
        threads, is_any_blocked, times_by_tid = [], False, {}
        for pid, tid, usage in _each_thread(processes):
            is_any_blocked |= usage.is_blocked
            before = self._last.get(tid, _NEW)
            before = before if before.started_ticks == usage.started_ticks else _NEW
            if usage.cpu_ticks <= before.cpu_ticks:
                if before is not _NEW:
                    times_by_tid[tid] = before
                continue
            now = times_by_tid[tid] = _times(pid, tid, usage)
            threads.append(_use(pid, tid, usage.name, before, now, length_s))
        self._last = times_by_tid
        threads.sort(key=lambda thread: -thread.wanted_share)
        return ThreadsUse(threads, is_any_blocked)


def _each_thread(
    processes: Mapping[int, proc.TaskStat],
) -> Iterator[tuple[int, int, proc.TaskStat]]:
    for pid, usage in processes.items():
        if usage.thread_count == 1:
            yield pid, pid, usage
            continue
        with suppress(OSError):
            for tid in proc.threads_of(pid):
                with suppress(OSError):
                    yield pid, tid, proc.usage_of(pid, tid)


def _times(pid: int, tid: int, usage: proc.TaskStat) -> _Times:
    try:
        running_s, queued_s = proc.running_and_queued_s_of(pid, tid)
    except OSError:
        running_s = queued_s = 0
    running_s = running_s or usage.cpu_ticks / proc.TICKS_PER_S
    return _Times(usage.started_ticks, usage.cpu_ticks, usage.system_ticks, running_s, queued_s)


def _use(pid: int, tid: int, name: str, before: _Times, now: _Times, length_s: float) -> ThreadUse:
    running_share = min(max(now.running_s - before.running_s, 0) / length_s, 1)
    queued_share = min(max(now.queued_s - before.queued_s, 0) / length_s, 1)
    in_kernel = (now.system_ticks - before.system_ticks) / (now.cpu_ticks - before.cpu_ticks)
    cores = cores_of(tid) if running_share + queued_share >= _KEEN_SHARE else frozenset()
    return ThreadUse(pid, tid, name, running_share, queued_share, running_share * in_kernel, cores)


def cores_of(tid: int) -> frozenset[int]:
    """Empty if it has gone."""
    try:
        return frozenset(os.sched_getaffinity(tid))
    except OSError:
        return frozenset()
