"""Finishes a run as its owner, in her own store. Nobody sweeps that, so each duty has one try."""

from collections.abc import Sequence

from gpu_metrics.base import log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.duties import STORE, StoreDuty
from gpu_metrics.finish.earlier import add_earlier_runs, with_earlier
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.finish.pipeline import Duty, EndedRun, finish_run, revise_alone
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.archive import archived_run_of
from gpu_metrics.store.ledger import Ledger
from gpu_metrics.store.open_runs import OpenRun


def finish_as_owner(
    run: EndedRun,
    store: StoreSpec | None,
    duties: Sequence[Duty],
    settings: Settings,
    ledger: Ledger | None = None,
) -> Outcome:
    """The store's duty comes before `duties`. Each failure is a line in the log."""
    ledger, open_run, used, store_duty = ledger or Ledger(), None, [], None
    if store:
        with failure_told(lambda line: log.warn(f"{StoreDuty.lacking}: {line}")):
            open_run = OpenRun.of(run.parts[0]["job"], store)
            checkpoints = open_run.read(on_damage=open_run.set_aside)
            # Where the nodes share a home, a silent one's last checkpoint stands in for its part.
            heard = {part["node"] for part in run.parts}
            silent = [part for part in checkpoints.values() if part["node"] not in heard]
            earlier = archived_run_of(open_run.user, run.parts[0], run.facts.submit)
            run, used = (
                with_earlier(run._replace(parts=run.parts + silent), earlier),
                [*checkpoints],
            )
            store_duty = StoreDuty(open_run.user, run.facts, settings, earlier)
            duties = [store_duty, *duties]

    outcome = revise_alone(run, settings)
    if store_duty:
        add_earlier_runs(outcome.summary, store_duty.user, store_duty.stored)
    lacking = {duty.name: duty.lacking for duty in duties}
    for debt in finish_run(outcome, duties, ledger):
        log.warn(f"{lacking[debt.duty]}: {debt.problem}")
    if open_run and STORE in ledger.delivered:
        with failure_told(log.warn):
            open_run.remove(used)
            open_run.remove_if_empty()
    return outcome
