"""Jobs that have ended, a chunk of time after another."""

import math
import os
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.progress import tracked
from gpu_metrics.collectors import rendezvous
from gpu_metrics.collectors.api import Context, Fatal, Payload, ResumePoint, collector, log
from gpu_metrics.collectors.builtin.accounting import EVERYTHING, Partitions, sacct_row
from gpu_metrics.collectors.intervals import Chunk, read_intervals
from gpu_metrics.collectors.resume import STATE_FILE_OPTION, Cursor, cursor_of
from gpu_metrics.collectors.sacct_text import DELIMITER, as_lines
from gpu_metrics.collectors.set_aside import IGNORE_VARIABLE
from gpu_metrics.collectors.times import DURATION, MOMENT, POSITIVE_DURATION, moment_s, with_offset
from gpu_metrics.config.duration import parse_duration_s
from gpu_metrics.schedulers.slurm.client.cluster_state import accounted_clusters
from gpu_metrics.schedulers.slurm.client.ended import EndedJob, ended_between

MAX_CHUNKS = 1_000_000
_MOST_AT_ONCE = 16


def _step_s(_context: click.Context, _option: click.Parameter, text: str) -> int:
    try:
        step_s = parse_duration_s(text if text[-1:].isalpha() else f"{text}h")
    except ValueError:
        step_s = 0
    if step_s < 1:
        raise click.BadParameter("give hours, or a duration of 1s or more")
    return int(step_s)


def _intervals(_context: click.Context, _option: click.Parameter, file: IO[str] | None) -> Any:
    return file and read_intervals(file)


def _words(context: click.Context, _option: click.Parameter, words: tuple[str, ...]) -> Any:
    """The publishing command, without GCM's `new` or `from_file` before it."""
    context.meta["from_file"] = words[:1] == ("from_file",)
    return words[1:] if words[:1] in (("new",), ("from_file",)) else words


def _option(*names: str, text: str, **details: Any) -> click.Option:
    return click.Option(names, help=text, show_default=True, **details)


@collector(
    interval_s=3600,
    options=[
        click.Argument(
            ["command"], metavar="[new|from_file] [-- COMMAND]", nargs=-1, callback=_words
        ),
        _option(
            "-s", "--start", type=MOMENT, default="3 hours ago", text="The start of the range."
        ),
        _option("-e", "--end", type=MOMENT, default="now", text="The last second of the range."),
        _option(
            "--step",
            default="1",
            callback=_step_s,
            text="The length of each chunk of the range, as hours or as a duration.",
        ),
        _option(
            "--intervals",
            type=click.File(encoding="utf-8-sig", errors="replace"),
            callback=_intervals,
            text="In place of a range: a file with START,END on each line.",
        ),
        _option("--late", type=DURATION, default="3h", text="How late a job may reach accounting."),
        _option("--sleep", type=DURATION, default="10s", text="The pause between chunks."),
        _option(
            "--concurrently",
            type=click.IntRange(0),
            default=1,
            text=f"Chunks to ask sacct for at once; 0 means {_MOST_AT_ONCE}.",
        ),
        _option(
            "--sacct-timeout",
            type=POSITIVE_DURATION,
            default="2m",
            text="How long sacct may take for one chunk.",
        ),
        _option(
            "--publish-timeout",
            type=POSITIVE_DURATION,
            default="2m",
            text="How long COMMAND may take.",
        ),
        STATE_FILE_OPTION,
        *rendezvous.CLIENT_OPTIONS,
    ],
)
def sacct_backfill(
    context: Context,
    command: tuple[str, ...],
    start: str,
    end: str,
    step: int,
    intervals: list[Chunk] | None,
    late: float,
    sleep: float,
    concurrently: int,
    sacct_timeout: float,
    publish_timeout: float,
    state_file: Path | None,
    **meeting: Any,
) -> Iterator[Payload | ResumePoint]:
    """Send each job that ended in a range of time. A second run goes on where the first stopped.

    The jobs go to the sink or, as `sacct --parsable2` prints them, to COMMAND.
    """
    meta = click.get_current_context().meta
    if meta["from_file"] and not intervals:
        # Once, for every pass and every try.
        stdin = click.open_file("-", encoding="utf-8-sig", errors="replace")
        intervals = meta["intervals"] = meta.get("intervals") or read_intervals(stdin)
    cluster = context.cluster
    # sacct takes any name, and finds no jobs.
    if context.given_cluster and cluster not in (known := accounted_clusters()):
        raise Fatal(f"accounting has no cluster {cluster}, only {', '.join(known)}")
    with cursor_of(
        context, "sacct_backfill", state_file, intervals or (start, end), command
    ) as cursor:
        fellows = rendezvous.client(
            context, f"{cluster} {os.uname().nodename}:{cursor.file}", **meeting
        )
        settled_s = time.time() - late
        chunks = _chunks_left(cursor, intervals, start, end, step)
        if not chunks:
            log.info(f"all has been sent; to send it again, remove {cursor.file}")

        def ask(chunk: Chunk) -> tuple[list[str], list[EndedJob]]:
            options = (*EVERYTHING, f"--clusters={cluster}")
            return ended_between(*chunk, *options, timeout_s=sacct_timeout)

        at_once = concurrently or _MOST_AT_ONCE
        with ThreadPoolExecutor(at_once) as pool:
            for number, chunk in enumerate(tracked(chunks, "Chunks")):
                if number % at_once == 0:
                    if number and not context.ticker.sleep(sleep):
                        return
                    answers = pool.map(ask, chunks[number : number + at_once])
                if fellows and not fellows.wait_at(chunk.first_s):
                    return
                heads, jobs = next(answers)
                jobs = [job for job in jobs if cursor.is_new(job.key, job.end_s)]
                rows = [row for job in jobs for row in job.rows]
                if command and not context.is_dry_run:
                    _publish(command, heads, rows, publish_timeout)
                else:
                    yield from _records(context, heads, rows)
                log.debug(f"{len(jobs)} jobs ended up to {with_offset(str(chunk.last_s))}")
                next_s = max(min(chunk.last_s + 1, settled_s), chunks[0].first_s)
                yield cursor.moved(next_s, {job.key: job.end_s for job in jobs})
        if fellows:
            fellows.wait_at(math.inf, for_others=context.is_once)


def _chunks_left(
    cursor: Cursor, intervals: list[Chunk] | None, start: str, end: str, step_s: int
) -> list[Chunk]:
    next_s = math.ceil(cursor.next_s or 0)
    if intervals:
        return [Chunk(max(first, next_s), last) for first, last in intervals if last >= next_s]
    first_s, last_s = moment_s(start), moment_s(end)
    if first_s > last_s:
        raise Fatal("--start must not be after --end")
    # A start such as "3 hours ago" moves on while we are down, so the resume point outranks it.
    first_s, last_s = next_s or first_s, min(last_s, int(time.time()))
    if (last_s - first_s) / step_s > MAX_CHUNKS:
        raise Fatal(f"that is over {MAX_CHUNKS:,} chunks: give a longer --step")
    firsts_s = range(first_s, max(last_s, first_s + 1), step_s) if first_s <= last_s else ()
    return [Chunk(s, last_s if s + step_s >= last_s else s + step_s - 1) for s in firsts_s]


def _records(context: Context, heads: list[str], rows: list[list[str]]) -> Iterator[Payload]:
    partitions = Partitions()
    for cells in rows:
        row = dict(zip(heads, cells, strict=True))
        yield sacct_row(context, row, partitions.of(row))


def _publish(
    command: tuple[str, ...], heads: list[str], rows: list[list[str]], timeout_s: float
) -> None:
    if not rows:
        return
    # Or a sacct_publish that has set a row aside would be given its chunk again for ever.
    environ = os.environ | {IGNORE_VARIABLE: "1"}
    try:
        done = subprocess.run(
            command, input=as_lines(heads, rows, DELIMITER), env=environ, timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        raise Failure(f"{command[0]} was killed after {timeout_s:g} s") from None
    if done.returncode:
        raise Failure(f"{command[0]} exited with {done.returncode}")
