"""The one procedure that finishes a run, under any scheduler.

The run is merged into a revision of its summary. Then each duty that has not delivered that
revision is tried, whatever became of the others. docs/contributors/finishing.md has the states.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.noticed import with_notice
from gpu_metrics.finish.outcome import Outcome, summarize
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.revision import revision_of, stored_revision
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.store.claim import Overdue
from gpu_metrics.store.ledger import Ledger

DAY_S = 86400


class Duty(Protocol):
    """Somewhere that a run's summary must get to. Delivering a revision twice does no harm."""

    name: str  # in the ledger
    lacking: str  # for the log, such as "no token"
    patience_s: float  # after this long, it is given up

    def deliver(self, outcome: Outcome) -> None: ...


class NotHere(Failure):
    """This host cannot do the duty, which is no fault: another may."""


class Debt(NamedTuple):
    duty: str
    problem: str
    is_fault: bool


class EndedRun(NamedTuple):
    parts: list[NodePart]
    facts: JobFacts
    notes: Sequence[str] = ()


def revise(run: EndedRun, settings: Settings) -> Outcome:
    return revise_alone(run._replace(facts=with_notice(run.facts, run.parts, settings)), settings)


def revise_alone(run: EndedRun, settings: Settings) -> Outcome:
    """For where the site's store must not be waited for."""
    outcome = summarize(run.parts, run.facts, settings, final=True)
    outcome.summary["notes"] += run.notes
    outcome.summary["revision"] = revision_of(outcome.summary)
    return outcome


def finish_run(
    outcome: Outcome,
    duties: Sequence[Duty],
    ledger: Ledger,
    keep: Callable[[Ledger], None] | None = None,
) -> list[Debt]:
    """Returns what is still owed. `keep` gets the ledger before a new revision goes anywhere."""
    revision = stored_revision(outcome.summary)
    if revision != ledger.revision:
        ledger.run, ledger.revision = RunKey.of_summary(outcome.summary), revision
        ledger.revised_at = clock.epoch_s()
        if keep:
            keep(ledger)

    debts = []
    for duty in duties:
        if not ledger.owes(duty.name):
            continue
        debt = _attempt(duty, outcome)
        if debt and clock.epoch_s() - ledger.revised_at < duty.patience_s:
            debts.append(debt)
            continue
        if debt:
            job_id, days = outcome.summary["job"]["id"], duty.patience_s / DAY_S
            log.warn(f"job {job_id}: {duty.lacking}, given up after {days:g} d: {debt.problem}")
        ledger.delivered[duty.name] = revision
    return debts


def _attempt(duty: Duty, outcome: Outcome) -> Debt | None:
    try:
        duty.deliver(outcome)
    except Overdue:
        raise
    except Exception as error:
        return Debt(duty.name, describe(error), is_fault=not isinstance(error, NotHere))
    return None
