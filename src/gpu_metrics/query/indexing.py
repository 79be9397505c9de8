"""Brings a cluster's index up to date with its store and its accounting.

docs/administrators/the-index.md explains.
"""

import random
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from functools import cached_property

from gpu_metrics.base import clock, log
from gpu_metrics.base.files import Damaged
from gpu_metrics.base.progress import tracked
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.formats import NewerFormat
from gpu_metrics.query.index import engine
from gpu_metrics.query.index.batches import JOBS_IN_BATCH, Batch, rows_of_all, stored_runs
from gpu_metrics.query.index.days import DAY_S, day_of, start_of
from gpu_metrics.query.index.history import History
from gpu_metrics.query.index.lookup import Lookup, OwnedJob
from gpu_metrics.query.index.writing import Revision
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import BookedRun
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.changes import ChangeFinder, Changes, draft_seen
from gpu_metrics.store.claim import ClaimHeld, claimed_for_long
from gpu_metrics.store.index_files import IndexFolder, Manifest, Snapshot
from gpu_metrics.store.layout import UserFolder, user_folders

# A round of users is committed at once. Each writes most days again, so they grow with the index.
_FEWEST_IN_ROUND, _MOST_IN_ROUND = 100_000, 500_000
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
        self._snapshot = Snapshot(folder, manifest)
        self._finder = ChangeFinder(folder, manifest)
        self._cleanup = ExitStack()
        self._run_count = 0
        # What `retention` has removed must not live on here as a copy of the job's record.
        cutoff = settings.retention_s and max(clock.epoch_s() - settings.retention_s, 0)
        self._kept_from = 0 if cutoff is None else start_of(day_of(cutoff)) + DAY_S
        self._history = History(
            registry.owner_of(folder.cluster), folder.cluster, manifest, self._kept_from
        )

    def update(self) -> int:
        with self._cleanup, closing(self._snapshot):
            for changes in self._rounds():
                self._index_stored(changes)
            self._follow_retention()
            self._index_history()
        return self._run_count

    @cached_property
    def _lookup(self) -> Lookup:
        """Only when needed: a Flux site has many clusters, and most never change again."""
        opened = engine.Engine(self._folder.store, self._folder.spill)
        return Lookup(self._cleanup.enter_context(closing(opened)), self._snapshot)

    def _user(self, uid: int) -> UserFolder:
        return UserFolder(self._folder.store, self._folder.cluster, uid)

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
        revision = self._revised(jobs, {}) if jobs else None
        drafts = []
        for changes in found:
            self._manifest["users"][str(changes.user.uid)] = changes.stamp
            if changes.jobs or changes.seen["packs"]:
                drafts.append(draft_seen(self._folder, changes))
        self._commit(revision, drafts)

    def _mended_jobs(self) -> set[OwnedJob]:
        """Those that could not be read before, perhaps only for a moment or by an older release."""
        jobs = self._doubtful_jobs()
        return jobs - stored_runs(self._folder.store, sorted(jobs))[1]

    def _doubtful_jobs(self) -> set[OwnedJob]:
        return {
            OwnedJob.in_folder(self._user(int(uid)), name)
            for uid, names in self._manifest["doubtful"].items()
            for name in names
        }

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

    def _revised(self, jobs: set[OwnedJob], told: dict[OwnedJob, list[BookedRun]]) -> Revision:
        """`told` is what accounting has said of them in one period."""
        revision = Revision(self._lookup, self._kept_from)
        known = revision.drop(jobs)
        ordered = sorted(jobs)

        def batch_from(first: int) -> Batch:
            some = ordered[first : first + JOBS_IN_BATCH]
            # One that the index has may have had runs in other periods too.
            whole = {job: told[job] for job in some if job in told and job not in known}
            may_ask = not self._history.has_failed
            return Batch(self._settings, self._folder.store, some, whole, may_ask, self._kept_from)

        doubtful = self._doubtful_jobs() - jobs
        batches = map(batch_from, range(0, len(jobs), JOBS_IN_BATCH))
        with closing(rows_of_all(batches, len(jobs))) as results:
            for place in tracked(range(len(jobs)), f"Indexing the jobs of {self._folder.cluster}"):
                if place % JOBS_IN_BATCH == 0:
                    rows = next(results)
                    self._renew()
                    revision.add(rows.lines)
                    doubtful |= rows.doubtful
                    self._run_count += rows.run_count
                    if rows.has_asked_in_vain:
                        self._history.note_failure()
        self._manifest["doubtful"] = {}
        for job in sorted(doubtful):
            self._manifest["doubtful"].setdefault(str(job.uid), []).append(job.folder_name)
        if self._history.has_failed:
            self._history.forget(revision.days)
        return revision

    def _commit(self, revision: Revision | None, drafts: list[str]) -> None:
        if revision:
            drafts = drafts + revision.draft(self._renew)
        self._snapshot.close()
        self._renew()
        with as_store_owner(self._folder.store):
            self._folder.commit(self._manifest, drafts)
