"""sacct's rows: those of running jobs, and those in a file."""

import io
import os
import re
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import click

from gpu_metrics.base.errors import describe
from gpu_metrics.base.text import readable
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.collectors.api import SPREAD, Context, Fatal, Payload, collector, log
from gpu_metrics.collectors.times import SACCT_TIMES, as_epochs, pacific_date, with_offset
from gpu_metrics.schedulers.slurm.client import commands, fields, parsable

EVERYTHING = ("--allusers", "--format=all", "--duplicates", "--noconvert")
SACCT_TIMEOUT_S = 600
_COUNTS = "AllocCPUS AllocNodes AssocID CPUTimeRAW ElapsedRaw NCPUS NNodes NTasks"
_SIZES = "AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize"


@dataclass(kw_only=True)
class SacctRow(Payload):
    time: int
    end_ds: str | None
    cluster: str
    derived_cluster: str
    sacct: dict[str, str]


@dataclass(kw_only=True)
class RunningRow(Payload):
    derived_cluster: str
    columns: dict[str, str | int | float | list[str] | None] = field(metadata=SPREAD)


def as_published(row: dict[str, str], zone: tzinfo | None = None) -> dict[str, str]:
    """From a row whose times are epoch seconds."""
    return {
        name: with_offset(text, zone) if name in SACCT_TIMES else readable(text)
        for name, text in row.items()
    }


def sacct_row(
    context: Context, row: dict[str, str], partition: str | None, zone: tzinfo | None = None
) -> SacctRow:
    end_s = fields.epoch(row.get("End", ""))
    return SacctRow(
        time=int(time.time()),
        end_ds=None if end_s is None else pacific_date(end_s),
        cluster=context.cluster,
        derived_cluster=context.derived_cluster(partition),
        sacct=as_published(row, zone),
    )


class Partitions:
    """A step has no partition of its own, but comes just after its job."""

    def __init__(self) -> None:
        self._job_id: str | None = None
        self._partition: str | None = None

    def of(self, row: dict[str, str]) -> str | None:
        job_id = row.get("JobID", "").partition(".")[0]
        if row.get("Partition") or job_id != self._job_id:
            self._job_id, self._partition = job_id, row.get("Partition")
        return self._partition


@collector(
    interval_s=3600, options=[click.Option(["--delimiter"], hidden=True, expose_value=False)]
)
def sacct_running(context: Context) -> Iterator[RunningRow]:
    """Send every column of the running jobs and their steps."""
    heads, rows = commands.sacct_table("--state=running", *EVERYTHING, timeout_s=SACCT_TIMEOUT_S)
    partitions = Partitions()
    for cells in rows:
        row = as_published(dict(zip(heads, cells, strict=True)))
        yield RunningRow(
            derived_cluster=context.derived_cluster(partitions.of(row)),
            columns={name: typed(name, text) for name, text in row.items()},
        )


def typed(name: str, text: str) -> str | int | float | list[str] | None:
    if name in _COUNTS.split():
        return fields.count(text)
    if name in _SIZES.split():
        return fields.amount(text, 1024)
    if name == "AveCPUFreq":
        return fields.amount(text, 1000)
    if name == "AveCPU":
        return fields.seconds(text)
    return fields.hosts(text) if name == "NodeList" else text


def _zone(_context: click.Context, _option: click.Parameter, name: str | None) -> tzinfo | None:
    try:
        return ZoneInfo(name) if name else None
    except (KeyError, OSError, ValueError):
        raise click.BadParameter("give a zone such as Europe/Zurich") from None


@collector(
    interval_s=None,
    options=[
        click.Argument(["sacct_output"], metavar="[FILE]", default="-"),
        click.Option(
            ["--delimiter"],
            help="The text between columns.  [default: |# if the header has it, or else |]",
        ),
        click.Option(
            ["--sacct-timezone"],
            metavar="ZONE",
            callback=_zone,
            help="The time zone of the times in FILE.  [default: this host's]",
        ),
        click.Option(
            ["--ignore-line-errors"], is_flag=True, help="Exit with 0 although rows were left out."
        ),
        click.Option(
            ["--sacct-output-io-errors"],
            type=click.Choice(["backslashreplace", "strict", "ignore", "replace"]),
            default="backslashreplace",
            show_default=True,
            help="What becomes of bytes that are not UTF-8. With strict, their row is left out.",
        ),
    ],
)
def sacct_publish(
    context: Context,
    sacct_output: str,
    delimiter: str | None,
    sacct_timezone: tzinfo | None,
    ignore_line_errors: bool,
    sacct_output_io_errors: str,
) -> Iterator[SacctRow]:
    """Send what `sacct --parsable2` printed, from FILE or standard input."""
    name = "standard input" if sacct_output == "-" else sacct_output
    # Before any input is used up, while it can still be tried again.
    log.debug(f"reading {name} for the cluster {context.cluster}")

    def remark(number: int, text: str) -> None:
        log.warning(f"{name}, line {number}: {text}")

    def complain(number: int, problem: str) -> None:
        tell = log.warning if ignore_line_errors else context.report
        tell(f"{name}, line {number}: left out, because {problem}")

    partitions, number = Partitions(), 1
    try:
        with _opened(sacct_output, sacct_output_io_errors, context.ticker) as lines:
            for number, row in parsable.Reader(lines, delimiter).rows(complain, remark):
                if sacct_output_io_errors == "strict" and re.search(
                    "[\udc80-\udcff]", "".join(row.values())
                ):
                    complain(number, "it is not UTF-8")
                    continue
                # As if sacct had printed it here, where the locale may not be UTF-8.
                row |= {
                    head: os.fsdecode(text.encode(errors="surrogateescape"))
                    for head, text in row.items()
                    if not text.isascii()
                }
                try:
                    row |= as_epochs(row, sacct_timezone)
                    record = sacct_row(context, row, partitions.of(row), sacct_timezone)
                except (OverflowError, OSError, ValueError):
                    complain(number, "it has a time that cannot be read")
                    continue
                yield record
    except EOFError:
        raise Fatal(f"{name} is empty: sacct prints at least a header") from None
    except parsable.PastLimit as limit:
        last = f"the row on line {number}" if number > 1 else "its header"
        raise Fatal(f"{name} is refused after {last}: {limit}") from None
    except _Stopped:
        raise Fatal(f"stopped after the row on line {number} of {name}") from None
    except OSError as error:
        raise Fatal(describe(error)) from None
    except ValueError as error:
        raise Fatal(f"{name}, line 1: {error}") from None


def _opened(path: str, errors: str, ticker: Ticker) -> io.TextIOWrapper:
    descriptor = os.dup(sys.stdin.fileno()) if path == "-" else os.open(path, os.O_RDONLY)
    return io.TextIOWrapper(
        io.BufferedReader(_Stoppable(descriptor, ticker)),
        "utf-8-sig",
        "surrogateescape" if errors == "strict" else errors,
        newline="\n",
    )


class _Stopped(Exception):
    pass


class _Stoppable(io.RawIOBase):
    """A signal ends the wait for input that may never come."""

    def __init__(self, descriptor: int, ticker: Ticker) -> None:
        self._descriptor, self._ticker = descriptor, ticker

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._ticker.wait_for_input(self._descriptor):
            raise _Stopped
        return os.readv(self._descriptor, [buffer])

    def close(self) -> None:
        if not self.closed:
            os.close(self._descriptor)
        super().close()
