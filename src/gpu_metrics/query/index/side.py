"""What changes in gathering one scheduler's runs when some of its clusters have an index."""

from collections.abc import Iterable, Iterator

from gpu_metrics.base.errors import failure_told
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import HOUR_S, JobSummary, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.index.days import spans_to_ask
from gpu_metrics.query.index.history import ended_runs_of
from gpu_metrics.query.index.lookup import OwnedJob
from gpu_metrics.query.index.reading import ClusterIndex, Indexes
from gpu_metrics.query.records import booking_digest
from gpu_metrics.schedulers.api import BookedRun, ListedPeriod, Scheduler, Tell
from gpu_metrics.store.layout import UserFolder

# For clocks that differ, and the hour that local time has twice a year.
STORED_MARGIN_S = HOUR_S + MAX_CLOCK_SKEW_S


class IndexedSide:
    """Call its methods in their order here. With no index, each leaves things as they are."""

    def __init__(
        self, scheduler: Scheduler, indexes: Indexes | None, users: list[UserFolder], on_gap: Tell
    ) -> None:
        self._scheduler, self._indexes, self._on_gap = scheduler, indexes, on_gap
        self._uids: dict[str, set[int]] = {}
        for user in users:
            if not user.store.get("personal"):
                self._uids.setdefault(user.cluster, set()).add(user.uid)
        opened = (indexes.open(cluster, on_gap) for cluster in self._uids) if indexes else ()
        self._clusters = {index.cluster: index for index in opened if index}
        self.other_users = [
            user
            for user in users
            if user.store.get("personal") or user.cluster not in self._clusters
        ]
        name = scheduler.history_cluster() if self._clusters else None
        self._with_history = self._clusters.get(name or "")

    def find_loose(self, since: float, elsewhere: Iterable[JobSummary | NodePart]) -> None:
        """`elsewhere` are runs that are unfinished, or in the caller's own store."""
        jobs = [OwnedJob(r["job"]["cluster"], r["job"]["uid"], r["job"]["id"]) for r in elsewhere]
        wanted = self._indexes.uids if self._indexes else None
        for cluster, index in self._clusters.items():
            # With those whose folders have gone.
            uids = self._uids[cluster] | set(map(int, index.manifest["users"]))
            uids = uids if wanted is None else uids.intersection(wanted)
            index.loosen_changed(sorted(uids), since - STORED_MARGIN_S)
            index.loosen(jobs)

    def summaries(self) -> list[JobSummary]:
        """Of the loose jobs so far."""
        return [summary for index in self._clusters.values() for summary in index.summaries]

    def parts_to_ask(self, period: ListedPeriod) -> Iterator[ListedPeriod]:
        """Without the days whose accounting is in the index."""
        asked_at = self._with_history.manifest["asked_at"] if self._with_history else {}
        for since, until in spans_to_ask(asked_at, period.since, period.until):
            around = (since - STORED_MARGIN_S, until + STORED_MARGIN_S)
            finished = set(period.finished)
            for cluster, index in self._clusters.items() if self._scheduler.is_present() else ():
                finished.update((cluster, raw_id) for raw_id in index.unbooked_ids_within(around))
            yield ListedPeriod(since, until, finished, period.unfinished)

    def bookings_of_loose(self, booked: list[BookedRun]) -> list[BookedRun]:
        """A job of which the scheduler tells something new becomes loose, with all its bookings."""
        if not (self._indexes and self._clusters):
            return booked
        kept = [run for run in booked if run.booking.job["cluster"] not in self._clusters]
        for cluster, index in self._clusters.items():
            own = [run for run in booked if run.booking.job["cluster"] == cluster]
            index.loosen(_with_news(index, own))
            may_have_more = self._indexes.drop_loose(index)
            may_have_more.update(OwnedJob.of(summary["job"]) for summary in index.summaries)
            if index is self._with_history and may_have_more:
                with failure_told(self._tell_of_missing):
                    own = ended_runs_of(self._scheduler, may_have_more) + own
            kept += [run for run in own if OwnedJob.of(run.booking.job) in index.loose]
        # Periods overlap, and a job's own history has their runs again. The last word counts.
        return list({_run_of(run): run for run in kept}.values())

    def _tell_of_missing(self, problem: str) -> None:
        self._on_gap(f"{problem}, so jobs that were not measured are missing")


def _with_news(index: ClusterIndex, booked: list[BookedRun]) -> list[OwnedJob]:
    digests = list(map(booking_digest, booked))
    ends = [from_rfc3339(end) for run in booked if (end := run.booking.job["end"])]
    known = index.known_digests(digests, ends)
    return [
        OwnedJob.of(run.booking.job)
        for run, digest in zip(booked, digests, strict=True)
        if digest not in known
    ]


def _run_of(run: BookedRun) -> tuple[OwnedJob, float | None]:
    return OwnedJob.of(run.booking.job), run.keys[0].submit
