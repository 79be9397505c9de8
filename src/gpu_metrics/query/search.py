"""Finds one job: in the stores, or else in what its scheduler holds."""

from contextlib import suppress

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.units import some_of
from gpu_metrics.config.settings import Settings, personal_store, user_name
from gpu_metrics.finish.noticed import with_notice
from gpu_metrics.finish.outcome import Outcome, summarize
from gpu_metrics.model.identity import pick_same_run
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.query.folders import folders_of, may_read
from gpu_metrics.query.stored import StoredRun, pick_run, runs_of_job
from gpu_metrics.report.footprint import footprint_of
from gpu_metrics.schedulers.api import Inquiry, JobName, RunSoFar, Scheduler
from gpu_metrics.store.archive import ArchivedRun
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.recent import earlier_runs_of


class NoSuchRun(Failure):
    """The name asks for a restart that there is no trace of."""

    def __init__(self, message: str, owner_uid: int | None = None) -> None:
        super().__init__(message)
        self.owner_uid = owner_uid  # only where the caller may read that user's jobs


class NoReport(Failure):
    def __init__(
        self, message: str, reason: str, may_come: bool | None, owner_uid: int | None = None
    ) -> None:
        super().__init__(message)
        self.reason = reason
        self.may_come = may_come  # None if its scheduler did not answer
        self.owner_uid = owner_uid  # None if its scheduler knows no such job


class OutcomeSoFar(Outcome):
    """Of a run that no store has finished. With its facts, newer parts can be summarized too."""

    facts: JobFacts


def find_job(
    scheduler: Scheduler, name: JobName, restart: int | None, settings: Settings
) -> Outcome:
    job_id = scheduler.display_id(name.id)
    if not scheduler.restarts_jobs:
        if restart:
            reason = f"{scheduler.title} does not restart jobs"
            raise NoSuchRun(f"job {job_id} has no restart {restart}: {reason}")
        restart = None
    with scheduler.inquire(name, settings) as inquiry:
        folders = folders_of(scheduler, settings, name)
        folders = [user for user in folders if inquiry.cluster in (None, user.cluster)]
        readable = [user for user in folders if not user.is_closed()]
        if outcome := _outcome(_stored_run(inquiry, readable, restart), inquiry, settings):
            if restart is None:
                inquiry.amend(outcome.summary)
            return outcome

        owner_uid = inquiry.owner_uid()
        may_come: bool | None = False
        if owner_uid is not None and not may_read(owner_uid, settings):
            reason = f"it is {user_name(owner_uid)}'s, and you may read only your own"
        elif restart is not None:
            raise NoSuchRun(f"job {job_id} has no restart {restart} in {settings.store}", owner_uid)
        elif summary := inquiry.summary_on_record():
            summary["footprint"] = footprint_of(summary["totals"], settings)
            return Outcome(summary, [])
        elif outcome := _of_another_component(inquiry, settings):
            return outcome
        elif len(readable) < len(folders):
            reason = "the store is closed to you"
        else:
            reason, may_come = inquiry.why_no_report(), inquiry.may_report_later()
            if others := inquiry.other_components():
                reason += f"; its other components have no report either: {some_of(others)}"
    message = f"no report for job {job_id} in {_places(scheduler, settings)}: {reason}"
    raise NoReport(message, reason, may_come, owner_uid)


def _of_another_component(inquiry: Inquiry, settings: Settings) -> Outcome | None:
    """The first that has a report."""
    found = {}
    for job_id in inquiry.other_components():
        with suppress(NoReport):
            found[job_id] = find_job(inquiry.scheduler, JobName(job_id), None, settings)
    if not found:
        return None
    first, *others = found
    note = f"Job {inquiry.name.id} is heterogeneous. This is its first component with a report."
    if others:
        note += f" There are also {some_of(others)}."
    found[first].summary["notes"].append(note)
    return found[first]


def _stored_run(
    inquiry: Inquiry, folders: list[UserFolder], restart: int | None
) -> StoredRun | None:
    def under(job_id: str, users: list[UserFolder]) -> StoredRun | None:
        runs = runs_of_job(users, job_id)
        if key := inquiry.key:
            runs = [run for run in runs if pick_same_run(key, [run], lambda run: run.key)]
        if len(clusters := sorted({run.user.cluster for run in runs})) > 1:
            inquiry.refuse_if_ambiguous(clusters)
        return pick_run(runs, restart)

    run = under(inquiry.name.id, folders)
    if run or inquiry.raw_id() == inquiry.name.id:
        return run
    return under(inquiry.raw_id(), [user for user in folders if user.uid == inquiry.owner_uid()])


def _outcome(run: StoredRun | None, inquiry: Inquiry, settings: Settings) -> Outcome | None:
    if run and run.archived:
        return archived_outcome(run.archived, settings)
    parts, facts, has_ended = inquiry.run_so_far(run.parts if run else [])
    if not parts:
        return None
    return outcome_so_far(RunSoFar(parts, facts, has_ended), run.user if run else None, settings)


def archived_outcome(run: ArchivedRun, settings: Settings) -> Outcome:
    summary = run.summary
    summary["footprint"] = summary["footprint"] or footprint_of(summary["totals"], settings)
    return Outcome(summary, run.sources()[0])


def outcome_so_far(run: RunSoFar, user: UserFolder | None, settings: Settings) -> OutcomeSoFar:
    facts = with_notice(run.facts, run.parts, settings)
    outcome = OutcomeSoFar(*summarize(run.parts, facts, settings, final=run.has_ended))
    outcome.facts = run.facts
    if user:
        outcome.summary["earlier_runs"] = earlier_runs_of(user, outcome.summary)
    return outcome


def _places(scheduler: Scheduler, settings: Settings) -> str:
    stores = [personal_store()["root"]] if scheduler.has_personal_runs else []
    if scheduler.has_site_runs:
        stores.append(str(settings.store))
    return " or ".join(filter(None, (", ".join(stores), scheduler.record_place)))
