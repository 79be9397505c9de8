"""What Slurm can tell `show` of one job. It is not asked about a job that the store has whole."""

from functools import cached_property

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import MAY_RESTART_STATES
from gpu_metrics.model.jobstats.record import DamagedRecord
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import Job, JobFacts, JobSummary, from_rfc3339
from gpu_metrics.schedulers.api import Inquiry, JobName, RunSoFar, Scheduler
from gpu_metrics.schedulers.slurm import ids
from gpu_metrics.schedulers.slurm.absence import may_have_figures_later, why_no_figures
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import (
    AccountingDisabled,
    JobRow,
    accounting_rows,
    ask_accounting,
    controller_rows,
    is_federated,
)
from gpu_metrics.schedulers.slurm.client.on_record import summary_on_record
from gpu_metrics.schedulers.slurm.client.resizes import as_one_row, runs_of
from gpu_metrics.schedulers.slurm.lookup import facts_so_far


class SlurmInquiry(Inquiry):
    def __init__(self, scheduler: Scheduler, name: JobName, settings: Settings) -> None:
        super().__init__(scheduler, name)
        self._settings = settings
        self._problem: str | None = None  # why Slurm could not be asked
        self._has_accounting = True

    def owner_uid(self) -> int | None:
        return self._row.uid if self._row else None

    def raw_id(self) -> str:
        """Until its first run is merged, an array task is filed under its raw id alone."""
        return self._row.raw_id if self._row and self._row.facts.start else self.name.id

    def run_so_far(self, stored_parts: list[NodePart]) -> RunSoFar:
        if not stored_parts:
            return RunSoFar([], JobFacts())
        job = stored_parts[0]["job"]
        if is_federated(job["id"]):
            commands.use_cluster(job["cluster"])
        return RunSoFar(stored_parts, facts_so_far(stored_parts[0]))

    def was_requeued(self, job: Job) -> bool:
        if job["state"] == "REQUEUED":
            return True
        if job["state"] not in MAY_RESTART_STATES or not job["submit"]:
            return False
        # A requeue gives the job a new submit time.
        row = self._row
        if row is None or row.uid != job["uid"]:
            return False
        return (row.facts.submit or 0) > from_rfc3339(job["submit"])

    def amend(self, summary: JobSummary) -> None:
        job = summary["job"]
        row = self._row if self.was_requeued(job) else None
        if row and row.uid == job["uid"] and (row.facts.start or 0) > from_rfc3339(job["start"]):
            reason = why_no_figures(row, self._settings)
            summary["notes"].append(
                f"This run was requeued. The job's last run has no figures: {reason}."
            )

    def other_components(self) -> list[str]:
        job_id = self.name.id
        display_ids = (row.facts.display_id or "" for row in self._rows)
        others = {name for name in display_ids if name.startswith(f"{job_id}+")} - {f"{job_id}+0"}
        return sorted(others, key=lambda name: (len(name), name))

    def summary_on_record(self) -> JobSummary | None:
        try:
            return summary_on_record(self._row) if self._row else None
        except DamagedRecord:
            # `why_no_report` tells of it.
            return None

    def why_no_report(self) -> str:
        if self._row:
            return why_no_figures(self._row, self._settings)
        if self._problem and not self.scheduler.is_present():
            return "no stored run has that id, and this host has no Slurm to ask"
        if self._problem:
            return f"no stored run has that id, and Slurm could not be asked ({self._problem})"
        if not self._has_accounting:
            return "Slurm knows no such job now, and keeps no record of earlier ones"
        return "Slurm knows no such job, or does not let you see it"

    def may_report_later(self) -> bool | None:
        if self._row:
            return may_have_figures_later(self._row, self._settings)
        return None if self._problem else False

    @property
    def _row(self) -> JobRow | None:
        """The job's newest."""
        own = self._own(self._rows)
        return as_one_row(runs_of(own)[-1]) if own else None

    @cached_property
    def _rows(self) -> list[JobRow]:
        """With those of its array's tasks, or of its components."""
        job_id = self.name.id
        if not ids.is_possible(job_id):
            return []
        for ask in (_federation_rows if is_federated(job_id) else accounting_rows, controller_rows):
            try:
                rows = ask(job_id)
            except AccountingDisabled:
                self._has_accounting = False
            except SlurmError as error:
                self._problem = self._problem or str(error)
            else:
                # For some seconds, accounting may know of a job only by its steps, and as root's.
                if (own := self._own(rows)) and (own[-1].uid or own[-1].partition):
                    return rows
        return []

    def _own(self, rows: list[JobRow]) -> list[JobRow]:
        return [row for row in rows if self.name.id in (row.raw_id, row.facts.display_id)]


def _federation_rows(job_id: str) -> list[JobRow]:
    return ask_accounting("--federation", f"--jobs={job_id}")
