"""Turns jobs into the index's rows, some hundreds at a time, and on several cores if need be."""

import gc
import multiprocessing
import os
import signal
from collections import defaultdict, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from typing import NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.libc import libc
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.index.days import day_of
from gpu_metrics.query.index.engine import json_line
from gpu_metrics.query.index.history import ended_runs_of
from gpu_metrics.query.index.lookup import OwnedJob
from gpu_metrics.query.index.schema import GPUS, IDENTITY, RUNS
from gpu_metrics.query.join import joined
from gpu_metrics.query.records import Record, booking_digest, record_of
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import BookedRun
from gpu_metrics.store.job_summaries import summaries_of
from gpu_metrics.store.layout import UserFolder

JOBS_IN_BATCH = 500
_FEWEST_FOR_WORKERS = 4 * JOBS_IN_BATCH
# Each may be asking accounting.
_MOST_WORKERS = 4
_PR_SET_PDEATHSIG = 1


class Batch(NamedTuple):
    settings: Settings
    store: StoreSpec
    jobs: list[OwnedJob]  # of one cluster, in order
    told: dict[OwnedJob, list[BookedRun]]  # all of a job's bookings, unless it is stored too
    may_ask: bool  # accounting, about the others
    kept_from: float  # before that, only stored runs are kept


class Rows(NamedTuple):
    lines: dict[tuple[str, str], bytes]  # of JSON, by table and day
    run_count: int
    doubtful: set[OwnedJob]
    has_asked_in_vain: bool


def rows_of_all(batches: Iterable[Batch], job_count: int) -> Generator[Rows, None, None]:
    """In their order. It takes only a few batches ahead."""
    if job_count < _FEWEST_FOR_WORKERS:
        yield from map(_rows_of, batches)
        return
    try:
        yield from _from_workers(batches)
    except BrokenExecutor:
        raise Failure("a process that was indexing died; the next sweep tries again") from None


def _from_workers(batches: Iterable[Batch]) -> Iterator[Rows]:
    count = min(len(os.sched_getaffinity(0)), _MOST_WORKERS)
    with ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _begin_worker) as pool:
        pending: deque[Future[Rows]] = deque()
        for batch in batches:
            pending.append(pool.submit(_rows_of, batch))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _begin_worker() -> None:
    libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Summaries have no cycles, and the search for them would take a tenth of the time.
    gc.set_threshold(100_000)


def stored_runs(
    store: StoreSpec, jobs: list[OwnedJob]
) -> tuple[dict[OwnedJob, list[JobSummary]], set[OwnedJob]]:
    """Also the jobs that have more. Readers go to the store for those, and name any fault."""
    stored, doubtful = {}, set()

    def on_damage(user: UserFolder, name: str, _fault: str) -> None:
        doubtful.add(OwnedJob.in_folder(user, name))

    users = {job.uid: UserFolder(store, job.cluster, job.uid) for job in jobs}
    names = [(users[job.uid], job.folder_name) for job in jobs]
    read = summaries_of(names, on_damage, with_gpus=True, label=None)
    for job, (_, _, summaries) in zip(jobs, read, strict=True):
        stored[job] = [each for each in summaries if OwnedJob.of(each["job"]) == job]
        if len(stored[job]) < len(summaries):
            doubtful.add(job)
    return stored, doubtful


def _rows_of(batch: Batch) -> Rows:
    scheduler = registry.owner_of(batch.jobs[0].cluster)
    stored, doubtful = stored_runs(batch.store, batch.jobs)
    asked = {job for job in batch.jobs if stored[job] or job not in batch.told}
    booked = [run for job, runs in batch.told.items() if job not in asked for run in runs]
    has_asked_in_vain = False
    try:
        booked += ended_runs_of(scheduler, asked) if asked and batch.may_ask else []
    except Failure:
        has_asked_in_vain = True
    by_booking = {id(run.booking): run for run in booked}
    finished = [summary for summaries in stored.values() for summary in summaries]
    records = []
    for run in joined(scheduler, booked, finished, [], batch.settings):
        record = record_of(run, with_shares=True)
        if run.booking:
            record["booking_digest"] = booking_digest(by_booking[id(run.booking)])
        if record["is_stored"] or record["counted_at"] >= batch.kept_from:
            records.append(record)
    return Rows(_lines_of(records), len(records), doubtful, has_asked_in_vain)


def _lines_of(records: list[Record]) -> dict[tuple[str, str], bytes]:
    lines = defaultdict(list)
    for record in records:
        day, shares = day_of(record["counted_at"]), record.pop("shares")
        lines[RUNS, day].append(json_line(record))
        # Encoded once, since it is half of each GPU's line.
        head = json_line({name: record[name] for name in IDENTITY})[:-2] + b","
        lines[GPUS, day] += [head + json_line(share)[1:] for share in shares]
    return {place: b"".join(some) for place, some in lines.items()}
