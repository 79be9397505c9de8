"""What `sweep` does in the store, under any scheduler."""

import random
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.pipeline import Debt
from gpu_metrics.finish.site_store import SiteFinisher, exit_if_store_hangs
from gpu_metrics.model import hostlist
from gpu_metrics.store.claim import ClaimHeld, claimed
from gpu_metrics.store.layout import user_folders
from gpu_metrics.store.ledger import owing_runs_in, remove_abandoned_drafts
from gpu_metrics.store.open_runs import UNSENT, OpenRun, open_runs_in
from gpu_metrics.store.retention import remove_runs_ended_before


class Attempt(NamedTuple):
    job_id: str | None  # None for a problem that is no one job's
    problem: str | None  # why it is still not done


def sweep_store(
    finisher: SiteFinisher, cluster: str, skipped: Container[str | None] = ()
) -> Iterator[Attempt]:
    """Merges the runs that no node did, and tries again what stored runs owe."""
    open_runs, owing = [], []
    for user in user_folders(finisher.settings.store_spec(), cluster):
        try:
            open_runs += open_runs_in(user)
            owing += owing_runs_in(user)
            # Brings a change of `readers` to users who have run nothing since.
            user.prepare()
            remove_abandoned_drafts(user)
        except (Failure, OSError) as error:
            yield Attempt(None, f"{describe(error)}; the other users' folders are swept")

    try:
        # Asked after the listing, so that a job which starts in between is not taken for ended.
        active = finisher.ending.active_runs() if open_runs else set()
    except Failure as error:
        open_runs, active = [], set()
        yield Attempt(None, str(error))
    ended = [run for run in open_runs if (run.job_id, run.restart) not in active]
    owing_paths = {run.path for run in owing}
    runs = list({run.path: run for run in ended + owing}.values())
    ended_paths = {run.path for run in ended}
    # So that some summaries that the site's command always refuses cannot block the rest.
    for run in random.sample(runs, len(runs)):
        if run.job_id not in skipped:
            work = partial(
                _work_on, run, finisher, run.path in ended_paths, run.path in owing_paths
            )
            yield from _attempted(run.job_id, work, finisher.settings)


def _work_on(
    run: OpenRun, finisher: SiteFinisher, has_ended: bool, is_owing: bool
) -> list[Debt] | None:
    """None if there was nothing to do."""
    if has_ended and run.has_parts() and _is_ripe(run, finisher.settings):
        return finisher.merge_open_run(run)
    if is_owing or run.has(UNSENT):
        return finisher.settle(run, waits=True)
    if not run.has_parts():
        # Perhaps only what a killed finisher left.
        with suppress(ClaimHeld), claimed(run):
            run.clear_marks()
    return None


def _is_ripe(run: OpenRun, settings: Settings) -> bool:
    parts = list(run.read(on_damage=lambda _: None).values())
    if not parts or not run.lacking(hostlist.expand(parts[0]["job"]["nodes"])):
        return True
    newest_at = max(part["updated_at"] + (part["clock_step_s"] or 0) for part in parts)
    return abs(clock.epoch_s() - newest_at) > settings.merge_wait_s


def _attempted(
    job_id: str, work: Callable[[], list[Debt] | None], settings: Settings
) -> Iterator[Attempt]:
    try:
        with exit_if_store_hangs(job_id, settings):
            debts = work()
    except ClaimHeld:
        return
    except Exception as error:
        yield Attempt(job_id, describe(error))
        return
    if faults := [debt.problem for debt in debts or () if debt.is_fault]:
        yield Attempt(job_id, "; ".join(faults))
    elif debts == []:
        yield Attempt(job_id, None)


def apply_retention(settings: Settings, cluster: str) -> int:
    """How many runs were removed."""
    if settings.retention_s is None:
        return 0
    cutoff = clock.epoch_s() - settings.retention_s
    return sum(
        remove_runs_ended_before(user, cutoff, lambda line: log.warn(f"{line}; it is kept"))
        for user in user_folders(settings.store_spec(), cluster)
    )
