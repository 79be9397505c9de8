"""One look at the stores and the schedulers, which can then answer many questions."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, TypeVar

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import Damaged
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.formats import NewerFormat
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.query.answers import Exposures, RollUp, Runs, SuspectGpuRows
from gpu_metrics.query.index import engine
from gpu_metrics.query.index.questions import IndexQuestions
from gpu_metrics.query.index.reading import Indexes
from gpu_metrics.query.index.schema import EVIDENCE
from gpu_metrics.query.index.side import STORED_MARGIN_S
from gpu_metrics.query.jobs import gather
from gpu_metrics.query.plain_questions import PlainQuestions
from gpu_metrics.query.records import Record, row_from, timestamp_of
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.tally import cost_of, total_from
from gpu_metrics.report.tables import sorted_by

Questions = PlainQuestions | IndexQuestions
T = TypeVar("T")
# A sweep may replace a file between our reading of the manifest and our opening of that file.
_TRIES_WITH_INDEX = 3


class Survey:
    """`sort` is a field of the answer's rows. With a minus, the highest come first."""

    def __init__(self, settings: Settings, selection: Selection, with_gpus: bool) -> None:
        self._settings, self._selection, self._with_gpus = settings, selection, with_gpus
        may_use_index = not selection.running and engine.is_installed()
        self._tries_left = _TRIES_WITH_INDEX if may_use_index and _reads_all(settings) else 0
        self._indexes: Indexes | None = None
        self._questions: Questions | None = None
        self._gaps: list[str] = []

    @property
    def gaps(self) -> list[str]:
        """Why some jobs may be missing."""
        return self._answer(lambda _: self._gaps)

    def roll_up(
        self, keys: Sequence[str], limit: int | None = None, sort: str = "-gpu_hours"
    ) -> RollUp:
        (tallies, group_count), total = self._answer(
            lambda questions: (questions.tallies(keys, sort, limit), questions.total())
        )
        groups = [
            {**{key: tally[key] for key in keys}, **total_from(tally, self._settings)}
            for tally in tallies
        ]
        groups = _in_order(groups, sort, keys)[:limit]
        return RollUp(groups, total_from(total, self._settings), self.gaps, group_count)

    def runs(self, sort: str = "start", limit: int | None = None, offset: int = 0) -> Runs:
        count = None if limit is None else offset + limit
        records, total = self._answer(
            lambda questions: (questions.runs(sort, count), questions.total())
        )
        rows = [{**row, "cost": cost_of(row, self._settings)} for row in map(row_from, records)]
        first = _in_order(rows, sort, ("start", "cluster", "raw_id"))[offset:count]
        return Runs(first, total_from(total, self._settings), self.gaps)

    def records(self, sort: str, limit: int) -> tuple[list[Record], int]:
        """At least the first so many runs, in any order, and the count of all."""
        return self._answer(lambda each: (each.runs(sort, limit), each.total()["jobs"]))

    def suspect_gpu_rows(self) -> SuspectGpuRows:
        rows = list(map(_suspect_row, self._answer(lambda questions: questions.suspect_gpus())))
        ties = ("cluster", "id", "node", "uuid", "number")
        return SuspectGpuRows(_in_order(rows, "start", ties), self.gaps)

    def gpu_exposure(self) -> Exposures:
        rows = [
            row | {"gpu_hours": round(row["gpu_hours"], 8), "last_at": to_rfc3339(row["last_at"])}
            for row in self._answer(lambda questions: questions.exposures())
        ]
        return Exposures(_in_order(rows, "cluster", ("node", "uuid")), self.gaps)

    def close(self) -> None:
        if self._indexes:
            self._indexes.close()
        self._indexes = self._questions = None

    def _answer(self, ask: Callable[[Questions], T]) -> T:
        """Whatever goes wrong with an index, the summaries still have the answer."""
        while True:
            try:
                self._questions = self._questions or self._look()
                return ask(self._questions)
            except (Damaged, NewerFormat, engine.EngineFailure, OSError) as error:
                if self._indexes is None:
                    raise
                self._tries_left = self._tries_left - 1 if self._indexes.is_outdated() else 0
                if not self._tries_left:
                    log.warn_once(f"{describe(error)}; the index is not used, which is slower")
                self.close()

    def _look(self) -> Questions:
        settings, selection = self._settings, self._selection
        if self._tries_left:
            around = (selection.since - STORED_MARGIN_S, selection.until + STORED_MARGIN_S)
            store = settings.store_for_reading()
            self._indexes = Indexes(store, selection.uids, around, self._with_gpus)
        records, self._gaps = gather(settings, selection, self._with_gpus, self._indexes)
        if self._indexes and self._indexes.clusters:
            return IndexQuestions(self._indexes, records, selection, settings)
        return PlainQuestions(records, selection)


def _reads_all(settings: Settings) -> bool:
    """A fault in `readers` must not keep a user from her own jobs."""
    with suppress(Failure):
        return settings.caller_reads_all_jobs()
    return False


@contextmanager
def surveyed(
    settings: Settings, selection: Selection, *, with_gpus: bool = True
) -> Iterator[Survey]:
    """Without `with_gpus` it is quicker, and can answer nothing about nodes, models or GPUs."""
    with closing(Survey(settings, selection, with_gpus or bool(selection.of_gpus()))) as survey:
        yield survey


def _in_order(rows: list[Any], sort: str, ties: Sequence[str]) -> list[Any]:
    def place_among_equals(row: Record) -> list[tuple[bool, int, Any]]:
        return [
            (row[field] is None, len(row[field]) if field in ("raw_id", "array") else 0, row[field])
            for field in ties
        ]

    rows = sorted(rows, key=place_among_equals)
    return sorted_by(rows, sort.lstrip("-+"), reverse=sort.startswith("-"))


def _suspect_row(gpu: Record) -> Record:
    same = ("cluster", "node", "uuid", "model", "restart", "array_id", "uid", "gpu_hours")
    return {name: gpu[name] for name in (*same, *EVIDENCE)} | {
        "number": gpu["gpu_number"],
        "id": gpu["job_id"],
        "user": gpu["user_name"],
        "start": timestamp_of(gpu["started_at"]),
        "end": timestamp_of(gpu["ended_at"]),
    }
