"""A Slurm node's queue of ended runs, and the few processes that may work on it at a time.

Each Epilog starts a finisher. One that finds no free slot only drops its part in the store, and
exits. The holders of the slots finish every run in the queue, so an outage holds up only them.
"""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gpu_metrics.base import clock, heap, log
from gpu_metrics.base.breaker import SLOW_S
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.locks import locked
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.queued_run import QueuedRun, State
from gpu_metrics.finish.site_store import SiteFinisher
from gpu_metrics.finish.sweep import Attempt
from gpu_metrics.schedulers.ending import ending_for
from gpu_metrics.schedulers.slurm import node_state
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.gone_jobs import close_gone_jobs
from gpu_metrics.schedulers.slurm.node_state import RunFolder

# With the shell that starts each finisher, that makes four processes.
SLOTS = 2
# A finisher leaves the runs that have failed before, once this many of its tries have failed.
MAX_FAILURES = 2
# `sweep` goes on until this many have each taken a time limit of the store's or of Slurm's.
MAX_SLOW_FAILURES = 5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.01, 1.0


def finish_after_job(own: list[RunFolder]) -> None:
    heap.collect_seldom()
    worker = QueueWorker(is_sweep=False)
    while True:
        with slot() as is_held:
            if is_held:
                worker.work_off(own)
        if not is_held and not own:
            return
        if not is_held:
            # The slots are tried once more, in case their holders left while our run was locked.
            worker.hand_in(own)
        elif not worker.has_fresh_runs():
            # Asked after leaving the slot, so that no run falls between two finishers.
            return
        own = []


def sweep_node() -> list[Attempt]:
    attempts = []
    try:
        close_gone_jobs()
    except SlurmError as error:
        attempts.append(Attempt(None, f"no sampler's job was looked for: {error}"))
    return attempts + QueueWorker(is_sweep=True).work_off([])


@contextmanager
def slot() -> Iterator[bool]:
    """Whether one was free. It is held inside."""
    with ExitStack() as stack:
        for number in range(SLOTS):
            with suppress(BlockingIOError):
                stack.enter_context(locked(node_state.slot_file(number)))
                break
        else:
            yield False
            return
        yield True


class QueueWorker:
    """Tries each run once. A fresh run is one that has not failed before, and goes first."""

    def __init__(self, *, is_sweep: bool) -> None:
        self._is_sweep = is_sweep
        self._finishers: dict[tuple[str, Settings], SiteFinisher] = {}
        self._tried: set[Path] = set()
        self._locks: dict[QueuedRun, ExitStack] = {}  # of the runs that are waiting
        self._old_runs: Iterator[RunFolder] | None = None
        self._attempts: list[Attempt] = []
        self._failures = self._slow_failures = 0

    def work_off(self, first: list[RunFolder]) -> list[Attempt]:
        """Until no run is left to try. One that waits for its other nodes holds up no other."""
        fresh, look_again_s, pause_s = list(first), -math.inf, _FIRST_PAUSE_S
        while True:
            if not fresh and clock.monotonic_s() >= look_again_s:
                fresh, look_again_s = self._fresh_runs(), clock.monotonic_s() + _LONGEST_PAUSE_S
            folder = fresh.pop(0) if fresh else self._next_old_run()
            if folder:
                self._begin(folder)
                pause_s = _FIRST_PAUSE_S
            elif self._locks:
                clock.sleep(pause_s)
                pause_s = min(pause_s * 1.3, _LONGEST_PAUSE_S)
            else:
                return self._attempts
            for run in list(self._locks):
                with self._trying(run):
                    waits = self._is_sweep or run.folder.problem() is None
                    self._note(run, run.advance(waits=waits))

    def hand_in(self, folders: list[RunFolder]) -> None:
        """And leaves the rest to whoever holds a slot."""
        for folder in folders:
            self._begin(folder)
        for run in list(self._locks):
            self._locks.pop(run).close()
            self._tried.remove(run.folder.path)

    def has_fresh_runs(self) -> bool:
        if self._untried_missed_runs():
            return True
        return not all(map(_is_locked, self._fresh_in_memory()))

    def _begin(self, folder: RunFolder) -> None:
        run, lock = QueuedRun(folder, self._finisher_for), ExitStack()
        try:
            lock.enter_context(locked(folder.path))
        except (BlockingIOError, FileNotFoundError):
            return  # Another finisher has it, or has had it.
        self._tried.add(folder.path)
        self._locks[run] = lock
        with self._trying(run):
            if not folder.path.exists():
                self._note(run, "passed")
                return
            # The least recently tried go first, so that none can block the rest for good.
            os.utime(folder.path)
            self._note(run, run.hand_in())

    def _note(self, run: QueuedRun, state: State) -> None:
        if state == "finished":
            self._attempts.append(Attempt(run.folder.job_id, None))
        if state != "waiting":
            self._locks.pop(run).close()

    @contextmanager
    def _trying(self, run: QueuedRun) -> Iterator[None]:
        folder, began_s = run.folder, clock.monotonic_s()
        try:
            yield
        except Exception as error:
            problem = describe(error)
            if problem != folder.problem():
                log.warn(f"job {folder.job_id} stays queued: {problem}")
                folder.note_problem(problem)
            self._attempts.append(Attempt(folder.job_id, problem))
            # What keeps one run out of the store will keep the others out.
            self._failures += 1 if folder.stored_mark.exists() else MAX_FAILURES
            self._slow_failures += clock.monotonic_s() - began_s >= SLOW_S
            self._locks.pop(run).close()

    def _finisher_for(self, cluster: str) -> SiteFinisher:
        """One for as long as the config stands, since it remembers an outage."""
        settings = load_settings()
        if (cluster, settings) not in self._finishers:
            ending = ending_for("slurm", settings.store_spec(), cluster)
            self._finishers[cluster, settings] = SiteFinisher(settings, ending)
        return self._finishers[cluster, settings]

    def _fresh_runs(self) -> list[RunFolder]:
        if files := self._untried_missed_runs():
            # Imported only now: with it comes the binding, which no other run's end needs.
            from gpu_metrics.schedulers.slurm.missed import queue_missed

            self._tried |= files
            with log.failure_logged("this node's queue was not retried"):
                queue_missed(load_settings())
        return self._fresh_in_memory()

    def _untried_missed_runs(self) -> set[Path]:
        return set(node_state.missed_run_files()) - self._tried

    def _fresh_in_memory(self) -> list[RunFolder]:
        untried = [run for run in node_state.queued_in_memory() if run.path not in self._tried]
        return [run for run in untried if run.problem() is None]

    def _next_old_run(self) -> RunFolder | None:
        if self._slow_failures >= MAX_SLOW_FAILURES:
            return None
        if not self._is_sweep and self._failures >= MAX_FAILURES:
            return None
        if self._old_runs is None:
            self._old_runs = iter(self._whole_queue())
        return next((run for run in self._old_runs if run.path not in self._tried), None)

    def _whole_queue(self) -> list[RunFolder]:
        runs = node_state.queued_in_memory()
        try:
            runs += node_state.queued_on_disk(load_settings().state_dir)
        except (Failure, OSError) as error:
            problem = f"this node's queue was not retried: {describe(error)}"
            log.warn(problem)
            self._attempts.append(Attempt(None, problem))
        return runs


def _is_locked(folder: RunFolder) -> bool:
    with suppress(BlockingIOError, FileNotFoundError), locked(folder.path):
        return False
    return True
