"""The job's processes on one GPU, in a table that does not grow with the job."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_metrics.base import proc
from gpu_metrics.devices.gpu import NO_PROGRAM_MIB, GpuProcess, GpuReader
from gpu_metrics.host.members import Whose
from gpu_metrics.model.part import Process
from gpu_metrics.sampler import mps

# MPS takes 60 clients at most.
MAX_KEPT = 64
MAX_REPORTED = 8
# On a card that the job has to itself.
SELDOM_S = 60.0
SOONEST_WHEN_OLD_S = 30.0
MEMORY_CHANGE_MIB = 32
# The driver still tells of a process's last work after it has gone.
_REMEMBERED_S = 10.0


class SeenProcess(NamedTuple):
    process: GpuProcess
    whose: Whose
    is_mps_server: bool


class _KnownProcess(NamedTuple):
    started_ticks: int
    name: str
    whose: Whose
    last_seen_s: float


class ProcessTable:
    def __init__(self, whose: Callable[[int], Whose]) -> None:
        self._whose = whose
        self._known: dict[int, _KnownProcess] = {}
        self._kept: dict[tuple[int, int], Process] = {}
        self._busy_pct_s: dict[tuple[int, int], float] = {}
        self._limits_asked: set[tuple[int, int]] = set()
        self._listed_s, self._mib_when_listed = -SELDOM_S, 0.0
        self.outsiders: set[Whose] = set()

    def is_due(self, now_s: float, held_mib: float | None, *, is_busy: bool) -> bool:
        """For a card that the job has to itself: a list holds a lock that the job's calls need."""
        if held_mib is not None and held_mib < NO_PROGRAM_MIB and not is_busy:
            return False
        has_changed = held_mib is None or abs(held_mib - self._mib_when_listed) >= MEMORY_CHANGE_MIB
        gap_s = min(now_s / 4, SOONEST_WHEN_OLD_S) if has_changed else SELDOM_S
        return now_s - self._listed_s >= gap_s

    def look(
        self, gpu: GpuReader, now_s: float, held_mib: float | None
    ) -> list[SeenProcess] | None:
        self._listed_s, self._mib_when_listed = now_s, held_mib or 0
        listed = gpu.processes()
        if listed is None:
            return None
        seen = []
        for process in listed:
            known = self.identify(process.pid, now_s)
            is_server = known.name == mps.SERVER_NAME
            seen.append(SeenProcess(process, known.whose, is_server))
            if known.whose == "job":
                self._keep(process, known)
            elif not is_server:
                self.outsiders.add(known.whose)
        self._known = {
            pid: known
            for pid, known in self._known.items()
            if now_s - known.last_seen_s <= _REMEMBERED_S
        }
        return seen

    def identify(self, pid: int, now_s: float) -> _KnownProcess:
        stat, known = proc.stat_of(pid), self._known.get(pid)
        if stat is None:
            return known or _KnownProcess(0, "", "unknown", now_s)
        is_same = known and known.started_ticks == stat.started_ticks
        if known and is_same and known.whose != "unknown":
            belongs: Whose = known.whose
        else:
            try:
                belongs = self._whose(pid)
            except OSError:
                belongs = "unknown"
        self._known[pid] = _KnownProcess(stat.started_ticks, stat.name, belongs, now_s)
        return self._known[pid]

    def has_seen_job(self) -> bool:
        return bool(self._kept)

    def pids_of_job(self) -> set[int]:
        return {pid for pid, known in self._known.items() if known.whose == "job"}

    def credit(self, pid: int, busy_pct_s: float) -> None:
        key = pid, self._known[pid].started_ticks
        if key in self._kept:
            self._busy_pct_s[key] = self._busy_pct_s.get(key, 0) + busy_pct_s

    def export(self, measured_s: float) -> list[Process]:
        """The fullest, and every MPS client. `measured_s` is 0 unless activity was credited."""
        ranked = sorted(self._kept.items(), key=lambda item: -(item[1]["mem_peak_mib"] or 0))
        return [
            _with_activity(process, self._busy_pct_s.get(key), measured_s)
            for rank, (key, process) in enumerate(ranked)
            if rank < MAX_REPORTED or process["mps_client"]
        ]

    def _keep(self, listed: GpuProcess, known: _KnownProcess) -> None:
        key = listed.pid, known.started_ticks
        process = self._kept.setdefault(key, _new_process(listed.pid))
        process["name"] = known.name
        process["mps_client"] |= listed.is_mps_client
        if listed.mem_mib is not None:
            process["mem_peak_mib"] = round(max(process["mem_peak_mib"] or 0, listed.mem_mib), 3)
        is_unasked = listed.is_mps_client and key not in self._limits_asked
        if is_unasked and mps.read_limits(process, known.started_ticks):
            self._limits_asked.add(key)
        if len(self._kept) > MAX_KEPT:
            least = min(self._kept, key=lambda key: self._kept[key]["mem_peak_mib"] or 0)
            del self._kept[least]
            self._busy_pct_s.pop(least, None)
            self._limits_asked.discard(least)


def _new_process(pid: int) -> Process:
    return Process(
        pid=pid,
        name="",
        mem_peak_mib=None,
        util_mean_pct=None,
        mps_client=False,
        mps_limits=None,
        mps_limit_faults=[],
        unavailable={},
    )


def _with_activity(process: Process, busy_pct_s: float | None, measured_s: float) -> Process:
    exported = process.copy()
    reasons = exported["unavailable"] = {}
    if process["mps_client"]:
        reasons["util_mean_pct"] = mps.NO_CLIENT_ACTIVITY
    elif busy_pct_s is None or not measured_s:
        reasons["util_mean_pct"] = "estimated only on a shared GPU, for a process seen working"
    else:
        exported["util_mean_pct"] = round(busy_pct_s / measured_s, 2)
    if process["mem_peak_mib"] is None:
        reasons["mem_peak_mib"] = "the driver does not report it"
    if process["mps_client"] and exported["mps_limits"] is None:
        reasons["mps_limits"] = "its environment could not be read"
    return exported
