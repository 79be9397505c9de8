"""What the Flux instance within reach can tell `show` of one job."""

import os
from contextlib import suppress

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.schedulers.api import Inquiry, JobName, RunSoFar, Scheduler
from gpu_metrics.schedulers.flux.instance import Instance
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.option import spec_of
from gpu_metrics.schedulers.flux.record import facts_at_end, read_entries, summary_in_memo


class FluxInquiry(Inquiry):
    def __init__(
        self, scheduler: Scheduler, name: JobName, settings: Settings, instance: Instance | None
    ) -> None:
        """It asks at once: other instances have the same ids, as has this one after a wipe."""
        super().__init__(scheduler, name)
        self._settings = settings
        self._instance = instance
        self._owner_uid: int | None = instance.call("owner", int(name.id)) if instance else None
        self._job: FluxJob | None = None
        if instance and self._owner_uid is not None:
            self.cluster = instance.name
            if self._owner_uid == os.getuid() or settings.caller_reads_all_jobs():
                self._job = next(iter(instance.jobs([int(name.id)])), None)
                self.key = self._job.key if self._job else None

    def owner_uid(self) -> int | None:
        return self._owner_uid

    def refuse_if_ambiguous(self, clusters: list[str]) -> None:
        job_id = self.scheduler.display_id(self.name.id)
        names = " or ".join(f"{cluster}/{job_id}" for cluster in clusters)
        raise Failure(f"several Flux instances had a job {job_id}: give {names}")

    def run_so_far(self, stored_parts: list[NodePart]) -> RunSoFar:
        """Each node puts its last part in the job's KVS."""
        if not (self._instance and (job := self._job)):
            return super().run_so_far(stored_parts)
        entries = read_entries(self._instance, job, log.warn)
        parts = [*stored_parts, *(entry["part"] for entry in entries.values())]
        has_ended = job.facts.end is not None
        return RunSoFar(parts, facts_at_end(job, entries) if has_ended else job.facts, has_ended)

    def amend(self, summary: JobSummary) -> None:
        """The shells could not always tell how it ended."""
        if self._job:
            stored = summary["job"]
            stored["state"] = stored["state"] or self._job.facts.state
            stored["exit_code"] = stored["exit_code"] or self._job.facts.exit_code

    def summary_on_record(self) -> JobSummary | None:
        return summary_in_memo(self._job) if self._job else None

    def why_no_report(self) -> str:
        if self._job:
            return _why_no_figures(self._job, self._settings)
        if self._owner_uid is not None:
            owner = user_name(self._owner_uid)
            return f"it is {owner}'s, and only housekeeping copies it, at its end"
        if self._instance:
            return "this Flux instance has no such job"
        return "its Flux is out of reach"

    def may_report_later(self) -> bool | None:
        if self._instance is None:
            return None
        job = self._job
        if job is None or job.facts.end is not None:
            return False
        if not job.nodes:
            return job.facts.state == "PENDING"
        return bool(job.gpu_nodes) and not _why_unmeasured(job, self._settings)


def _why_no_figures(job: FluxJob, settings: Settings) -> str:
    if not job.nodes:
        return "it is still pending" if job.facts.state == "PENDING" else "it never started"
    if not job.gpu_nodes:
        return "it had no GPUs"
    if job.memo.get("status") == "measuring" and job.facts.end is None:
        return "its figures so far are in its owner's store on its nodes, and not here yet"
    if job.memo.get("status") in ("measuring", "incomplete"):
        return "it ended before any node had handed in its figures"
    if reason := _why_unmeasured(job, settings):
        return reason
    return "it ran without gpu-metrics' shell plugin, or has only just started"


def _why_unmeasured(job: FluxJob, settings: Settings) -> str | None:
    spec = None
    with suppress(Failure):
        spec = spec_of(job.option)
    return settings.why_unmeasured(spec, job.queue)
