"""Finds what belongs in Slurm's mail about a job that has just ended: its owner's, and no other."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.waiting import in_time
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize_array
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.array import find_array, of_newest_array
from gpu_metrics.report.mail import MailedReport
from gpu_metrics.schedulers.slurm import bookings
from gpu_metrics.schedulers.slurm.adapter import SCHEDULER
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import accounting_rows
from gpu_metrics.store.archive import archived_runs
from gpu_metrics.store.declined import declined_runs
from gpu_metrics.store.layout import STORE_TIMEOUT_S, UserFolder

T = TypeVar("T")


class OwnersRuns:
    """In the store where this account can read it, and else in the tokens in accounting."""

    def __init__(self, settings: Settings, cluster: str, uid: int, mailed_at: float) -> None:
        self._settings = settings
        self._user = UserFolder(settings.store_for_reading(), cluster, uid)
        self._mailed_at = mailed_at
        # Slurm reuses ids. A run that ended before this is an older job's.
        self._since = mailed_at - MAX_CLOCK_SKEW_S
        self._can_read_store = True

    def has_a_source(self) -> bool:
        return self._can_read_store or self._settings.record_field is not None

    def has_declined(self, raw_id: str, start: float | None) -> bool:
        runs = self._in_store(lambda: declined_runs(self._user, raw_id)) or []
        return any(run.started_at >= (start or self._since) - MAX_CLOCK_SKEW_S for run in runs)

    def job(self, raw_id: str, restart: int) -> MailedReport | None:
        def stored() -> JobSummary | None:
            runs = self._in_store(lambda: archived_runs(self._user, raw_id)) or []
            return self._the_run((run.summary for run in runs), raw_id, restart)

        summary = stored()
        if summary is None and (on_record := self._the_run(self._tokens(raw_id), raw_id, restart)):
            # The token is written after the summary, which may have come meanwhile.
            summary = stored() or on_record
        return MailedReport([summary]) if summary else None

    def array(self, array_id: str, last_ids: set[str]) -> MailedReport | None:
        """None until each task has its figures. Accounting may not know of the last ones yet."""
        outcome = None
        if self._settings.caller_reads_all_jobs():
            outcome = self._in_store(lambda: find_array(SCHEDULER, array_id, self._settings))
        if outcome is None and (runs := self._tasks_on_record(array_id)):
            outcome = summarize_array(array_id, runs, 0, self._settings)
        if outcome is None or any(task["job"]["uid"] != self._user.uid for task in outcome.tasks):
            return None
        done = {task["job"]["id"] for task in outcome.tasks if task["final"]}
        return MailedReport(outcome.tasks, outcome.summary) if done >= last_ids else None

    def _the_run(self, runs: Iterable[JobSummary], raw_id: str, restart: int) -> JobSummary | None:
        for summary in runs:
            key = RunKey.of_summary(summary)
            is_same_job = (key.id, key.uid) == (raw_id, self._user.uid)
            if is_same_job and key.restart in (None, restart) and (key.end or 0) >= self._since:
                return summary
        return None

    def _tokens(self, raw_id: str) -> list[JobSummary]:
        """Only of the last run to start before the mail: accounting does not number runs."""
        with suppress(SlurmError):
            if self._settings.record_field:
                rows = [row for row in accounting_rows(raw_id) if row.raw_id == raw_id]
                runs = bookings.as_runs(rows, [])
                runs = [run for run in runs if (run.facts.start or 0) <= self._mailed_at]
                found = [run.on_record for run in runs[-1:] if run.on_record]
                # jobstats' own record may come before our figures do.
                return [summary for summary in found if summary["source"] == "record"]
        return []

    def _tasks_on_record(self, array_id: str) -> list[Run]:
        booked = bookings.array(array_id, log.inform).runs
        # A token has a task's time more finely than accounting does.
        runs = [Run(None if run.on_record else run.booking, run.on_record) for run in booked]
        return of_newest_array(runs) if any(run.summary for run in runs) else []

    def _in_store(self, read: Callable[[], T]) -> T | None:
        """After one failure the store is left alone. `doctor` tells of a store that is closed."""
        if self._can_read_store:
            try:
                return in_time(read, STORE_TIMEOUT_S, f"the store {self._settings.store}")
            except PermissionError:
                self._can_read_store = False
            except (Failure, OSError) as error:
                self._can_read_store = False
                log.warn(f"a job's mail goes without advice: {describe(error)}")
        return None
