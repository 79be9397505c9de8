"""One of the job's GPUs: its totals, its processes and, if it is shared, the job's part."""

from collections.abc import Iterator

from gpu_metrics.base import log, units
from gpu_metrics.devices.gpu import NO_PROGRAM_MIB, GpuReader, Levels, Reading, mean_of
from gpu_metrics.model.allocation import Allocation, HeldGpu
from gpu_metrics.model.metrics import holds_others_memory
from gpu_metrics.model.part import GpuPart
from gpu_metrics.model.unused import IDLE_BELOW_PCT, used_share
from gpu_metrics.sampler.figures import Doubts, gpu_part
from gpu_metrics.sampler.link import SchedulerLink
from gpu_metrics.sampler.processes import ProcessTable, SeenProcess
from gpu_metrics.sampler.share import JobShare
from gpu_metrics.sampler.totals import GpuTotals
from gpu_metrics.sampler.waits import Tally
from gpu_metrics.sampler.witnesses import energy
from gpu_metrics.sampler.witnesses.inherited_load import InheritedLoad
from gpu_metrics.sampler.witnesses.load import LoadWitness
from gpu_metrics.sampler.witnesses.memory import MemoryWitness

# A full reading takes a lock in the driver that all the node's jobs need. The first comes soon,
# so that a young job has figures.
FIRST_FULL_AFTER_S = 1.0
FULL_EVERY_S = 5.0
OUTSIDERS = "processes outside the job"


class GpuRecorder:
    def __init__(
        self, allocation: Allocation, held: HeldGpu, gpu: GpuReader | None, link: SchedulerLink
    ) -> None:
        """`gpu` is None for one that could not be opened; `held` then says why."""
        self.gpu, self.totals = gpu, GpuTotals(allocation["stall_limits"])
        self._first_s: float | None = None
        self._last_s = self._full_due_s = self.last_full_s = 0.0
        self._held, self._table = held, ProcessTable(link.whose)
        self._job_id = allocation["job"]["id"]
        is_shared = held["sharing"] in ("shard", "mps")
        self.share = JobShare(held, gpu, self._table) if gpu and is_shared else None
        self._first_steps: Levels = {}
        self._inherited = InheritedLoad(is_possible=bool(gpu and gpu.may_show_false_load))
        self._load, self._energy = LoadWitness(), energy.EnergyWitness()
        self._memory = MemoryWitness(is_memory_the_hosts=bool(gpu and gpu.is_memory_the_hosts))

    def read(self, now_s: float, *, is_last: bool) -> bool:
        """True if the reading was a full one."""
        gpu = self.gpu
        if gpu is None:
            return False
        is_full = is_last or self._is_full_due(now_s)
        reading = gpu.read(now_s, is_full=is_full)
        self._note_time(now_s, is_full)
        if gpu.fault:
            log.warn_once(f"job {self._job_id}: {self._held['uuid']}: {gpu.fault}")
        if is_full:
            for level, spans in self._first_steps.items():
                reading.levels[level] = spans + reading.levels.get(level, [])
            self._first_steps = {}
        self._load.amend(reading, is_power_its_own=self._is_power_its_own(gpu))
        seen = self._check_memory(gpu, reading, now_s)
        self._energy.amend(reading)
        self.totals.add(reading)
        if self.share:
            self.share.add(reading, seen, now_s, is_settled=is_full)
        if is_full:
            self._judge_energy(gpu)
        return is_full

    def take_first_step(self, levels: Levels) -> None:
        """It waits for the next full reading, since it is too short to be checked alone."""
        self._first_steps |= levels

    def take_last_step(self, levels: Levels) -> None:
        reading = Reading(levels, {}, {})
        self._load.amend(reading, is_power_its_own=True)
        self._inherited.amend(reading, may_have_program=False)
        self._energy.amend(reading)
        self.totals.add(reading)

    @property
    def uuid(self) -> str | None:
        return self._held["uuid"]

    @property
    def needs_polling(self) -> bool:
        return bool(self.gpu and (self.gpu.needs_polling or self._energy.is_suspicious))

    @property
    def own_totals(self) -> GpuTotals:
        return self.share.totals if self.share else self.totals

    def tally(self, now_s: float) -> Tally:
        totals, held = self.own_totals, self._held
        busy = totals.levels["busy_pct"]
        return Tally(
            measured_s=busy.covered_s,
            used_s=busy.total * used_share(1, held["sharing"], held["fraction"]),
            spinning_s=totals.levels["spinning"].total,
            start_s=totals.idle.start_s() or 0,
            tail_s=totals.idle.tail_s(now_s) or 0,
        )

    def pids_of_job(self) -> set[int] | None:
        """Of its processes on this GPU. None if some there may be the job's under another pid."""
        pids = self._table.pids_of_job()
        is_blind = self._table.outsiders or (self.gpu and "processes" in self.gpu.problems)
        return None if is_blind and not pids else pids

    def has_seen_unknown_process(self) -> bool:
        return "unknown" in self._table.outsiders and not self.has_seen_job()

    def has_seen_job(self) -> bool:
        return self._table.has_seen_job()

    def has_seen_others(self) -> bool:
        """Where they have no business to be."""
        return "other" in self._table.outsiders and not self.share

    def part(self, waits_s: dict[str, float]) -> GpuPart:
        readings_s = self._first_s or 0.0, self._last_s
        part = gpu_part(self._held, self.gpu, self.totals, readings_s, self.share, self._doubts())
        part["processes"] = self._table.export(part["figures"]["measured_s"])
        part["waits_s"] = waits_s
        if by_phase := self.own_totals.by_phase:
            part["idle_by_phase"] = by_phase.idle_by_phase()
        return part

    def notes(self) -> Iterator[str]:
        uuid, outsiders = self._held["uuid"], self._table.outsiders
        if self.gpu and self.gpu.fault:
            yield f"{uuid}: {self.gpu.fault}"
        totals = self.own_totals
        problems = self._load.problems | (self.share.problems if self.share else {})
        if "util_pct" in problems and totals.levels["util_pct"].covered_s:
            yield f"{uuid}: part of the time is not measured: {problems['util_pct']}"
        if self.has_seen_others():
            yield f"{uuid}: {OUTSIDERS} used it too, and the figures include theirs"
        if others_mib := self._others_mib():
            yield f"{uuid}: {OUTSIDERS} held {units.memory(others_mib)} of its memory"
        if "unknown" in outsiders:
            yield f"{uuid}: a process on it could not be tied to a job, and is not listed"

    def _is_full_due(self, now_s: float) -> bool:
        if self._first_s is None:
            return True
        return self.share.has_window_ended() if self.share else now_s >= self._full_due_s

    def _note_time(self, now_s: float, is_full: bool) -> None:
        self._first_s = now_s if self._first_s is None else self._first_s
        self._last_s = now_s
        if is_full:
            self.last_full_s = now_s
            gap_s = 3 * (now_s - self._first_s)
            self._full_due_s = now_s + min(max(gap_s, FIRST_FULL_AFTER_S), FULL_EVERY_S)

    def _check_memory(
        self, gpu: GpuReader, reading: Reading, now_s: float
    ) -> list[SeenProcess] | None:
        """Returns the processes, if it was time to list them."""
        card_mib = reading.peaks.get("mem_peak_mib")
        is_busy = (mean_of(reading.levels.get("util_pct", ())) or 0) >= IDLE_BELOW_PCT
        held_mib = None if self._memory.doubts_card else card_mib
        seen = None
        if self.share or self._table.is_due(now_s, held_mib, is_busy=is_busy):
            seen = self._table.look(gpu, now_s, held_mib)
        self._memory.amend(reading, seen, is_busy=is_busy)
        is_empty = card_mib is not None and card_mib < NO_PROGRAM_MIB
        self._inherited.amend(
            reading, may_have_program=self._memory.has_seen_process or not is_empty
        )
        return seen

    def _is_power_its_own(self, gpu: GpuReader) -> bool:
        """A slice's or a die's includes its neighbours' work."""
        return not gpu.mig_fraction and "power_max_w" not in gpu.caveats

    def _judge_energy(self, gpu: GpuReader) -> None:
        busy = self.totals.levels["busy_pct"]
        is_known = busy.covered_s and self._is_power_its_own(gpu)
        if factor := self._energy.judge(busy.total / busy.covered_s if is_known else None):
            self.totals.correct("power_w", factor, energy.METHOD)
            if self.share:
                self.share.totals.correct("power_w", factor, energy.METHOD)
        if self._energy.is_gauge_wrong:
            self.totals.peaks.pop("power_max_w", None)

    def _others_mib(self) -> float | None:
        """If it is enough to matter. A share's memory is its processes' own."""
        peaks = self.totals.peaks
        others_mib = peaks.get("others_mem_peak_mib")
        matters = holds_others_memory(others_mib, peaks.get("mem_total_mib")) and not self.share
        return others_mib if matters else None

    def _doubts(self) -> Doubts:
        doubts = Doubts(self._load.problems | self._memory.problems, {}, self._energy.rejected)
        if self._energy.is_gauge_wrong or self._energy.rejected:
            doubts.problems["power_max_w"] = energy.WRONG_GAUGE
        if self._others_mib():
            doubts.caveats["mem_peak_mib"] = f"includes that of {OUTSIDERS}"
        elif self._memory.caveat:
            doubts.caveats["mem_peak_mib"] = self._memory.caveat
        return doubts
