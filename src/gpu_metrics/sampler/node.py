"""Reads all of a job's GPUs on one node, and makes the node's part from them."""

from collections.abc import Mapping

from gpu_metrics.base import clock, log
from gpu_metrics.devices.gpu import GpuReader
from gpu_metrics.host.watch import HostSource
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.candidates import candidates, recorders_to_report
from gpu_metrics.sampler.gpu import GpuRecorder
from gpu_metrics.sampler.idle_spells import IdleSpellTracker
from gpu_metrics.sampler.link import ProcessTreeLink, SchedulerLink
from gpu_metrics.sampler.marks_pipe import MarksPipe
from gpu_metrics.sampler.phase_sums import MeasuredGpu, PhaseSums, node_phases
from gpu_metrics.sampler.phases import PhaseTracker
from gpu_metrics.sampler.step_cutter import StepCutter
from gpu_metrics.sampler.stretches import LAST_LOOK_TIMEOUT_S, Stretches

# In a longer run the last step cannot shift the mean by half a point, or the energy by 1%.
SHARPEN_END_UNDER_S = 40
MIN_CLOCK_STEP_S = 2.0


class NodeRecorder:
    """Times are seconds since the first reading, so a step of the wall clock changes nothing."""

    def __init__(
        self,
        allocation: Allocation,
        gpus_by_uuid: Mapping[str, GpuReader],
        link: SchedulerLink | None = None,
        host: HostSource | None = None,
        marks: MarksPipe | None = None,
    ) -> None:
        self._allocation, self._link = allocation, link or ProcessTreeLink(allocation)
        self._recorders = [
            GpuRecorder(allocation, held, gpus_by_uuid.get(held["uuid"] or ""), self._link)
            for held in candidates(allocation)
        ]
        self._measured_from = clock.epoch_s()
        self._origin_s = clock.monotonic_s()
        job_start_s = min(allocation["started_at"] - self._measured_from, 0)
        self._phases = PhaseTracker(marks, self._origin_s, job_start_s)
        self._stretches = Stretches(self._recorders, host, self._phases)
        self._idle = IdleSpellTracker()
        self._last_reading_s = 0.0
        self._clock_step_s: float | None = None

    def age_s(self) -> float:
        return clock.monotonic_s() - self._origin_s

    def read(self, *, is_last: bool = False, cutter: StepCutter | None = None) -> float:
        """Take a reading, and return its time."""
        self._last_reading_s = self.age_s()
        self._note_clock_step()
        self._read_phases()
        # With no GPU to read, the host is still worth a look.
        is_full = not any(recorder.gpu for recorder in self._recorders)
        for recorder in self._recorders:
            # Each GPU has its own time: the calls for those before it can take a tenth of a second.
            self._last_reading_s = self.age_s()
            is_full |= recorder.read(self._last_reading_s, is_last=is_last)
            if cutter and recorder.gpu:
                take = recorder.take_last_step if is_last else recorder.take_first_step
                cutter.expect(recorder.gpu, take, self._last_reading_s)
        if is_full:
            self._note_idleness()
            self._stretches.after_full_reading(self._last_reading_s, is_last=is_last)
        return self._last_reading_s

    def read_first(self) -> StepCutter:
        """The caller adds the straddling steps, after anything that must not wait for them."""
        cutter = StepCutter(self.age_s, is_start=True)
        self.read(cutter=cutter)
        return cutter

    def read_last(self) -> None:
        cutter = StepCutter(self.age_s, is_start=False)
        self.read(is_last=True, cutter=cutter if self.age_s() < SHARPEN_END_UNDER_S else None)
        cutter.add_straddling_steps()
        self._stretches.take_answer(LAST_LOOK_TIMEOUT_S)

    def is_host_stuck(self) -> bool:
        """After the last reading."""
        return self._stretches.is_looking

    def _note_idleness(self) -> None:
        # Where it is in doubt which GPUs are the job's, all that may be must idle.
        now_s = self._last_reading_s
        self._idle.add(now_s, [each.own_totals.idle.tail_s(now_s) for each in self._recorders])

    def _read_phases(self) -> None:
        self._phases.read(self._last_reading_s)
        # Most programs name none, and pay nothing.
        for recorder in self._recorders if self._phases.phases else ():
            totals = recorder.own_totals
            totals.by_phase = totals.by_phase or PhaseSums(self._phases.phases)

    def _note_clock_step(self) -> None:
        step_s = clock.epoch_s() - self._measured_from - self.age_s()
        if abs(step_s - (self._clock_step_s or 0)) < MIN_CLOCK_STEP_S:
            return
        if self._clock_step_s is None:
            job = self._allocation["job"]["id"]
            log.warn(f"job {job}: the clock stepped by {step_s:+.0f} s; the figures ignore that")
        self._clock_step_s = round(step_s, 3)

    def needs_polling(self) -> bool:
        return any(recorder.needs_polling for recorder in self._recorders)

    def since_full_reading_s(self) -> float:
        times_s = [recorder.last_full_s for recorder in self._recorders if recorder.gpu]
        return self.age_s() - min(times_s) if times_s else 0.0

    def has_shared_gpu(self) -> bool:
        return any(recorder.share for recorder in self._recorders)

    def part(self, *, final: bool) -> NodePart:
        allocation = self._allocation
        recorders, notes = recorders_to_report(allocation, self._recorders, self._link)
        notes = allocation["notes"] + notes
        for recorder in recorders:
            notes += recorder.notes()
        notes += self._phases.notes()
        if step_s := self._clock_step_s:
            notes.append(f"The clock stepped by {step_s:+.0f} s. Durations here ignore that.")
        self._stretches.take_answer()
        waits_s = dict(
            zip(self._recorders, self._stretches.waits_s(self._last_reading_s), strict=True)
        )
        gpus = [recorder.part(waits_s[recorder]) for recorder in recorders]
        in_phases = [
            MeasuredGpu(gpu["figures"], sums)
            for gpu, recorder in zip(gpus, recorders, strict=True)
            if (sums := recorder.own_totals.by_phase)
        ]
        return NodePart(
            schema=formats.PART.version,
            job=allocation["job"],
            node=allocation["node"],
            simulated=allocation["simulated"],
            final=final,
            started_at=allocation["started_at"],
            measured_from=self._measured_from,
            updated_at=self._measured_from + self._last_reading_s,
            clock_step_s=self._clock_step_s,
            outlived_job=None,
            overran_s=None,
            gpus=gpus,
            host=self._stretches.host_part(),
            phases=node_phases(self._phases, in_phases, self._last_reading_s),
            idle=self._idle.export(),
            step_gpus=self._step_gpus(recorders),
            notes=notes,
        )

    def _step_gpus(self, reported: list[GpuRecorder]) -> dict[str, list[int]] | None:
        allocation, uuids = self._allocation, [recorder.uuid for recorder in reported]
        held = allocation["gpus"]
        if uuids != [gpu["uuid"] for gpu in held]:
            # The figures follow the job's numbers, and so do its steps.
            held = allocation["numbered_gpus"] or []
            place_of = [uuids.index(gpu["uuid"]) for gpu in held if gpu["uuid"] in uuids]
        else:
            place_of = list(range(len(held)))
        by_step = self._link.gpus_by_step() if len(place_of) == len(allocation["gpus"]) else {}
        return {step: [place_of[n] for n in indexes] for step, indexes in by_step.items()} or None
