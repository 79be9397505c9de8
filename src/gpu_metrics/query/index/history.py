"""Keeps an index in step with what accounting says of the runs that have ended."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.query.index.days import (
    DAY_S,
    Span,
    day_of,
    day_to_ask_again,
    start_of,
    unaccounted,
)
from gpu_metrics.query.index.lookup import Lookup, OwnedJob
from gpu_metrics.query.records import booking_digest
from gpu_metrics.schedulers.api import BookedRun, ListedPeriod, Scheduler
from gpu_metrics.store.index_files import Manifest

# Or to the first stored run, if that is older.
_REACH_S = 400 * DAY_S
# Accounting is asked about twice as many days next, while its answers are shorter than this.
_FEW_RUNS = 10_000
_MOST_DAYS = 64
# Accounting's answers reach past the period that was asked about, by less than this.
_OVERHANG_S = 2 * 3600


class History:
    """After one failure it asks no more, and says nothing: many a node cannot reach accounting."""

    def __init__(
        self, scheduler: Scheduler, cluster: str, manifest: Manifest, kept_from: float
    ) -> None:
        self._scheduler, self._cluster = scheduler, cluster
        self._manifest, self._kept_from = manifest, kept_from
        self._day_count = 1
        self._has_failed = False

    @cached_property
    def _is_kept(self) -> bool:
        return self._scheduler.history_cluster() == self._cluster

    @property
    def has_failed(self) -> bool:
        return self._has_failed or not self._is_kept

    def note_failure(self) -> None:
        self._has_failed = True

    def spans_to_ask(self) -> Iterator[Span]:
        """The newest first, and then one old day again. `note` each before taking the next."""
        now, asked_at = clock.epoch_s(), self._manifest["asked_at"]
        stored = [start_of(day) for day, n in self._manifest["days"].items() if n["stored_runs"]]
        first = max(min([start_of(day_of(now - _REACH_S)), *stored]), self._kept_from)
        until = now
        while not self.has_failed and (spans := unaccounted(asked_at, first, until)):
            since, until = spans[-1]
            since = max(since, start_of(day_of(until - 1)) - (self._day_count - 1) * DAY_S)
            yield since, until
            until = since
        if not self.has_failed and (day := day_to_ask_again(asked_at, now)):
            yield start_of(day), start_of(day) + DAY_S

    def news_within(self, span: Span, lookup: Lookup) -> dict[OwnedJob, list[BookedRun]] | None:
        """The jobs of which accounting and the index disagree, with its runs. None on a failure."""
        since, until = span
        indexed = lookup.bookings_within((since - _OVERHANG_S, until + _OVERHANG_S))
        addresses = {(job.cluster, job.raw_id) for job, _, _ in indexed}
        try:
            booked = self._scheduler.past_runs(ListedPeriod(since, until, addresses, ()))
        except Failure:
            self._has_failed = True
            return None
        self._day_count = min(2 * self._day_count, _MOST_DAYS) if len(booked) < _FEW_RUNS else 1
        told: dict[OwnedJob, list[BookedRun]] = defaultdict(list)
        digests = {}
        for run in booked:
            job, end = OwnedJob.of(run.booking.job), run.booking.job["end"]
            if job.cluster == self._cluster and end:
                told[job].append(run)
                # One that ended later is dealt with on its own day.
                if max(since - _OVERHANG_S, self._kept_from) <= from_rfc3339(end) < until:
                    digests[booking_digest(run)] = job
        known = {digest for _, digest, _ in indexed}
        jobs = {job for digest, job in digests.items() if digest not in known}
        jobs |= {
            job
            for job, digest, counted_at in indexed
            if digest is not None and digest not in digests and since <= counted_at < until
        }
        return {job: told[job] for job in jobs}

    def note(self, span: Span, asked_at: float) -> None:
        """Once the index has all that accounting said of the span."""
        since, until = span
        if not self.has_failed:
            for start in range(start_of(day_of(since)), int(until - 1) + 1, DAY_S):
                self._manifest["asked_at"][day_of(start)] = asked_at

    def forget(self, days: Iterable[str]) -> None:
        """So that readers, and the next sweep, ask about them again."""
        for day in days:
            self._manifest["asked_at"].pop(day, None)


def ended_runs_of(scheduler: Scheduler, jobs: Collection[OwnedJob]) -> list[BookedRun]:
    runs = scheduler.runs_of_jobs({job.raw_id for job in jobs})
    return [run for run in runs if run.booking.job["end"] and OwnedJob.of(run.booking.job) in jobs]
