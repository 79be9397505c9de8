"""What a GPU waited for during one stretch, from what the host and the other GPUs did in it.

Busy CPUs alone prove nothing: by default the thread that drives a GPU spins while it waits for it.
"""

from collections import defaultdict
from collections.abc import Container
from typing import NamedTuple

from gpu_metrics.host.stretch import HostStretch, ThreadUse
from gpu_metrics.model.unused import LAG_SHARE, Wait

MIB = 1 << 20
_SATURATED = 0.85
# A thread that holds a GPU up is at work for about as long as the GPU is not.
_OF_UNUSED = 0.8
_LEAST_THREAD_SHARE = 0.25
_LIKE_SPINNING_WITHIN = 0.1
# Python runs one thread of a process at a time, and its C extensions a little more.
_MOST_UNDER_ONE_LOCK = 1.25
# Waiting for storage is only sampled, so less of it is asked for.
_BLOCKED_OF_UNUSED = 0.45
# More than logs and monitors make.
_FLOWING_BYTES_PER_S = 2 * MIB
_HEAVY_BYTES_PER_S = 20 * MIB
_SHORT_LIVED = "short-lived processes"


class Blame(NamedTuple):
    wait: Wait
    share: float  # of the stretch's time
    thread: ThreadUse | None = None


class HostEvidence:
    """`drivers` holds the pids of the processes that may be on a GPU."""

    def __init__(self, host: HostStretch, blocked_share: float, drivers: Container[int]) -> None:
        self._host, self._blocked_share = host, blocked_share
        threads = _with_whole_processes(host.threads)
        unseen = ThreadUse(0, 0, _SHORT_LIVED, min(host.unseen_cores, 1), 0, 0, frozenset())
        workers = [thread for thread in threads if thread.pid not in drivers]
        self._worker = max([*workers, unseen], key=_wanted)
        self._driver = max((t for t in threads if t.pid in drivers), key=_wanted, default=None)
        self._are_all_cores_busy = host.cores_used >= _SATURATED * host.cpus

    def blames(self, busy: float, lag: float, *, is_any_spinning: bool) -> list[Blame]:
        """For a GPU that was `busy` for that share of the time, `lag` less than the busiest.

        The host comes before the other GPUs: in a collective they look busy while they wait.
        """
        unused, worker, driver = 1 - busy, self._worker, self._driver
        host = self._host
        enough = _SATURATED if lag >= LAG_SHARE else max(_OF_UNUSED * unused, _LEAST_THREAD_SHARE)
        is_crowded_out = self._are_all_cores_busy and worker.running_share >= _wanted(driver) / 2
        if worker.wanted_share >= enough or is_crowded_out:
            return [self._for_thread(worker, "workers", unused)]
        is_saving = host.write_bytes_per_s - host.read_bytes_per_s >= _HEAVY_BYTES_PER_S
        if self._blocked_share >= _BLOCKED_OF_UNUSED * unused > 0 or is_saving:
            return [Blame(self._direction(), unused)]
        blames = lag_blames(lag)
        unused -= sum(blame.share for blame in blames)
        if driver and not is_any_spinning and _does_own_work(driver, busy, unused):
            blames.append(self._for_thread(driver, "main_thread", unused))
        elif host.read_bytes_per_s + host.write_bytes_per_s >= _FLOWING_BYTES_PER_S:
            blames.append(Blame(self._direction(), unused))
        return blames

    def _for_thread(self, thread: ThreadUse, wait: Wait, unused: float) -> Blame:
        host = self._host
        is_copying = thread.system_share > thread.running_share / 2
        if is_copying and host.read_bytes_per_s + host.write_bytes_per_s >= _HEAVY_BYTES_PER_S:
            return Blame(self._direction(), unused)
        if self._are_all_cores_busy:
            return Blame("all_cores", unused, thread)
        # Threads that work in bursts need their cores all at once.
        keen = [other for other in host.threads if other.wanted_share >= thread.wanted_share / 2]
        beside_it = [other for other in keen if other.cores == thread.cores]
        is_confined = 0 < len(thread.cores) < host.cpus
        if is_confined and _at_once(beside_it, thread) >= len(thread.cores) + 0.5:
            return Blame("pinned", unused, thread)
        is_full = _at_once(keen, thread) >= _SATURATED * host.cpus
        return Blame("all_cores" if is_full else wait, unused, thread)

    def _direction(self) -> Wait:
        return (
            "writing" if self._host.write_bytes_per_s > self._host.read_bytes_per_s else "reading"
        )


def lag_blames(lag: float) -> list[Blame]:
    """All that can be said without the host."""
    return [Blame("slower_gpu", lag)] if lag >= LAG_SHARE else []


def _does_own_work(driver: ThreadUse, busy: float, unused: float) -> bool:
    share = driver.wanted_share
    if share >= _SATURATED:
        return True
    may_only_spin = abs(share - busy) <= _LIKE_SPINNING_WITHIN
    return share >= max(_OF_UNUSED * unused, _LEAST_THREAD_SHARE) and not may_only_spin


def _with_whole_processes(threads: list[ThreadUse]) -> list[ThreadUse]:
    """Threads that take turns under one lock are as one. The keenest of them stands for all."""
    by_pid = defaultdict(list)
    for thread in threads:
        by_pid[thread.pid].append(thread)
    keenest = []
    for first, *others in by_pid.values():
        running = first.running_share + sum(other.running_share for other in others)
        if first.wanted_share < _SATURATED <= running <= _MOST_UNDER_ONE_LOCK:
            system = first.system_share + sum(other.system_share for other in others)
            keenest.append(first._replace(running_share=min(running, 1), system_share=system))
        else:
            keenest.append(first)
    return keenest


def _at_once(threads: list[ThreadUse], keenest: ThreadUse) -> float:
    return sum(map(_wanted, threads)) / (keenest.wanted_share or 1)


def _wanted(thread: ThreadUse | None) -> float:
    return thread.wanted_share if thread else 0
