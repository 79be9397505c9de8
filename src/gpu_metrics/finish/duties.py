"""The duties: the store, the owner's report files, the job's record, and the site's command."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.breaker import Breaker
from gpu_metrics.base.errors import Failure, describe, failure_told
from gpu_metrics.base.text import readable
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import Owner, deliver_reports, report_names, write_reports
from gpu_metrics.finish.on_summary import run_site_command
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.finish.pipeline import DAY_S, NotHere
from gpu_metrics.model.policy_action import notice_behind
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.render import render
from gpu_metrics.schedulers.ending import Answer
from gpu_metrics.store.archive import ArchivedRun, archive
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.recent import note_run

STORE, FILES, RECORD, ON_SUMMARY = "store", "files", "record", "on_summary"


@dataclass
class StoreDuty:
    user: UserFolder
    facts: JobFacts
    settings: Settings
    stored: ArchivedRun | None  # its last revision so far

    name = STORE
    lacking = "the report is not kept"
    patience_s = math.inf

    def deliver(self, outcome: Outcome) -> None:
        report = render("text", *outcome, self.settings)
        facts = self.facts
        # The policy's own file goes soon, and a late node may have the run merged again.
        if action := outcome.summary["job"]["policy"]:
            facts = facts._replace(notice=notice_behind(action))
        self.stored = archive(self.user, *outcome, facts, report, self.stored)
        job = f"job {outcome.summary['job']['id']}"
        with failure_told(lambda why: log.inform(f"{job}: later runs will not mention it: {why}")):
            note_run(self.user, outcome.summary)


@dataclass
class OwnFilesDuty:
    """Report files, written by a process of the owner's own."""

    folder: Path
    settings: Settings
    names_by_format: Mapping[str, str] | None = None

    name = FILES
    lacking = "no report files"
    patience_s = math.inf

    def deliver(self, outcome: Outcome) -> None:
        names = self.names_by_format or report_names(outcome.summary["job"])
        write_reports(outcome, self.settings, self.folder, names)


@dataclass
class OwnersFilesDuty:
    """Report files, written by root as their owner. A fault in her folder is hers, and final."""

    owner: Owner | None  # None if nobody that root trusts has said who that is
    settings: Settings
    store: StoreDuty | None = None  # to tell her of such a fault in the stored report
    may_fail_here_only: bool = False  # as on a host that does not mount her folder
    is_requeued: bool = False  # whatever the run's state says

    name = FILES
    lacking = "no report files"
    patience_s = float(DAY_S)

    def deliver(self, outcome: Outcome) -> None:
        job_id = outcome.summary["job"]["id"]
        if self.owner is None:
            raise NotHere("the scheduler has not said whose job it was")
        try:
            replaced = deliver_reports(
                outcome, self.settings, self.owner, is_requeued=self.is_requeued
            )
        except Failure as error:
            if self.may_fail_here_only:
                raise NotHere(str(error)) from None
            log.warn(f"job {job_id}: {self.lacking}: {error}")
            self._note(outcome, f"The report files could not be written: {readable(str(error))}")
            return
        if replaced:
            names = ", ".join(replaced)
            log.inform(f"job {job_id}: replaced, and did not open, a link or a pipe named {names}")

    def _note(self, outcome: Outcome, note: str) -> None:
        """It makes no new revision, or the files would be owed again."""
        if self.store and note not in outcome.summary["notes"]:
            outcome.summary["notes"].append(note)
            with suppress(Failure, OSError):
                self.store.deliver(outcome)


@dataclass
class RecordDuty:
    answer: Answer
    settings: Settings

    name = RECORD
    lacking = "no token"
    patience_s = 7.0 * DAY_S

    def deliver(self, outcome: Outcome) -> None:
        _check_key(self.settings, "record_field")
        if self.settings.record_field is None:
            return
        # Without a whole answer, the record might be a later run's.
        if self.answer.problem:
            raise Failure(self.answer.problem)
        if self.answer.write_record:
            self.answer.write_record(outcome.summary, self.settings.record_field)


@dataclass
class OnSummaryDuty:
    store: StoreDuty
    settings: Settings
    breaker: Breaker
    replaces: str | None  # the revision that the command got before

    name = ON_SUMMARY
    lacking = "not passed to on_summary"
    patience_s = 30.0 * DAY_S

    def deliver(self, outcome: Outcome) -> None:
        _check_key(self.settings, "on_summary")
        if self.settings.on_summary is None:
            return
        if self.store.stored is None:
            raise NotHere("it needs the stored report")
        report = self.store.stored.path / "report.txt"
        try:
            with self.breaker.guarding():
                run_site_command(self.settings, outcome.summary, report, self.replaces)
        except (Failure, OSError) as error:
            raise Failure(f"on_summary failed: {describe(error)}") from None


def _check_key(settings: Settings, key: str) -> None:
    if key in settings.faulty_keys:
        raise Failure(f"{key} has a fault in {settings.file}")
