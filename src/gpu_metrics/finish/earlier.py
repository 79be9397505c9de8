"""What an earlier merge of a run left in the store: its sources, and what it owes."""

from gpu_metrics.base import log
from gpu_metrics.base.files import Damaged
from gpu_metrics.finish.duties import FILES, ON_SUMMARY, RECORD, STORE
from gpu_metrics.finish.pipeline import EndedRun
from gpu_metrics.model.history import series_of
from gpu_metrics.model.identity import MAY_RESTART_STATES, RunKey, same_run
from gpu_metrics.model.revision import stored_revision
from gpu_metrics.model.summary import JobFacts, JobSummary, from_rfc3339
from gpu_metrics.store.archive import ArchivedRun, archived_runs
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.ledger import Ledger, LedgerFile
from gpu_metrics.store.open_runs import UNSENT, OpenRun
from gpu_metrics.store.recent import earlier_runs_of


def with_earlier(
    run: EndedRun, earlier: ArchivedRun | None, *, are_facts_whole: bool = True
) -> EndedRun:
    """Nothing that was known is forgotten. Half an answer only fills gaps."""
    if earlier is None:
        return run
    parts, facts = earlier.newest_sources()
    if are_facts_whole:
        # Only the controller has the name as it was given, and it soon forgets.
        facts = _filled(run.facts._replace(name=facts.name or run.facts.name), facts)
    else:
        facts = _filled(facts, run.facts)
    return EndedRun(parts + run.parts, facts, run.notes)


def _filled(facts: JobFacts, others: JobFacts) -> JobFacts:
    known = {name: value for name, value in facts._asdict().items() if value is not None}
    return others._replace(**known)


def add_earlier_runs(summary: JobSummary, user: UserFolder, stored: ArchivedRun | None) -> None:
    """A run that is merged again stays beside the runs that it was first set beside."""
    if stored and not stored.damage and series_of(stored.summary) == series_of(summary):
        summary["earlier_runs"] = stored.summary["earlier_runs"]
    else:
        summary["earlier_runs"] = earlier_runs_of(user, summary)


def is_later_run_stored(open_run: OpenRun, summary: JobSummary) -> bool:
    """A failed node can come back long after the controller has forgotten the job."""
    job = summary["job"]
    if job["state"] not in MAY_RESTART_STATES:
        return False
    others = (run.summary["job"] for run in archived_runs(open_run.user, open_run.job_id))
    return any(
        (other["restart"] or 0) > open_run.restart
        and from_rfc3339(other["start"]) >= from_rfc3339(job["start"])
        for other in others
    )


def ledger_of(open_run: OpenRun, key: RunKey, earlier: ArchivedRun | None) -> Ledger:
    """The store's own line in it is read off what is stored."""
    ledger = _kept_ledger(open_run)
    if ledger and ledger.run and not same_run(ledger.run, key):
        log.warn(f"job {open_run.job_id}: an earlier job had this id; what it owed is given up")
        ledger = None
    if earlier is None:
        ledger = ledger or Ledger()
        ledger.delivered.pop(STORE, None)
        return ledger
    revision = stored_revision(earlier.summary)
    ledger = ledger or Ledger(delivered=dict.fromkeys((FILES, RECORD, ON_SUMMARY), revision))
    ledger.run, ledger.revision = key, ledger.revision or revision
    ledger.delivered[STORE] = revision
    if open_run.has(UNSENT):
        ledger.delivered.pop(ON_SUMMARY, None)
    return ledger


def owed_run(open_run: OpenRun) -> ArchivedRun | None:
    """The stored run that something is owed for. A ledger with no such run is removed."""
    kept = _kept_ledger(open_run)
    if kept is None and not open_run.has(UNSENT):
        return None
    runs = archived_runs(open_run.user, open_run.job_id)
    runs = [run for run in runs if run.summary["job"]["restart"] == open_run.restart]
    if kept and kept.run:
        runs = [run for run in runs if same_run(kept.run, run.key())]
    if not runs:
        LedgerFile(open_run).remove()
    return max(runs, key=lambda run: from_rfc3339(run.summary["job"]["start"]), default=None)


def _kept_ledger(open_run: OpenRun) -> Ledger | None:
    file = LedgerFile(open_run)
    try:
        return file.read()
    except Damaged as damage:
        log.warn(f"job {open_run.job_id}: {damage}; it is kept as *.damaged, and all is done again")
        ledger = Ledger(lacks_facts=True)
        file.replace_damaged(ledger)
        return ledger
