"""Brings a cluster's index up to date with its store and its accounting. docs/index.md explains."""

import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from functools import cached_property
from itertools import islice

from gpu_metrics.base import clock, log
from gpu_metrics.base.files import Damaged
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.formats import NewerFormat
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.index import engine
from gpu_metrics.query.index.days import DAY_S, day_of, start_of
from gpu_metrics.query.index.history import History
from gpu_metrics.query.index.lookup import Lookup, OwnedJob
from gpu_metrics.query.index.writing import Revision
from gpu_metrics.query.join import joined
from gpu_metrics.query.records import booking_digest, record_of
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import BookedRun
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.changes import ChangeFinder, Changes, draft_seen
from gpu_metrics.store.claim import ClaimHeld, claimed_for_long
from gpu_metrics.store.index_files import IndexFolder, Manifest, Snapshot
from gpu_metrics.store.job_summaries import summaries_of
from gpu_metrics.store.layout import UserFolder, user_folders

# A round of users is committed at once. Each writes most days again, so they grow with the index.
_FEWEST_IN_ROUND, _MOST_IN_ROUND = 100_000, 500_000
_JOBS_AT_A_TIME = 500
# For accounting's past, which later sweeps go on with.
_HISTORY_BUDGET_S = 60


def update_index(settings: Settings, cluster: str) -> int:
    """How many runs were indexed. None are without the `fleet` extra, or while another sweep is."""
    store = settings.store_spec()
    folder = IndexFolder(store, cluster)
    with as_store_owner(store):
        if not folder.path.is_dir() and not (
            engine.is_installed() and user_folders(store, cluster)
        ):
            return 0
        # Even without the extra, so that a change of `readers` reaches it.
        folder.prepare()
    if not engine.is_installed():
        return 0
    with suppress(ClaimHeld), claimed_for_long(folder.path, store) as renew:
        try:
            return _Indexer(settings, folder, _sound_manifest(folder), renew).update()
        except NewerFormat as newer:
            log.warn(f"{newer}; the index is left to that release")
        except Damaged as damage:
            renew()
            log.warn(f"{damage}; the index is made again")
            with as_store_owner(store):
                manifest = folder.clear()
            return _Indexer(settings, folder, manifest, renew).update()
    return 0


def _sound_manifest(folder: IndexFolder) -> Manifest:
    with as_store_owner(folder.store):
        shutil.rmtree(folder.spill, ignore_errors=True)
        manifest = folder.manifest()
        if manifest is None:
            return folder.clear()
        folder.settle(manifest)
        # In time this comes to each file, and so to damage that has left no other trace.
        names = list(manifest["files"])
        folder.check_all(manifest, in_full=random.sample(names, min(len(names), 1)))
        return manifest


class _Indexer:
    def __init__(
        self, settings: Settings, folder: IndexFolder, manifest: Manifest, renew: Callable[[], None]
    ) -> None:
        self._settings, self._folder, self._manifest, self._renew = (
            settings,
            folder,
            manifest,
            renew,
        )
        self._scheduler = registry.owner_of(folder.cluster)
        self._snapshot = Snapshot(folder, manifest)
        self._finder = ChangeFinder(folder, manifest)
        self._users: dict[int, UserFolder] = {}
        self._run_count = 0
        # What `retention` has removed must not live on here as a copy of the job's record.
        cutoff = settings.retention_s and max(clock.epoch_s() - settings.retention_s, 0)
        self._kept_from = 0 if cutoff is None else start_of(day_of(cutoff)) + DAY_S
        self._history = History(self._scheduler, folder.cluster, manifest, self._kept_from)

    def update(self) -> int:
        with closing(self._snapshot):
            try:
                for changes in self._rounds():
                    self._index_stored(changes)
                self._follow_retention()
                self._index_history()
            finally:
                if "_lookup" in vars(self):
                    self._lookup.engine.close()
        return self._run_count

    @cached_property
    def _lookup(self) -> Lookup:
        """Only when needed: a Flux site has many clusters, and most never change again."""
        return Lookup(engine.Engine(self._folder.store, self._folder.spill), self._snapshot)

    def _user(self, uid: int) -> UserFolder:
        store, cluster = self._folder.store, self._folder.cluster
        return self._users.setdefault(uid, UserFolder(store, cluster, uid))

    def _rounds(self) -> Iterator[list[Changes]]:
        present = user_folders(self._folder.store, self._folder.cluster)
        uids = {user.uid for user in present} | set(map(int, self._manifest["users"]))
        self._finder.begin_remembering()
        found: list[Changes] = []
        job_count = 0
        for uid in sorted(uids):
            # Whoever lists the jobs is told of a fault, since the folder goes on looking changed.
            with suppress(OSError):
                if changes := self._finder.changes(self._user(uid), lambda _fault: None):
                    found.append(changes)
                    # Unchanged jobs take memory too.
                    job_count += len(changes.jobs) + len(changes.seen["folders"]) // 10
            if job_count >= min(max(self._run_count, _FEWEST_IN_ROUND), _MOST_IN_ROUND):
                yield found
                found, job_count = [], 0
                self._finder.begin_remembering()
        yield found

    def _index_stored(self, found: list[Changes]) -> None:
        jobs = {OwnedJob.in_folder(each.user, name) for each in found for name in each.jobs}
        jobs |= self._mended_jobs()
        if not (jobs or found):
            return
        revision = self._revised(jobs, None) if jobs else None
        drafts = []
        for changes in found:
            self._manifest["users"][str(changes.user.uid)] = changes.stamp
            if changes.jobs or changes.seen["packs"]:
                drafts.append(draft_seen(self._folder, changes))
        self._commit(revision, drafts)

    def _mended_jobs(self) -> set[OwnedJob]:
        """Those that could not be read before, perhaps only for a moment or by an older release."""
        doubtful = self._manifest["doubtful"]
        jobs = [(self._user(int(uid)), name) for uid, names in doubtful.items() for name in names]
        return {job for job, _, is_whole in self._read(jobs, label=None) if is_whole}

    def _follow_retention(self) -> None:
        days = [
            day
            for day, counts in self._manifest["days"].items()
            if start_of(day) < self._kept_from and counts["runs"] > counts["stored_runs"]
        ]
        marked = [day for day in self._manifest["asked_at"] if start_of(day) < self._kept_from]
        self._history.forget(marked)
        if days or marked:
            revision = Revision(self._lookup, self._kept_from)
            for day in days:
                revision.prune(day)
            self._commit(revision, [])

    def _index_history(self) -> None:
        deadline_s = clock.monotonic_s() + _HISTORY_BUDGET_S
        for span in self._history.spans_to_ask():
            asked_at = clock.epoch_s()
            news = self._history.news_within(span, self._lookup)
            if news is None:
                return
            revision = self._revised(set(news), news) if news else None
            self._history.note(span, asked_at)
            self._commit(revision, [])
            if clock.monotonic_s() > deadline_s:
                return

    def _revised(
        self, jobs: set[OwnedJob], told: dict[OwnedJob, list[BookedRun]] | None
    ) -> Revision:
        """`told` is what accounting has said of them in one period."""
        revision = Revision(self._lookup, self._kept_from)
        known = revision.drop(jobs)
        names = [(self._user(job.uid), job.folder_name) for job in sorted(jobs)]
        read = self._read(names, label=f"Indexing {self._folder.cluster}")
        doubtful = {uid: set(each) for uid, each in self._manifest["doubtful"].items()}
        while some := list(islice(read, _JOBS_AT_A_TIME)):
            self._renew()
            stored, asked, booked = [], set(), []
            for job, summaries, is_whole in some:
                hers = doubtful.setdefault(str(job.uid), set())
                (hers.discard if is_whole else hers.add)(job.folder_name)
                stored += summaries
                if told is None or summaries or job in known:
                    asked.add(job)
                else:
                    booked += told[job]
            self._add(revision, stored, booked + self._history.runs_of(asked))
        self._manifest["doubtful"] = {uid: sorted(each) for uid, each in doubtful.items() if each}
        if self._history.has_failed:
            self._history.forget(revision.days)
        return revision

    def _read(
        self, jobs: list[tuple[UserFolder, str]], label: str | None
    ) -> Iterator[tuple[OwnedJob, list[JobSummary], bool]]:
        """Also whether that is all. Readers go to the store for the others, and name the fault."""
        faulty = set()

        def on_damage(user: UserFolder, name: str, _fault: str) -> None:
            faulty.add((user, name))

        for user, name, summaries in summaries_of(jobs, on_damage, with_gpus=True, label=label):
            job = OwnedJob.in_folder(user, name)
            fitting = [each for each in summaries if OwnedJob.of(each["job"]) == job]
            yield job, fitting, len(fitting) == len(summaries) and (user, name) not in faulty

    def _add(self, revision: Revision, stored: list[JobSummary], booked: list[BookedRun]) -> None:
        by_booking = {id(run.booking): run for run in booked}
        records = []
        for run in joined(self._scheduler, booked, stored, [], self._settings):
            record = record_of(run, with_shares=True)
            if run.booking:
                record["booking_digest"] = booking_digest(by_booking[id(run.booking)])
            records.append(record)
        revision.add(records)
        self._run_count += len(records)

    def _commit(self, revision: Revision | None, drafts: list[str]) -> None:
        if revision:
            drafts = drafts + revision.draft(self._renew)
        self._snapshot.close()
        self._renew()
        with as_store_owner(self._folder.store):
            self._folder.commit(self._manifest, drafts)
