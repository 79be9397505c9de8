"""What `sweep` does in the store, under any scheduler."""

import random
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import describe
from gpu_metrics.base.waiting import exit_if_stuck
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.handover import UNSENT, hand_over
from gpu_metrics.store.claim import HOLDER_DEADLINE_S, ClaimHeld, claimed
from gpu_metrics.store.layout import user_folders
from gpu_metrics.store.open_runs import OpenRun, open_runs_in
from gpu_metrics.store.retention import remove_runs_ended_before

# A command that hangs would otherwise take its whole time limit for each job.
MAX_HANDOVER_FAILURES_IN_A_ROW = 5


class Attempt(NamedTuple):
    job_id: str
    problem: str | None  # why it is still not done


def one_run_at_most(job_id: str, settings: Settings) -> AbstractContextManager[None]:
    """Ends a process that a hung store holds for longer than any run's work can take."""
    timeout_s = settings.merge_wait_s + HOLDER_DEADLINE_S + 60
    line = f"job {job_id} stays queued: the store {settings.store} stopped answering"
    return exit_if_stuck(timeout_s, lambda: log.warn(line))


def open_runs_of(settings: Settings, cluster: str) -> list[OpenRun]:
    open_runs = []
    for user in user_folders(settings.store_spec(), cluster):
        # Brings a change of `readers` to users who have run nothing since.
        user.prepare()
        open_runs += open_runs_in(user)
    return open_runs


def sweep_open_runs(
    open_runs: list[OpenRun],
    settings: Settings,
    merge_if_ripe: Callable[[OpenRun], Attempt | None] = lambda _: None,
) -> Iterator[Attempt]:
    """Retries on_summary where only that is owed, and leaves the others to `merge_if_ripe`."""
    failures = 0
    # So that some summaries that the site's command always refuses cannot block the rest.
    for open_run in random.sample(open_runs, len(open_runs)):
        attempt: Attempt | None
        try:
            with one_run_at_most(open_run.job_id, settings):
                if open_run.has_parts() or not open_run.has(UNSENT):
                    attempt = merge_if_ripe(open_run)
                elif failures >= MAX_HANDOVER_FAILURES_IN_A_ROW:
                    attempt = Attempt(
                        open_run.job_id, "on_summary keeps failing, and was not tried"
                    )
                else:
                    with claimed(open_run):
                        attempt = Attempt(open_run.job_id, hand_over(open_run, settings))
                    failures = failures + 1 if attempt.problem else 0
        except ClaimHeld:
            continue
        except Exception as error:
            attempt = Attempt(open_run.job_id, describe(error))
        if attempt:
            yield attempt


def apply_retention(settings: Settings, cluster: str) -> int:
    """How many runs were removed."""
    if settings.retention_s is None:
        return 0
    cutoff = clock.epoch_s() - settings.retention_s
    return sum(
        remove_runs_ended_before(user, cutoff, lambda line: log.warn(f"{line}; it is kept"))
        for user in user_folders(settings.store_spec(), cluster)
    )
