"""The indexes that one question draws on, and the jobs for which it must go past them.

A job is *loose* if its rows may be out of date. All its rows are then left out, and its runs are
read from the store and the scheduler, as they are without an index.
"""

import math
import shutil
import tempfile
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gpu_metrics.base.errors import describe
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.index.days import Span, file_of
from gpu_metrics.query.index.engine import Engine, from_files
from gpu_metrics.query.index.lookup import WITHIN, Lookup, OwnedJob, bounds_of
from gpu_metrics.query.index.schema import GPUS, INTEGER, RUNS, TABLES, TEXT
from gpu_metrics.query.selection import valid_text
from gpu_metrics.schedulers.api import Tell
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.changes import ChangeFinder
from gpu_metrics.store.index_files import IndexFolder, Snapshot
from gpu_metrics.store.job_summaries import summaries_of
from gpu_metrics.store.layout import UserFolder


class ClusterIndex(Lookup):
    """It has the loose jobs of one cluster, and their stored runs."""

    def __init__(self, engine: Engine, snapshot: Snapshot, with_gpus: bool, on_gap: Tell) -> None:
        super().__init__(engine, snapshot)
        self._with_gpus, self._on_gap = with_gpus, on_gap
        self.loose: set[OwnedJob] = set()
        self.summaries: list[JobSummary] = []
        self._read: set[OwnedJob] = set()

    def loosen_changed(self, uids: Iterable[int], stored_since: float) -> None:
        """Those that changed since the last sweep, and those that it could not read."""
        finder, fresh = ChangeFinder(self.snapshot.folder, self.manifest), []
        for uid in uids:
            user = self._user(uid)
            stored_at = {}
            try:
                changes = finder.changes(user, self._on_gap)
            except PermissionError as error:
                self._on_gap(describe(error))
                continue
            for name in self.manifest["doubtful"].get(str(uid), ()):
                stored_at[name] = math.inf
                with as_store_owner(user.store), suppress(OSError):
                    stored_at[name] = (user.path / name).stat().st_mtime
            for name, at in (stored_at | (changes.jobs if changes else {})).items():
                self.loose.add(job := OwnedJob.in_folder(user, name))
                if at >= stored_since:
                    fresh.append(job)
        self.loosen(fresh)

    def loosen(self, jobs: Iterable[OwnedJob]) -> None:
        """It passes over those of other clusters."""
        new = {job for job in jobs if job.cluster == self.cluster} - self._read
        self.loose |= new
        self._read |= new
        users = {job.uid: self._user(job.uid) for job in new}
        names = [(users[job.uid], job.folder_name) for job in sorted(new)]
        read = summaries_of(
            names, lambda _user, _job, fault: self._on_gap(fault), with_gpus=self._with_gpus
        )
        found = [summary for _, _, summaries in read for summary in summaries]
        self.summaries += found
        if found:
            # One may have been put in another job's folder.
            self.loosen(OwnedJob.of(summary["job"]) for summary in found)

    def _user(self, uid: int) -> UserFolder:
        return UserFolder(self.snapshot.folder.store, self.cluster, uid)


class Indexes:
    """`around` is the period with its margin, and `uids` whose runs are wanted."""

    def __init__(
        self, store: StoreSpec, uids: Sequence[int] | None, around: Span, with_gpus: bool
    ) -> None:
        self._store, self._around, self._with_gpus = store, around, with_gpus
        self.uids = None if uids is None else list(uids)
        self._cleanup = ExitStack()
        self._snapshots: list[Snapshot] = []
        self.clusters: list[ClusterIndex] = []
        self._dropped_keys: list[int] = []
        self._hidden_ids: set[str] = set()
        self._hidden_parents: set[str] = set()

    @cached_property
    def engine(self) -> Engine:
        with as_store_owner(self._store):
            spill = Path(tempfile.mkdtemp(prefix="gpu-metrics-"))
        self._cleanup.callback(shutil.rmtree, spill, ignore_errors=True)
        return self._cleanup.enter_context(closing(Engine(self._store, spill)))

    def open(self, cluster: str, on_gap: Tell) -> ClusterIndex | None:
        """None if it has no index that the caller may read."""
        folder = IndexFolder(self._store, cluster)
        try:
            with as_store_owner(self._store):
                manifest = folder.manifest()
        except PermissionError:
            return None
        if manifest is None:
            return None
        snapshot = self._cleanup.enter_context(closing(Snapshot(folder, manifest)))
        self._snapshots.append(snapshot)
        index = ClusterIndex(self.engine, snapshot, self._with_gpus, on_gap)
        tables = (RUNS, GPUS) if self._with_gpus else (RUNS,)
        snapshot.hold(file_of(t, day) for t in tables for day in index.days_within(self._around))
        self.clusters.append(index)
        return index

    def drop_loose(self, index: ClusterIndex) -> set[OwnedJob]:
        """Once all its loose jobs are known. Returns those that had rows."""
        runs = index.runs_of(index.loose, index.days_within(self._around))
        self._dropped_keys += [run_key for _, run_key, _ in runs]
        return {job for job, _, _ in runs}

    def parents(self) -> list[tuple[str, str]]:
        """Each cluster and parent id of the runs that ran inside another."""
        days = {
            index: [
                day
                for day in index.days_within((self._around[0], math.inf))
                if index.manifest["days"][day]["nested_runs"]
            ]
            for index in self.clusters
        }
        return self._ask("DISTINCT cluster, parent_id", "WHERE parent_id IS NOT NULL", days)

    def listed_among(self, raw_ids: Collection[str]) -> set[str]:
        """A job may end long after the period of those that ran inside it."""
        if not (raw_ids and self.clusters):
            return set()
        self._load_ids("sought", raw_ids)
        days = {index: index.days_within((self._around[0], math.inf)) for index in self.clusters}
        rows = self._ask("DISTINCT raw_id", "SEMI JOIN sought ON raw_id = id", days)
        return {raw_id for (raw_id,) in rows}

    def hide(self, raw_ids: set[str], parent_ids: set[str]) -> None:
        self._hidden_ids, self._hidden_parents = raw_ids, parent_ids

    def rows(self, table: str, period: Span) -> tuple[str, dict[str, object]]:
        """A query for the rows that count in the period, and its values."""
        days = {index: index.days_within(period) for index in self.clusters}
        sql, values = self._current(table, period, days)
        for name, column, ids in (
            ("hidden_ids", "raw_id", self._hidden_ids),
            ("hidden_parents", "parent_id", self._hidden_parents),
        ):
            if ids:
                self._load_ids(name, ids)
                sql = f"SELECT * FROM ({sql}) ANTI JOIN {name} ON {column} = id"
        return sql, values

    def is_outdated(self) -> bool:
        return any(snapshot.is_outdated() for snapshot in self._snapshots)

    def close(self) -> None:
        self._cleanup.close()

    def _current(
        self, table: str, period: Span, days: dict[ClusterIndex, list[str]]
    ) -> tuple[str, dict[str, object]]:
        """Of the wanted users, and without the loose jobs."""
        paths = [path for index in days for path in index.paths(table, days[index])]
        sql = f"SELECT * FROM ({from_files(TABLES[table], paths, f'{table}_files')})"
        if self._dropped_keys:
            keys = ({"run_key": run_key} for run_key in self._dropped_keys)
            self.engine.load("dropped", {"run_key": INTEGER}, keys)
            sql += " ANTI JOIN dropped USING (run_key)"
        sql += f" WHERE {WITHIN}"
        if self.uids is not None:
            sql += " AND list_contains($uids::BIGINT[], uid)"
        return sql, {f"{table}_files": paths, "uids": self.uids, **bounds_of(period)}

    def _ask(self, columns: str, clause: str, days: dict[ClusterIndex, list[str]]) -> list[Any]:
        if not any(days.values()):
            return []
        runs, values = self._current(RUNS, (self._around[0], math.inf), days)
        return self.engine.run(f"SELECT {columns} FROM ({runs}) {clause}", **values)

    def _load_ids(self, table: str, ids: Iterable[str]) -> None:
        self.engine.load(table, {"id": TEXT}, ({"id": valid_text(each)} for each in ids))
