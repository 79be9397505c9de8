"""Replaces jobs' rows in the index, by writing anew the files of the days that they touch."""

import glob
from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from gpu_metrics.base.progress import tracked
from gpu_metrics.model import formats
from gpu_metrics.query.index.days import file_of
from gpu_metrics.query.index.engine import from_files, from_lines
from gpu_metrics.query.index.lookup import Lookup, OwnedJob
from gpu_metrics.query.index.schema import INTEGER, RUNS, TABLES, VERSION_KEY
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.index_files import Day

PARQUET_OPTIONS = (
    "FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false, ROW_GROUP_SIZE 61440, "
    f"KV_METADATA {{{VERSION_KEY}: '{formats.INDEX.version}'}}"
)


class Revision:
    """One change to an index. Its records wait on disk, so that memory does not grow with them."""

    def __init__(self, lookup: Lookup, kept_from: float) -> None:
        """Before `kept_from`, only stored runs are kept."""
        self._lookup, self._kept_from = lookup, kept_from
        self._folder = lookup.snapshot.folder
        self._dropped: dict[str, list[int]] = defaultdict(list)
        self._days_with_news: set[str] = set()

    @property
    def days(self) -> list[str]:
        return sorted(self._days_with_news | self._dropped.keys())

    def drop(self, jobs: Collection[OwnedJob]) -> set[OwnedJob]:
        """Returns those that the index had."""
        runs = self._lookup.runs_of(jobs, list(self._lookup.manifest["days"]))
        for _, run_key, day in runs:
            self._dropped[day].append(run_key)
        return {job for job, _, _ in runs}

    def prune(self, day: str) -> None:
        self._dropped.setdefault(day, [])

    def add(self, lines: dict[tuple[str, str], bytes]) -> None:
        """Lines of JSON, by table and day."""
        with as_store_owner(self._folder.store):
            for (table, day), some in lines.items():
                self._days_with_news.add(day)
                with self._news(table, day).open("ab") as file:
                    file.write(some)

    def draft(self, on_progress: Callable[[], None]) -> list[str]:
        """Returns the drafts' names, and brings the manifest's days up to date."""
        manifest, names = self._lookup.manifest, []
        for day in tracked(self.days, "Writing the index"):
            on_progress()
            keys = ({"run_key": run_key} for run_key in self._dropped.get(day, ()))
            self._lookup.engine.load("dropped", {"run_key": INTEGER}, keys)
            for table in TABLES:
                self._draft(table, day)
            counts = self._counts(day)
            if counts["runs"]:
                manifest["days"][day] = counts
                names += [file_of(table, day) for table in TABLES]
            else:
                manifest["days"].pop(day, None)
                for table in TABLES:
                    manifest["files"].pop(file_of(table, day), None)
        return names

    def _draft(self, table: str, day: str) -> None:
        paths = self._lookup.paths(table, [day] if day in self._lookup.manifest["days"] else [])
        rows = (
            f"SELECT * FROM ({from_files(TABLES[table], paths, 'files')}) "
            "ANTI JOIN dropped USING (run_key) "
            "WHERE is_stored OR counted_at >= to_timestamp($kept_from)"
        )
        if day in self._days_with_news:
            rows += f" UNION ALL {from_lines(TABLES[table])}"
        self._lookup.engine.run(
            f"COPY ({rows}) TO $draft ({PARQUET_OPTIONS})",
            files=paths,
            kept_from=float(self._kept_from),
            lines=_as_pattern(self._news(table, day)),
            draft=str(self._folder.draft(file_of(table, day))),
        )

    def _counts(self, day: str) -> Day:
        ((runs, stored_runs, nested_runs),) = self._lookup.engine.run(
            "SELECT count(*), count(*) FILTER (is_stored), count(parent_id) "
            "FROM read_parquet($draft, hive_partitioning = false)",
            draft=_as_pattern(self._folder.draft(file_of(RUNS, day))),
        )
        return Day(runs=runs, stored_runs=stored_runs, nested_runs=nested_runs)

    def _news(self, table: str, day: str) -> Path:
        return self._folder.drafts / f"{table}.{day}.news"


def _as_pattern(file: Path) -> str:
    """DuckDB takes the name of a file to read for a pattern."""
    return glob.escape(str(file))
