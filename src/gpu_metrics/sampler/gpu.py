"""One of the job's GPUs: its totals, its processes and, if it is shared, the job's part."""

from collections.abc import Iterator

from gpu_metrics.base import log
from gpu_metrics.devices.gpu import GpuReader
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.model.part import GpuPart
from gpu_metrics.sampler.figures import gpu_part
from gpu_metrics.sampler.link import SchedulerLink
from gpu_metrics.sampler.processes import ProcessTable
from gpu_metrics.sampler.share import JobShare
from gpu_metrics.sampler.totals import GpuTotals


class GpuRecorder:
    def __init__(
        self, job_id: str, held: HeldGpu, gpu: GpuReader | None, link: SchedulerLink
    ) -> None:
        """`gpu` is None for one that could not be opened; `held` then says why."""
        self.gpu, self.totals = gpu, GpuTotals()
        self._first_s: float | None = None
        self._last_s = 0.0
        self._held, self._table = held, ProcessTable(link.whose)
        self._job_id = job_id
        is_shared = held["sharing"] in ("shard", "mps")
        self.share = JobShare(held, gpu, self._table) if gpu and is_shared else None

    def read(self, now_s: float, *, is_last: bool) -> None:
        if self.gpu is None:
            return
        if self._first_s is None:
            self._first_s = now_s
        self._last_s = now_s
        reading = self.gpu.read(now_s)
        self.totals.add(reading)
        if self.gpu.fault:
            log.warn_once(f"job {self._job_id}: {self._held['uuid']}: {self.gpu.fault}")
        held_mib = reading.peaks.get("mem_peak_mib")
        if self.share:
            seen = self._table.look(self.gpu, now_s, held_mib)
            self.share.add(reading, seen, now_s, is_last=is_last)
        elif self._table.is_due(now_s, held_mib):
            self._table.look(self.gpu, now_s, held_mib)

    @property
    def uuid(self) -> str | None:
        return self._held["uuid"]

    def has_seen_job(self) -> bool:
        return self._table.has_seen_job()

    def has_seen_others(self) -> bool:
        """Where they have no business to be."""
        return "other" in self._table.outsiders and not self.share

    def part(self) -> GpuPart:
        readings_s = self._first_s or 0.0, self._last_s
        part = gpu_part(self._held, self.gpu, self.totals, readings_s, self.share)
        part["processes"] = self._table.export(part["figures"]["measured_s"])
        return part

    def notes(self) -> Iterator[str]:
        uuid, outsiders = self._held["uuid"], self._table.outsiders
        if self.gpu and self.gpu.fault:
            yield f"{uuid}: {self.gpu.fault}"
        gap = self.share.problems.get("util_pct") if self.share else None
        if gap and self.share and self.share.totals.levels["util_pct"].covered_s:
            yield f"{uuid}: part of the time is not measured: {gap}"
        if self.has_seen_others():
            yield f"{uuid}: processes outside the job used it too, and the figures include theirs"
        if "unknown" in outsiders:
            yield f"{uuid}: a process on it could not be tied to a job, and is not listed"
