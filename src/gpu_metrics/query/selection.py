"""Which runs a question is about, and by what they can be grouped."""

import math
import time
from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

# Each key that is simply a column of the index.
KEY_COLUMNS = {
    "user": "user_name",
    "account": "account",
    "partition": "partition_name",
    "qos": "qos",
    "model": "model",
    "node": "node",
    "name": "job_name",
    "state": "state",
    "source": "source",
}
TIME_KEYS = ("day", "week", "month")
# These divide a run's hours.
GPU_KEYS = ("model", "node")
KEYS = (*KEY_COLUMNS, "array", *TIME_KEYS)


class Selection(NamedTuple):
    """Runs that ended at or after `since` and before `until`. One that still runs counts as of now.

    An empty list leaves nothing out, and letter case does not matter. With `nodes` or `models`,
    sums have only those GPUs' hours, and a list of runs has each that used any of them.
    """

    uids: Sequence[int] | None = None  # None is everybody
    since: float = 0
    until: float = math.inf
    accounts: Sequence[str] = ()
    partitions: Sequence[str] = ()
    states: Sequence[str] = ()
    qos: Sequence[str] = ()
    names: Sequence[str] = ()
    nodes: Sequence[str] = ()
    models: Sequence[str] = ()
    running: bool = False  # in place of the period, those that the scheduler says run now
    idle_s: float | None = None  # with `running`, those whose GPUs have all been idle this long

    def of_runs(self) -> dict[str, list[str]]:
        """By column, the values that are wanted, in lower case."""
        return _lowered(
            account=self.accounts,
            partition_name=self.partitions,
            state=self.states,
            qos=self.qos,
            job_name=self.names,
        )

    def of_gpus(self) -> dict[str, list[str]]:
        return _lowered(node=self.nodes, model=self.models)


def _lowered(**wanted: Sequence[str]) -> dict[str, list[str]]:
    return {
        column: [valid_text(value).lower() for value in values]
        for column, values in wanted.items()
        if values
    }


def valid_text(text: str) -> str:
    """JSON and the command line can carry halves of characters, and Parquet cannot."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def time_label(key: str, epoch_s: float) -> str:
    """In local time: 2026-07-01 for a day, its Monday's date for a week, 2026-07 for a month."""
    day = date(*time.localtime(epoch_s)[:3])
    if key == "week":
        day -= timedelta(day.weekday())
    return day.isoformat()[: 7 if key == "month" else 10]
