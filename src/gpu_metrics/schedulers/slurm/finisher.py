"""Started by the Epilog: drops this node's part in the store and, on the first node, merges.

python -m gpu_metrics.schedulers.slurm.finisher [RUN_FOLDER]
    It goes on to the rest of the node's queue. Without RUN_FOLDER it begins there.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

from gpu_metrics.base import clock, heap, log
from gpu_metrics.base.errors import describe
from gpu_metrics.base.files import names_in, to_json
from gpu_metrics.base.waiting import in_time, wait_until
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import Owner
from gpu_metrics.finish.sweep import Attempt, one_run_at_most
from gpu_metrics.model import hostlist
from gpu_metrics.model.merge import accounts_for_all_gpus, newest_per_node
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.login import Login as Identity
from gpu_metrics.sampler.login import read_login as read_identity
from gpu_metrics.schedulers.slurm.last_part import last_part
from gpu_metrics.schedulers.slurm.lookup import gpu_count
from gpu_metrics.schedulers.slurm.merger import complete
from gpu_metrics.schedulers.slurm.node_state import (
    DISK_TIMEOUT_S,
    MISSED_RUNS,
    RunFolder,
    locked,
    queued_in_memory,
    queued_on_disk,
)
from gpu_metrics.store.archive import archived_run_of
from gpu_metrics.store.layout import STORE_TIMEOUT_S, file_name
from gpu_metrics.store.open_runs import CHECKPOINT, PART, OpenRun

# A node with GPUs has shown itself in the store by this long after the job's end.
SIGN_OF_LIFE_S = 3.0
# A launcher that has written nothing after this long has died.
ABANDONED_AFTER_S = 600
# A finisher leaves the rest of the queue once this many retries have failed.
MAX_FAILED_RETRIES = 2


def finish_each(runs: Iterable[RunFolder], settings: Callable[[], Settings]) -> Iterator[Attempt]:
    """Passes over those that are somebody else's to do. A run with a problem stays queued."""
    for run in runs:
        try:
            if _finish(run, settings):
                yield Attempt(run.job_id, None)
        except Exception as error:
            problem = describe(error)
            if problem != run.problem():
                log.warn(f"job {run.job_id} stays queued: {problem}")
                run.note_problem(problem)
            yield Attempt(run.job_id, problem)


def queue(settings: Settings) -> Iterator[RunFolder]:
    if names_in(MISSED_RUNS):
        # Imported only now: with it comes the binding, which no other run's end needs.
        from gpu_metrics.schedulers.slurm.missed import queue_missed

        queue_missed(settings)
    yield from queued_in_memory()
    yield from queued_on_disk(settings.state_dir)


def _finish(run: RunFolder, settings: Callable[[], Settings]) -> bool:
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(run.path))
            os.utime(run.path)
        except (BlockingIOError, FileNotFoundError):
            return False
        is_first_try = not run.ended_mark.exists()
        ended_s = clock.monotonic_s() - run.ended_s_ago()
        run.end_sampler()
        if not run.allocation_file.exists():
            if run.done_mark.exists() or clock.monotonic_s() - ended_s > ABANDONED_AFTER_S:
                run.remove()
            elif is_first_try:
                log.warn(f"job {run.job_id} is not measured: its launcher died or hung")
            return False
        allocation, is_news = run.read_allocation(), True
        if not run.done_mark.exists():
            part = last_part(run, allocation, log.warn if is_first_try else lambda _: None)
            site = settings()
            with one_run_at_most(run.job_id, site):
                # As the config is now, which may have been mended since the Prolog.
                open_run = OpenRun.of(part["job"], site.store_spec())
                if is_news := _is_news(run, part, open_run):
                    _hand_in(part, open_run, site, ended_s, read_identity(run))
            run.done_mark.touch()
        if spare := allocation["spare_folder"]:
            in_time(RunFolder(Path(spare)).remove, DISK_TIMEOUT_S, spare)
        run.remove()
    return is_news


def _is_news(run: RunFolder, part: NodePart, open_run: OpenRun) -> bool:
    """An Epilog also finds no sampler after a reboot, or where the sampler had given up on it."""
    if not run.missed_file.exists() or run.logged_mark.exists():
        return True

    def is_in_store() -> bool:
        earlier = archived_run_of(open_run.user, part, submit=None)
        merged = [gpu["node"] for gpu in earlier.summary["gpus"]] if earlier else []
        return part["node"] in merged or not open_run.lacking([part["node"]], (PART, CHECKPOINT))

    if in_time(is_in_store, STORE_TIMEOUT_S, f"the store {open_run.user.store['root']}"):
        return False
    log.warn(f"job {run.job_id} was not measured: {run.missed_file.read_text()}")
    run.logged_mark.touch()
    return True


def _hand_in(
    part: NodePart, open_run: OpenRun, settings: Settings, ended_s: float, identity: Identity | None
) -> None:
    job, store = part["job"], f"the store {open_run.user.store['root']}"
    in_time(lambda: open_run.put(part["node"], PART, to_json(part)), STORE_TIMEOUT_S, store)

    nodes = hostlist.expand(job["nodes"]) or [part["node"]]
    if part["node"] != nodes[0] and _has_shown_up(open_run, nodes[0], part, ended_s):
        return
    if len(nodes) == 1 or archived_run_of(open_run.user, part, submit=None):
        pass  # There is nobody to wait for, or this part is late.
    elif part["node"] == nodes[0] or _first_node_with_gpus(open_run) == part["node"]:
        _wait_for_parts(open_run, part["node"], nodes, ended_s, settings.merge_wait_s)
    else:
        return
    if problem := complete(open_run, settings, Owner(job, identity)):
        log.warn(f"job {job['id']}: {problem}; `gpu-metrics sweep` tries it again")


def _has_shown_up(open_run: OpenRun, first_node: str, own: NodePart, ended_s: float) -> bool:
    """Whether the first node will merge our part, or has just done so."""

    def has_shown_up() -> bool:
        absent = open_run.lacking([first_node, own["node"]], (PART, CHECKPOINT))
        return first_node not in absent or own["node"] in absent

    return wait_until(has_shown_up, ended_s + SIGN_OF_LIFE_S)


def _first_node_with_gpus(open_run: OpenRun) -> str | None:
    """Known only when the nodes in the store hold all the job's GPUs between them."""
    parts = list(open_run.read(on_damage=lambda _: None).values())
    parts = newest_per_node(parts) if parts else []
    return parts[0]["node"] if accounts_for_all_gpus(parts, gpu_count(open_run.job_id)) else None


def _wait_for_parts(
    open_run: OpenRun, own_node: str, nodes: list[str], ended_s: float, merge_wait_s: float
) -> None:
    awaited = [node for node in nodes if node != own_node]

    def is_over() -> bool:
        # A sweep may have merged them meanwhile.
        return not (
            awaited and open_run.lacking(awaited) and open_run.has(file_name(own_node) + PART)
        )

    if wait_until(is_over, ended_s + min(SIGN_OF_LIFE_S, merge_wait_s)):
        return
    # A node that gave the job no GPU runs none of our code, and will never report.
    absent = set(open_run.lacking(awaited, (PART, CHECKPOINT)))
    if absent and _first_node_with_gpus(open_run):
        awaited = [node for node in awaited if node not in absent]
    wait_until(is_over, ended_s + merge_wait_s)


def finish_and_retry_others(*runs: RunFolder) -> None:
    heap.collect_seldom()
    # What failed for this run would fail for the others.
    if any(attempt.problem for attempt in finish_each(runs, load_settings)):
        return
    with log.failure_logged("this node's queue was not retried"):
        settings, failures = load_settings(), 0
        for attempt in finish_each(queue(settings), lambda: settings):
            failures += bool(attempt.problem)
            if failures == MAX_FAILED_RETRIES:
                break


if __name__ == "__main__":
    finish_and_retry_others(*(RunFolder(Path(name)) for name in sys.argv[1:]))
