"""Adds up the looks at the host, in memory that does not grow with the job."""

from typing import Any, cast

from gpu_metrics.devices.gpu import Span
from gpu_metrics.host.stretch import HostStretch, ThreadUse
from gpu_metrics.model.host import HostFigures, HostPart, HostTimeline, Thread
from gpu_metrics.model.stalls import Spell
from gpu_metrics.sampler.blame import MIB
from gpu_metrics.sampler.timeline import TimelineBuilder

SERIES = tuple(name for name in HostTimeline.__annotations__ if name != "step_s")
# A look comes once a minute at least, so finer steps would show little more.
STEPS = 128
MAX_THREADS_KEPT, THREADS_REPORTED = 32, 3
MAX_TRANSFERS = 1024
_TRANSFER_BYTES_PER_S = 5 * MIB
# Shorter transfers excuse no stall, and shorter pauses in one are part of it.
_LEAST_TRANSFER_S = 60
_NO_LOOK = "its processes could not be read, or not yet"
_LOST = "without the last stretch of processes that ended together with their parents"
_SUMMED = "summed over its processes, so what they share after a fork counts for each"
_HIDDEN = "without the processes that could not be tied to the job, such as a container's"


class _ThreadTotals:
    def __init__(self, use: ThreadUse) -> None:
        self.use = use
        self.running_s = self.seen_s = self.waited_for_s = 0.0


class HostTotals:
    def __init__(self) -> None:
        self._timeline = TimelineBuilder(SERIES, STEPS)
        self._last: HostStretch | None = None
        self._measured_s = self._cpu_s = self._queued_s = 0.0
        self._kernels_s = 0.0  # the same time, on the clock of the counters
        self._read_bytes = self._write_bytes = self._blocked_s = 0.0
        self._mem_peak_mib = self._mem_last_mib = 0.0
        self._mem_wait_s: float | None = None
        self._oom_kills = 0
        self._estimated: dict[str, str] = {}
        self._threads: dict[int, _ThreadTotals] = {}
        self._transfers: list[Spell] = []

    def add(self, host: HostStretch, when: Spell, *, is_any_gpu_waiting: bool) -> None:
        length_s = host.length_s
        self._cpu_s += host.cores_used * length_s
        self._read_bytes += host.read_bytes_per_s * length_s
        self._write_bytes += host.write_bytes_per_s * length_s
        self._oom_kills += host.oom_kills
        if host.oom_kills and not host.are_oom_kills_exact:
            self._estimated["oom_kills"] = "the node's, at times when a process of the job ended"
        if host.has_lost_counters:
            self._estimated["cpu_used_s"] = _LOST
            if not host.has_processes:
                return
        self._last = host if host.has_processes or not self._last else self._last
        self._measured_s += when.length_s
        self._kernels_s += length_s
        self._blocked_s += host.blocked_share * when.length_s
        self._queued_s += sum(thread.queued_share for thread in host.threads) * length_s
        if host.mem_wait_share is not None:
            self._mem_wait_s = (self._mem_wait_s or 0) + host.mem_wait_share * length_s
        if host.has_processes:
            self._mem_peak_mib = max(self._mem_peak_mib, host.mem_mib)
            self._mem_last_mib = host.mem_mib
        if when.length_s:
            self._add_to_timeline(host, when)
            self._add_threads(host.threads[: MAX_THREADS_KEPT // 2], when.length_s)
        rate = host.read_bytes_per_s + host.write_bytes_per_s
        if is_any_gpu_waiting and rate >= _TRANSFER_BYTES_PER_S:
            self._add_transfer(when)

    def blame(self, thread: ThreadUse, gpu_s: float) -> None:
        if totals := self._threads.get(thread.tid):
            totals.waited_for_s += gpu_s

    def export(self, *, has_hidden_processes: bool) -> HostPart:
        last = self._last if self._measured_s else None
        figures = self._figures(last) if last else _unknown()
        if last and has_hidden_processes:
            hidden = ("cpu_used_s", "cpu_util_pct", "mem_peak_mib", "read_bytes", "write_bytes")
            figures["estimated"] |= dict.fromkeys(hidden, _HIDDEN)
        return HostPart(
            figures=figures,
            timeline=cast(HostTimeline, self._timeline.export()) if last else None,
            transfers_s=[
                [round(from_s), round(to_s)]
                for from_s, to_s in self._transfers
                if to_s - from_s >= _LEAST_TRANSFER_S
            ],
        )

    def _figures(self, last: HostStretch) -> HostFigures:
        estimated = self._estimated | {"io_wait_s": "partly from the threads' states at each look"}
        if last.mem_source == "processes":
            estimated["mem_peak_mib"] = _SUMMED
        if not last.has_mem_limit:
            estimated["mem_limit_mib"] = "all that the node has"
        no_pressure = {"mem_wait_s": "it needs a version 2 cgroup of the job's own, with PSI"}
        return HostFigures(
            measured_s=round(self._measured_s, 3),
            cpus=last.cpus,
            cpu_used_s=round(self._cpu_s, 3),
            cpu_util_pct=round(100 * self._cpu_s / (self._kernels_s * last.cpus), 2),
            cpu_wait_s=round(self._queued_s, 3),
            mem_peak_mib=round(self._mem_peak_mib, 1),
            mem_last_mib=round(self._mem_last_mib, 1),
            mem_limit_mib=round(last.mem_limit_mib, 1),
            mem_wait_s=None if self._mem_wait_s is None else round(self._mem_wait_s, 3),
            oom_kills=self._oom_kills,
            read_bytes=round(self._read_bytes),
            write_bytes=round(self._write_bytes),
            io_wait_s=round(self._blocked_s, 3),
            threads=self._reported_threads(),
            unavailable=no_pressure if self._mem_wait_s is None else {},
            estimated=estimated,
        )

    def _add_to_timeline(self, host: HostStretch, when: Spell) -> None:
        busiest = max((thread.running_share for thread in host.threads), default=0)
        values = {
            "cpu_util_pct": 100 * host.cores_used / host.cpus,
            "read_mib_per_s": host.read_bytes_per_s / MIB,
            "write_mib_per_s": host.write_bytes_per_s / MIB,
        }
        # What has ended has left its counters, but not these.
        if host.has_processes or not host.cores_used:
            values |= {"busiest_thread_pct": 100 * busiest, "mem_used_mib": host.mem_mib}
        for series, value in values.items():
            self._timeline.add(series, Span(when.to_s, when.length_s, value))

    def _add_threads(self, threads: list[ThreadUse], length_s: float) -> None:
        for use in threads:
            totals = self._threads.setdefault(use.tid, _ThreadTotals(use))
            totals.use = use if use.cores else use._replace(cores=totals.use.cores)
            totals.running_s += use.running_share * length_s
            totals.seen_s += length_s
        if len(self._threads) > MAX_THREADS_KEPT:
            running = {use.tid for use in threads}
            ranked = sorted(
                self._threads.values(),
                key=lambda each: (each.use.tid in running, each.waited_for_s + each.running_s),
            )
            self._threads = {each.use.tid: each for each in ranked[-MAX_THREADS_KEPT:]}

    def _reported_threads(self) -> list[Thread]:
        """The busiest, and the one that the GPUs waited for most."""
        ranked = sorted(self._threads.values(), key=lambda each: -each.running_s)
        awaited = max(ranked, key=lambda each: each.waited_for_s, default=None)
        return [
            Thread(
                name=each.use.name,
                pid=each.use.pid,
                tid=each.use.tid,
                cpu_util_pct=round(100 * each.running_s / each.seen_s, 1),
                cores=len(each.use.cores) or None,
                waited_for_s=round(each.waited_for_s, 1),
            )
            for rank, each in enumerate(ranked)
            if rank < THREADS_REPORTED or each is awaited
        ]

    def _add_transfer(self, when: Spell) -> None:
        transfers = self._transfers
        if transfers and when.from_s - transfers[-1].to_s <= _LEAST_TRANSFER_S:
            transfers[-1] = Spell(transfers[-1].from_s, when.to_s)
            return
        if transfers and transfers[-1].length_s < _LEAST_TRANSFER_S:
            transfers.pop()
        if len(transfers) >= MAX_TRANSFERS:
            transfers.remove(min(transfers, key=lambda transfer: transfer.length_s))
        transfers.append(when)


def _unknown() -> HostFigures:
    known: dict[str, Any] = {"measured_s": 0, "threads": [], "unavailable": {}, "estimated": {}}
    unknown = [name for name in HostFigures.__annotations__ if name not in known]
    known["unavailable"] = dict.fromkeys(unknown, _NO_LOOK)
    return cast(HostFigures, dict.fromkeys(HostFigures.__annotations__) | known)
