"""One look at the stores and the schedulers, which can then answer many questions."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.query.answers import Exposures, RollUp, Runs, SuspectGpuRows
from gpu_metrics.query.index.schema import EVIDENCE
from gpu_metrics.query.jobs import gather
from gpu_metrics.query.plain_questions import PlainQuestions
from gpu_metrics.query.records import Record, row_from, timestamp_of
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.tally import cost_of, total_from
from gpu_metrics.report.tables import sorted_by


class Survey:
    """`sort` is a field of the answer's rows. With a minus, the highest come first."""

    def __init__(self, settings: Settings, selection: Selection, with_gpus: bool) -> None:
        self._settings = settings
        records, self.gaps = gather(settings, selection, with_gpus)
        self._questions = PlainQuestions(records, selection)

    def roll_up(
        self, keys: Sequence[str], limit: int | None = None, sort: str = "-gpu_hours"
    ) -> RollUp:
        groups: Any = [
            {key: tally[key] for key in keys} | total_from(tally, self._settings)
            for tally in self._questions.tallies(keys)
        ]
        total = total_from(self._questions.total(), self._settings)
        return RollUp(_in_order(groups, sort, keys)[:limit], total, self.gaps, len(groups))

    def runs(self, sort: str = "start", limit: int | None = None, offset: int = 0) -> Runs:
        rows: Any = [
            row | {"cost": cost_of(row, self._settings)}
            for row in map(row_from, self._questions.runs())
        ]
        total = total_from(self._questions.total(), self._settings)
        rows = _in_order(rows, sort, ("start", "cluster", "raw_id"))
        return Runs(rows[offset:][:limit], total, self.gaps)

    def suspect_gpu_rows(self) -> SuspectGpuRows:
        rows = list(map(_suspect_row, self._questions.suspect_gpus()))
        ties = ("cluster", "id", "node", "uuid", "number")
        return SuspectGpuRows(_in_order(rows, "start", ties), self.gaps)

    def gpu_exposure(self) -> Exposures:
        rows = [
            row | {"gpu_hours": round(row["gpu_hours"], 8), "last_at": to_rfc3339(row["last_at"])}
            for row in self._questions.exposures()
        ]
        return Exposures(_in_order(rows, "cluster", ("node", "uuid")), self.gaps)


@contextmanager
def surveyed(
    settings: Settings, selection: Selection, *, with_gpus: bool = True
) -> Iterator[Survey]:
    """Without `with_gpus` it is quicker, and can answer nothing about nodes, models or GPUs."""
    yield Survey(settings, selection, with_gpus or bool(selection.of_gpus()))


def _in_order(rows: list[Any], sort: str, ties: Sequence[str]) -> list[Any]:
    for field in reversed(ties):
        rows = sorted_by(rows, field, reverse=False)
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
