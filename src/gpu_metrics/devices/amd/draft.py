"""What the parts of an AMD GPU's reading have in common."""

from typing import NamedTuple, Protocol

from gpu_metrics.devices.amd.table import Table
from gpu_metrics.devices.gpu import Level, Peak, Quantity, Reading
from gpu_metrics.devices.polling import poll_span


class ReadingDraft(NamedTuple):
    """One reading in the making."""

    since_s: float | None
    now_s: float
    table: Table
    table_problem: str | None
    reading: Reading
    problems: dict[Quantity, str]
    caveats: dict[Peak, str]

    def explain(self, problem: str | None, *quantities: Quantity) -> None:
        if problem:
            self.problems.update(dict.fromkeys(quantities, problem))

    def set_peak(self, peak: Peak, value: float | None, caveat: str | None = None) -> None:
        if value is not None:
            self.reading.peaks[peak] = value
            if caveat:
                self.caveats[peak] = caveat

    def set_level(self, level: Level, value: float | None, method: str | None = None) -> None:
        if value is not None and self.since_s is not None and self.now_s > self.since_s:
            self.reading.levels[level] = [poll_span(self.since_s, self.now_s, value, method)]


class Source(Protocol):
    """Reads some related quantities."""

    @property
    def rejected(self) -> int: ...

    @property
    def is_polling(self) -> bool: ...

    def read(self, draft: ReadingDraft) -> None: ...
