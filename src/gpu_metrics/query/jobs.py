"""Gathers many runs: from the schedulers, the site's store and the caller's own."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.progress import tracked
from gpu_metrics.config.settings import Settings, personal_store, user_name
from gpu_metrics.model.checkpoint_rate import period_s
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import Gpu, JobSummary, from_rfc3339
from gpu_metrics.query.folders import folders_of
from gpu_metrics.query.index.reading import Indexes
from gpu_metrics.query.index.side import STORED_MARGIN_S, IndexedSide
from gpu_metrics.query.join import joined, without_copies
from gpu_metrics.query.records import Record, counted_at, record_of
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.stored import unfinished_runs
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobAddress, ListedPeriod, Scheduler
from gpu_metrics.store.job_summaries import summaries_stored_since
from gpu_metrics.store.layout import UserFolder, clusters_in
from gpu_metrics.store.mount import doubt_about

# On top of a node's period: file systems cache what they know of a file for up to a minute.
_FRESH_MARGIN_S = 90


class Gathered(NamedTuple):
    records: list[Record]  # with indexes, only those that they lack or have out of date
    gaps: list[str]  # why some jobs may be missing


def gather(
    settings: Settings, selection: Selection, with_gpus: bool, indexes: Indexes | None
) -> Gathered:
    """The runs of the selection's users and period. Its other filters are the caller's to apply."""
    lister = _Lister(settings, selection.uids, with_gpus, indexes)
    since, until = selection.since, selection.until
    if selection.running:
        runs = lister.runs_now()
    else:
        runs = [run for run in lister.runs_around(since, until) if since <= counted_at(run) < until]
    if doubt := doubt_about(settings.store_for_reading()):
        lister.gaps.append(doubt)
    records = [
        record_of(run, with_shares=with_gpus, idle_now_s=_idle_now_s(run))
        for run in tracked(runs, "Adding up")
    ]
    return Gathered(records, list(dict.fromkeys(lister.gaps)))


class _Lister:
    """Asks each scheduler for some users' runs, and notes what may be missing."""

    def __init__(
        self,
        settings: Settings,
        uids: Sequence[int] | None,
        with_gpus: bool,
        indexes: Indexes | None,
    ) -> None:
        self.gaps: list[str] = []
        self._settings, self._with_gpus, self._indexes = settings, with_gpus, indexes
        self._uids = self._readable(None if uids is None else list(uids))
        self._is_own = self._uids == [os.getuid()]
        self._cluster = registry.chosen_cluster()
        self._schedulers = self._schedulers_to_ask()
        self._callers_clusters: set[str | None] = set()

    def runs_around(self, since: float, until: float) -> list[Run]:
        """Those that ended in the period or run now, and some more."""
        runs = []
        for scheduler in self._schedulers:
            users = self._folders(scheduler)
            if users or scheduler.is_present():
                runs += self._runs_of(scheduler, users, since, until)
        return self._each_gpu_once(runs)

    def _runs_of(
        self, scheduler: Scheduler, users: list[UserFolder], since: float, until: float
    ) -> list[Run]:
        indexed = IndexedSide(scheduler, self._indexes, users, self.gaps.append)
        # The unfinished first, so that a run which is finished meanwhile is not missed.
        unfinished = list(unfinished_runs(users, self.gaps.append))
        personal, of_site = (
            self._finished(some, since - STORED_MARGIN_S) for some in _by_store(indexed.other_users)
        )
        indexed.find_loose(since, [*personal, *(parts[0] for parts in unfinished)])
        period = ListedPeriod(
            since,
            until,
            finished=set(map(_address_of, [*personal, *of_site, *indexed.summaries()])),
            unfinished={_address_of(parts[0]) for parts in unfinished},
        )
        booked = []
        for part in indexed.parts_to_ask(period):
            answer = scheduler.runs_in(part, self._uids, self._settings, self.gaps.append)
            self._callers_clusters.add(answer.callers_cluster)
            booked += answer.runs
        booked = indexed.bookings_of_loose(booked)
        finished = without_copies(personal, of_site + indexed.summaries())
        return joined(scheduler, booked, finished, unfinished, self._settings)

    def runs_now(self) -> list[Run]:
        """On the schedulers' word alone: a checkpoint may be that of a job that has ended."""
        runs, failures, has_answer = [], [], False
        for scheduler in self._schedulers:
            try:
                booked = scheduler.runs_now(self._uids, self._settings, self.gaps.append)
            except Failure as failure:
                failures.append(failure)
                if scheduler.is_present():
                    self.gaps.append(describe(failure))
                continue
            if booked is not None:
                has_answer = True
                self._callers_clusters.add(booked.callers_cluster)
                raw_ids = {run.booking.job["id"] for run in booked.runs}
                unfinished = unfinished_runs(self._folders(scheduler), self.gaps.append, raw_ids)
                runs += joined(scheduler, booked.runs, [], unfinished, self._settings)
        if not has_answer:
            raise (
                failures[0]
                if failures
                else Failure(f"cannot ask {self._cluster} for its running jobs")
            )
        return self._each_gpu_once([run for run in runs if run.booking])

    def _readable(self, uids: list[int] | None) -> list[int] | None:
        own = [os.getuid()]
        if uids == own or self._settings.caller_reads_all_jobs():
            return uids
        if uids is not None and own[0] not in uids:
            raise Failure(f"you may read only your own jobs, not {user_name(uids[0])}'s")
        self.gaps.append("you may read only your own jobs; the site's `readers` may read all")
        return own

    def _schedulers_to_ask(self) -> list[Scheduler]:
        if self._cluster is None:
            # What never reaches the site's store has no place in a list of several users.
            return [each for each in registry.every() if each.has_site_runs or self._is_own]
        owner = registry.owner_of(self._cluster)
        stored = clusters_in(self._settings.store_for_reading())
        if owner.has_personal_runs:
            stored += clusters_in(personal_store())
        if self._cluster not in stored:
            store = self._settings.store
            self.gaps.append(f"the store {store} has no cluster named {self._cluster}")
        return [owner]

    def _folders(self, scheduler: Scheduler) -> list[UserFolder]:
        users = folders_of(scheduler, self._settings, own_only=self._is_own)
        users = [user for user in users if self._cluster in (None, user.cluster)]
        return [user for user in users if self._uids is None or user.uid in self._uids]

    def _finished(self, users: list[UserFolder], since: float) -> list[JobSummary]:
        return list(
            summaries_stored_since(users, since, self.gaps.append, with_gpus=self._with_gpus)
        )

    def _each_gpu_once(self, runs: list[Run]) -> list[Run]:
        """A job stands for what ran inside it, unless the caller is inside that job too."""
        runs = [run for run in runs if self._cluster in (None, run.job["cluster"])]
        nested = {(run.job["cluster"], parent) for run in runs if (parent := run.job["parent_id"])}
        nested.update(self._indexes.parents() if self._indexes else ())
        around_caller = {parent for cluster, parent in nested if cluster in self._callers_clusters}
        parents = {parent for _, parent in nested} - around_caller
        listed = parents & {run.job["id"] for run in runs}
        if self._indexes:
            listed |= self._indexes.listed_among(parents - listed)
            self._indexes.hide(around_caller, listed)
        return [
            run
            for run in runs
            if run.job["id"] not in around_caller and run.job["parent_id"] not in listed
        ]


def _by_store(users: list[UserFolder]) -> tuple[list[UserFolder], list[UserFolder]]:
    """The personal ones, and the site's."""
    personal = [user for user in users if user.store.get("personal")]
    return personal, [user for user in users if not user.store.get("personal")]


def _address_of(run: JobSummary | NodePart) -> JobAddress:
    return run["job"]["cluster"], run["job"]["id"]


def _idle_now_s(run: Run) -> float | None:
    """None unless there is fresh word of every GPU: somebody may cancel the job over this."""
    booking, summary = run
    if not (booking and summary and booking.job["state"] == "RUNNING" and _is_fresh(summary)):
        return None
    gpus, nodes = _still_held(summary), summary["nodes"]
    tails_s = [gpu["idle_tail_s"] for gpu in gpus if gpu["idle_tail_s"] is not None]
    # The scheduler's count may be that of the job's start.
    booked_count = None if nodes["left"] else booking.gpus
    if len(tails_s) < max(len(gpus), booked_count or 1):
        return None
    if set(nodes["missing"]) - set(nodes["left"]) and not booked_count:
        return None
    return max(min(tails_s) - (booking.job["suspended_s"] or 0), 0)


def _is_fresh(summary: JobSummary) -> bool:
    not_before = clock.epoch_s() - period_s(summary["nodes"]["expected"]) - _FRESH_MARGIN_S
    return all(from_rfc3339(gpu["measured_to"]) >= not_before for gpu in _still_held(summary))


def _still_held(summary: JobSummary) -> list[Gpu]:
    left = set(summary["nodes"]["left"])
    return [gpu for gpu in summary["gpus"] if gpu["node"] not in left]
