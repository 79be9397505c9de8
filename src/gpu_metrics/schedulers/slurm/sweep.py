"""Completes what a fault left undone: this node's queue, and the store's unmerged runs."""

from collections.abc import Container, Iterator
from contextlib import suppress

from gpu_metrics.base import clock, log
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.sweep import Attempt, open_runs_of, sweep_open_runs
from gpu_metrics.model import hostlist
from gpu_metrics.schedulers.slurm.client.job_rows import active_runs
from gpu_metrics.schedulers.slurm.finisher import finish_each, queue
from gpu_metrics.schedulers.slurm.merger import complete
from gpu_metrics.schedulers.slurm.orphans import queue_orphans
from gpu_metrics.store.claim import ClaimHeld, claimed
from gpu_metrics.store.open_runs import OpenRun

# Each may have taken the whole time limit of slurmdbd or the store.
MAX_FAILURES_IN_A_ROW = 5


def sweep_node(settings: Settings) -> Iterator[Attempt]:
    yield from queue_orphans()
    failures = 0
    for attempt in finish_each(queue(settings), lambda: settings):
        yield attempt
        failures = failures + 1 if attempt.problem else 0
        if failures == MAX_FAILURES_IN_A_ROW:
            return


def sweep_store(settings: Settings, cluster: str, skipped: Container[str]) -> Iterator[Attempt]:
    open_runs = [
        open_run for open_run in open_runs_of(settings, cluster) if open_run.job_id not in skipped
    ]
    # Asked after the listing, so that a job which starts in between is not taken for ended.
    active = active_runs() if open_runs else set()
    ended = [
        open_run for open_run in open_runs if (open_run.job_id, open_run.restart) not in active
    ]
    return sweep_open_runs(ended, settings, lambda open_run: _merge_if_ripe(open_run, settings))


def _merge_if_ripe(open_run: OpenRun, settings: Settings) -> Attempt | None:
    if not open_run.has_parts():
        # Perhaps only what a killed merger left.
        with suppress(ClaimHeld), claimed(open_run):
            open_run.clear_marks()
        return None
    parts = list(open_run.read(on_damage=lambda _: None).values())
    if parts and open_run.lacking(hostlist.expand(parts[0]["job"]["nodes"])):
        newest = max(part["updated_at"] + (part["clock_step_s"] or 0) for part in parts)
        if abs(clock.epoch_s() - newest) <= settings.merge_wait_s:
            return None
    problem = complete(open_run, settings)
    if problem:
        log.warn(f"job {open_run.job_id}: {problem}")
    return Attempt(open_run.job_id, problem)
