"""What an index has of single jobs and bookings, for its writer and its readers alike."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote

from gpu_metrics.model.summary import Job
from gpu_metrics.query.index.days import DAY_S, Span, day_of, days_within, file_of
from gpu_metrics.query.index.engine import Engine, from_files
from gpu_metrics.query.index.schema import INTEGER, RUNS, TABLES, TEXT
from gpu_metrics.query.selection import valid_text
from gpu_metrics.store.index_files import Snapshot
from gpu_metrics.store.layout import UserFolder, file_name


class OwnedJob(NamedTuple):
    """All the runs that one user had under one id. The index follows them together."""

    cluster: str
    uid: int
    raw_id: str

    @classmethod
    def of(cls, job: Job) -> "OwnedJob":
        return cls(job["cluster"], job["uid"], job["id"])

    @classmethod
    def in_folder(cls, user: UserFolder, name: str) -> "OwnedJob":
        return cls(user.cluster, user.uid, unquote(name, errors="surrogateescape"))

    @property
    def folder_name(self) -> str:
        return file_name(self.raw_id)


class Lookup:
    """In one cluster's index."""

    def __init__(self, engine: Engine, snapshot: Snapshot) -> None:
        self.engine, self.snapshot = engine, snapshot
        self.cluster, self.manifest = snapshot.folder.cluster, snapshot.manifest

    def paths(self, table: str, days: Iterable[str]) -> list[str]:
        return self.snapshot.paths([file_of(table, day) for day in days])

    def days_within(self, *spans: Span) -> list[str]:
        return days_within(self.manifest["days"], list(spans))

    def bookings_within(self, span: Span) -> list[tuple[OwnedJob, int | None, float]]:
        """Each run's job, the digest of its booking if it has one, and when it counts."""
        rows = self._ask(
            f"SELECT uid, raw_id, booking_digest, epoch(counted_at) FROM ({{runs}}) WHERE {WITHIN}",
            self.days_within(span),
            **bounds_of(span),
        )
        return [
            (OwnedJob(self.cluster, uid, raw_id), digest, at) for uid, raw_id, digest, at in rows
        ]

    def unbooked_ids_within(self, span: Span) -> list[str]:
        sql = f"SELECT raw_id FROM ({{runs}}) WHERE booking_digest IS NULL AND {WITHIN}"
        return [raw_id for (raw_id,) in self._ask(sql, self.days_within(span), **bounds_of(span))]

    def known_digests(self, digests: Collection[int], ends: Iterable[float]) -> set[int]:
        """`ends` are when those bookings ended."""
        days = sorted(self.manifest["days"].keys() & set(map(day_of, ends)))
        if not days:
            return set()
        self.engine.load("sought", {"digest": INTEGER}, ({"digest": each} for each in digests))
        sql = "SELECT booking_digest FROM ({runs}) SEMI JOIN sought ON booking_digest = digest"
        return {digest for (digest,) in self._ask(sql, days)}

    def runs_of(
        self, jobs: Collection[OwnedJob], days: list[str]
    ) -> list[tuple[OwnedJob, int, str]]:
        """Each run's job, key and day."""
        if not (jobs and days):
            return []
        sought = ({"uid": job.uid, "raw_id": valid_text(job.raw_id)} for job in jobs)
        self.engine.load("sought", {"uid": INTEGER, "raw_id": TEXT}, sought)
        rows = self._ask(
            "SELECT uid, raw_id, run_key, epoch(counted_at) FROM ({runs}) "
            "SEMI JOIN sought USING (uid, raw_id)",
            days,
        )
        return [
            (OwnedJob(self.cluster, uid, raw_id), run_key, day_of(counted_at))
            for uid, raw_id, run_key, counted_at in rows
        ]

    def _ask(self, sql: str, days: list[str], **values: object) -> list[Any]:
        paths = self.paths(RUNS, days)
        runs = from_files(TABLES[RUNS], paths, "files")
        return self.engine.run(sql.format(runs=runs), files=paths, **values) if paths else []


WITHIN = "counted_at >= to_timestamp($since) AND counted_at < to_timestamp($until)"
# DuckDB's times end, and no run's is near either of these.
_EARLIEST_S, _LATEST_S = -1e6 * DAY_S, 3e6 * DAY_S


def bounds_of(span: Span) -> dict[str, float]:
    """For WITHIN."""
    since, until = (float(min(max(edge, _EARLIEST_S), _LATEST_S)) for edge in span)
    return {"since": since, "until": until}
