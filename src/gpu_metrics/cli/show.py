import os
from collections.abc import Callable
from pathlib import Path

import click

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import cluster_option, tell
from gpu_metrics.cli.screen import has_screen
from gpu_metrics.cli.watch import watch_in_lines, watch_on_screen
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.model.jobstats.writing import format_record
from gpu_metrics.query.following import Follower
from gpu_metrics.query.names import NamedJob, resolve
from gpu_metrics.query.show import JobOrArray, current_job, find_as_asked, find_one
from gpu_metrics.query.timelines import timelines_of, why_no_timeline
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import FORMATS, as_json, render, render_array
from gpu_metrics.report.timeline_rows import TIMELINE_FORMATS, has_timelines, timeline_in_pieces


@click.command()
@click.argument("job", required=False)
@click.option(
    "--restart",
    type=click.IntRange(0),
    metavar="N",
    help="Which run of a requeued job; 0 is the first.  [default: the last]",
)
@click.option("--array", "wants_array", is_flag=True, help="The whole array that JOB is a task of.")
@cluster_option
@click.option(
    "--format",
    "form",
    type=click.Choice((*FORMATS, "jobstats")),
    help="jobstats is a JS1: record, as its tools read.  [default: text, or csv with --timeline]",
)
@click.option("--timeline", is_flag=True, help="A row for each GPU and slice of time.")
@click.option("--uuids", is_flag=True, help="Give each GPU's UUID beside its node and number.")
@click.option("--watch", is_flag=True, help="Follow the job until it ends, and then report.")
def show(
    job: str | None,
    restart: int | None,
    wants_array: bool,
    form: str | None,
    timeline: bool,
    uuids: bool,
    watch: bool,
) -> None:
    """Print the report of a job or an array, also while it runs.

    JOB is an id as the scheduler or `gpu-metrics run` prints it, such as 1838, 1838_2, 1838+1 or
    f3UDhcy5, or as in a file's name, such as 1838.restart0 or slurm-1838.out. It may be `last`, for
    your newest job, or the path of a summary or of the folder of `run --output`. By default it is
    the job that you are in.
    """
    name = job or current_job(os.environ)
    if not name:
        raise click.UsageError("You are not in a job, so name one, or say `last`.")
    if wants_array and restart is not None:
        raise click.UsageError("An array's report covers every restart: leave out --restart.")
    form = form or ("csv" if timeline else "text")
    if timeline and form not in TIMELINE_FORMATS:
        raise click.UsageError("A timeline's --format is csv or json.")
    settings = load_settings()
    named = resolve(settings, name, or_pending=watch)

    def find() -> JobOrArray:
        if job or wants_array:
            return find_as_asked(settings, named, restart, wants_array=wants_array)
        return JobOrArray(find_one(settings, named, restart), None)

    def report_of(found: JobOrArray) -> str:
        return _report(found, form, settings, uuids=uuids, wants_array=wants_array)

    if not watch:
        found = find()
    elif isinstance(named, Path):
        raise click.UsageError("A file does not change: give --watch a job's id, or `last`.")
    else:
        on_screen = report_of if form == "text" and has_screen() else None
        if not (latest := _watched(settings, named, find, restart, on_screen)):
            return
        found = latest

    # A saved page or table is UTF-8 wherever it was made.
    if timeline:
        for piece in timeline_in_pieces(form, timelines_of(found, settings)):
            click.echo(piece.encode(), nl=False)
        return
    _tell_what_it_lacks(found, form, is_file=isinstance(named, Path))
    report = report_of(found)
    click.echo(report if form == "text" else report.encode(), nl=False)


def _watched(
    settings: Settings,
    job: NamedJob,
    find: Callable[[], JobOrArray],
    restart: int | None,
    report_on_screen: Callable[[JobOrArray], str] | None,
) -> JobOrArray | None:
    """The last that was seen, which is nothing after Ctrl-C on a pending job."""
    ticker = Ticker()
    try:
        is_one_run = restart is not None or job.restart is not None
        follower = Follower(settings, job, find, is_one_run=is_one_run)
    except Failure:
        # Ctrl-C has also ended the scheduler's command.
        if ticker.is_stopped:
            return None
        raise
    if report_on_screen and not follower.is_over:
        watch_on_screen(follower, job.display_id, ticker, report_on_screen)
    else:
        watch_in_lines(follower, job.display_id, ticker)
    if follower.is_over and follower.remark:
        tell(f"job {job.display_id}: {follower.remark}")
    return follower.found


def _report(
    found: JobOrArray, form: str, settings: Settings, *, uuids: bool, wants_array: bool
) -> str:
    one, array = found
    if form == "jobstats":
        return _as_jobstats_record(found)
    if array and form == "json" and not wants_array:
        # Programs ask for a task by its raw id, which for one task is the array's.
        own = dict(one.summary) if one else {}
        return as_json({"schema": formats.SUMMARY.version, **own, "array": array.summary})
    if array:
        return render_array(form, *array, settings, ascii=terminal_is_ascii(), uuids=uuids)
    assert one
    return render(form, *one, settings, ascii=terminal_is_ascii(), uuids=uuids)


def _as_jobstats_record(found: JobOrArray) -> str:
    one, array = found
    job_id = found.summary["job"]["display_id"]
    if array or not one:
        raise Failure(f"a JS1: record is one job's: name a task of array {job_id}, as {job_id}_N")
    if one.summary["source"] == "record" and not one.summary["gpus"]:
        raise Failure(f"job {job_id} has totals only, and a JS1: record needs each GPU's figures")
    return format_record(one.summary) + "\n"


def _tell_what_it_lacks(found: JobOrArray, form: str, *, is_file: bool) -> None:
    one, array = found
    job_id = found.summary["job"]["display_id"]
    if form == "csv" and not (array.tasks if array else one and one.summary["gpus"]):
        tell(f"job {job_id} has totals only, and no row for each GPU")
    has_curves = form not in ("json", "csv", "jobstats") and not array
    if is_file and has_curves and one and one.summary["gpus"] and not has_timelines(one.parts):
        tell(f"job {job_id} has no timeline: {why_no_timeline(one.summary)}")
