import math
from collections.abc import Iterator
from typing import Any

import click

from gpu_metrics.base import log, units
from gpu_metrics.base.options import option_type
from gpu_metrics.cli.common import DURATION, POSITIVE_DURATION, cluster_option
from gpu_metrics.config.duration import parse_positive_duration_s
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.model import formats
from gpu_metrics.policy.past_runs import past_runs
from gpu_metrics.policy.replay import ReplayedRun, ReplayedWindow, Trial, replay_runs
from gpu_metrics.policy.settings import Policy, load_policy, policy_file
from gpu_metrics.report.columns import aligned, fit, terminal_is_ascii, wrap
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.render import as_json
from gpu_metrics.report.tables import TABLE_FORMATS, as_csv

_METHOD = (
    "Freed is the GPU time that a job held after it would have been cancelled. A job that worked "
    "again used its GPUs after that moment, so the cancel would have ended good work. The replay "
    "assumes that no owner answers a warning, and knows nothing of keeps or reservations."
)


def _durations_s(text: str) -> list[float]:
    return sorted({parse_positive_duration_s(word.strip()) for word in text.split(",")})


@click.command()
@click.option(
    "--since",
    type=option_type("time", parse_moment),
    default="30d",
    show_default=True,
    help="Count only jobs that ended at or after this time. Give a date, such as 2026-07-01, "
    "or a time ago, such as 12h or 30d.",
)
@click.option(
    "--until",
    type=option_type("time", parse_moment),
    help="Count only jobs that ended before this time, written as for --since.",
)
@click.option(
    "--cancel-after",
    "windows_s",
    type=option_type("durations", _durations_s),
    required=True,
    help="How long a job may stay idle before it is cancelled. Give several values to compare "
    "them, such as 1h,2h,4h.",
)
@click.option(
    "--warn-after",
    "warn_after_s",
    type=POSITIVE_DURATION,
    help="How long a job may stay idle before its owner is warned.  [default: as in "
    "policy.yaml, or else half of --cancel-after]",
)
@click.option(
    "--start-grace",
    "start_grace_s",
    type=DURATION,
    help="Do not count idle time within this long of a job's start.  [default: as in "
    "policy.yaml, or else 30m]",
)
@click.option(
    "--limit",
    type=click.IntRange(0),
    default=20,
    show_default=True,
    help="How many jobs the table lists for each value of --cancel-after. JSON and CSV list "
    "all jobs.",
)
@cluster_option
@click.option(
    "--format",
    "form",
    type=click.Choice(TABLE_FORMATS),
    default="table",
    show_default=True,
    help="The format of the output.",
)
def replay(
    since: float,
    until: float | None,
    windows_s: list[float],
    warn_after_s: float | None,
    start_grace_s: float | None,
    limit: int,
    form: str,
) -> None:
    """Show what cancelling idle jobs would have done to past jobs.

    The command touches no job. Exemptions and all other settings come from policy.yaml, if that
    file exists.
    """
    until = math.inf if until is None else until
    if since >= until:
        raise click.UsageError("--since must be before --until.")
    if warn_after_s and warn_after_s >= windows_s[0]:
        raise click.UsageError("--warn-after must be shorter than each --cancel-after.")
    settings = load_settings()
    policy = load_policy(settings) or Policy(policy_file(settings))
    gaps: list[str] = []
    trials = [Trial(window_s, warn_after_s, start_grace_s) for window_s in windows_s]
    windows = replay_runs(past_runs(settings, since, until, gaps.append), policy, trials)

    stamp = {"all_jobs_seen": not gaps, "schema": formats.POLICY_REPLAY.version}
    if form == "json":
        click.echo(as_json([{**window, **stamp} for window in windows]), nl=False)
    elif form == "csv":
        rows = [
            {"cancel_after_s": window["cancel_after_s"], **job, **stamp}
            for window in windows
            for job in window["jobs"]
        ]
        fields = ["cancel_after_s", *ReplayedRun.__annotations__, *stamp]
        click.echo(as_csv(rows, fields).encode(), nl=False)
    else:
        shown = printable_throughout(windows, ascii=terminal_is_ascii())
        click.echo("\n".join(_paragraphs(shown, limit)), nl=False)
    for gap in gaps:
        log.warn_once(gap)


def _paragraphs(windows: list[ReplayedWindow], limit: int) -> Iterator[str]:
    if not windows[0]["runs"]:
        yield "No measured job that the policy applies to ended in that period.\n"
        return
    yield f"Of {units.count(windows[0]['runs'], 'job')} that the policy applies to:\n"
    heads = [
        ["CANCEL", "JOBS", "JOBS", "OF THOSE,", "FREED", "OF THAT, FROM JOBS"],
        ["AFTER", "WARNED", "CANCELLED", "WORKED AGAIN", "GPU-h", "THAT WORKED AGAIN"],
    ]
    yield aligned([*heads, *map(_window_row, windows)], [True] + [False] * 5)
    for window in windows:
        if jobs := window["jobs"][:limit]:
            more = len(window["jobs"]) - len(jobs)
            head = ["JOB", "USER", "NAME", "GPUS", "OUTCOME", "FREED GPU-h", "WORKED AGAIN"]
            yield (
                f"After {units.duration(window['cancel_after_s'])}:\n"
                + aligned([head, *map(_job_row, jobs)], [True] * 3 + [False, True, False, True])
                + (f"and {units.number(more)} more\n" if more else "")
            )
    yield wrap(_METHOD) + "\n"
    if estimated_count := max(window["estimated_runs"] for window in windows):
        text = (
            f"For {units.count(estimated_count, 'job')} this is an estimate, marked with ~: an "
            "earlier release measured them, or they had more idle stretches than a summary keeps."
        )
        yield wrap(text) + "\n"


def _window_row(window: Any) -> list[str]:
    counts = (window[field] for field in ("warned", "cancelled", "worked_again"))
    hours = (window["freed_gpu_hours"], window["freed_from_worked_again_gpu_hours"])
    return [
        units.duration(window["cancel_after_s"]),
        *map(units.number, counts),
        *map(units.hundredths, hours),
    ]


def _job_row(job: ReplayedRun) -> list[str]:
    return [
        job["id"] + (f".restart{job['restart']}" if job["restart"] else ""),
        job["user"],
        fit(job["name"] or units.UNKNOWN, 12).rstrip(),
        units.number(job["gpus"]),
        ("cancelled" if job["cancelled_at"] else "warned") + (" ~" if job["is_estimate"] else ""),
        units.hundredths(job["freed_gpu_hours"]),
        "yes" if job["worked_again"] else "no",
    ]
