"""What a collector or a sink is written against. See docs/administrators/collectors.md."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.log import logger
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.schedulers.slurm.client import commands

__all__ = [
    "Context",
    "Failure",
    "Payload",
    "Refused",
    "ResumePoint",
    "Sink",
    "collector",
    "label",
    "log",
]

log = logger.getChild("collect")

# The metadata of a dict whose keys Slurm decides, and which are the record's own fields.
SPREAD = {"spread": True}


class Fatal(Failure):
    """Trying again would not help, or would lose input."""


class Refused(Failure):
    """The receiver took none of the records, because of their content or their size."""


class PartlyRefused(Failure):
    """The receiver took only some of the records, and does not say which."""


@dataclasses.dataclass(kw_only=True)
class Payload:
    """One record. A subclass is a dataclass whose fields JSON can hold."""

    # Its numbers are gauges, and its texts and labels tell one series from another.
    is_metric: ClassVar[bool] = False
    # The option of the sink `file` that may give such records a file of their own.
    file_sink_option: ClassVar[str] = "file_path"

    def as_dict(self) -> dict[str, Any]:
        record: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            record |= value if field.metadata.get("spread") else {field.name: value}
        return record

    def as_json(self) -> bytes:
        return json.dumps(self.as_dict(), separators=(",", ":"), allow_nan=False).encode()

    def label_names(self) -> list[str]:
        return [field.name for field in dataclasses.fields(self) if field.metadata.get("label")]

    def first_tried_s(self) -> float | None:
        """None, unless it was set aside and is being sent again."""
        return None


def label() -> Any:
    """For a metric's field that is a number, and yet names the series."""
    return dataclasses.field(metadata={"label": True})


class ResumePoint(NamedTuple):
    """`save` is called once all that came before has been delivered, and never in a dry run."""

    save: Callable[[], None]


class Sink(Protocol):
    def write(self, records: Sequence[Payload]) -> None:
        """They are of one class. Return only once they are delivered, and raise otherwise."""
        ...


@dataclasses.dataclass
class Context:
    interval_s: float
    is_once: bool
    is_dry_run: bool
    destination: str  # the sink and its options
    ticker: Ticker
    given_cluster: str | None = None
    by_partition: bool = False
    problems: int = 0

    @cached_property
    def cluster(self) -> str:
        return self.given_cluster or commands.cluster_name()

    def derived_cluster(self, partition: str | None = None) -> str:
        return f"{self.cluster}.{partition}" if self.by_partition and partition else self.cluster

    def report(self, problem: str) -> None:
        """Something was left out. The rest goes on, and a single pass exits with 1."""
        self.problems += 1
        log.error(problem)


Collect = Callable[..., Iterable[Payload | ResumePoint]]


class Collector(NamedTuple):
    collect: Collect
    interval_s: float | None
    options: Sequence[click.Parameter]


def collector(
    *, interval_s: float | None, options: Sequence[click.Parameter] = ()
) -> Callable[[Collect], Collector]:
    """The function gets a Context, and its own options by name. No interval means one pass."""
    return lambda collect: Collector(collect, interval_s, options)
