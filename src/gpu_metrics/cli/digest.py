import math
import os
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import click

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.options import option_type
from gpu_metrics.base.text import printable
from gpu_metrics.base.units import count
from gpu_metrics.cli.common import absolute_path, complete_path
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.policy.digest import Mailing, Result
from gpu_metrics.policy.digest_history import DigestHistory
from gpu_metrics.policy.digest_period import DigestSpan, period_text
from gpu_metrics.policy.mailer import Mailer
from gpu_metrics.schedulers import registry
from gpu_metrics.store.mount import doubt_about

_FATES = {
    "sent": "sent",
    "written": "written",
    "earlier": "sent before",
    "failed": "failed",
    "unknown": "in doubt",
    "unwanted": "not wanted",
}


class _Start(NamedTuple):
    epoch_s: float
    is_age: bool


def _start(text: str) -> _Start:
    return _Start(parse_moment(text), is_age="-" not in text)


def _hours(text: str) -> float:
    try:
        hours = float(text)
    except ValueError:
        hours = math.nan
    if not 0 <= hours < math.inf:
        raise ValueError("a number of GPU-hours, such as 24")
    return hours


@click.command()
@click.option(
    "--since",
    type=option_type("time", _start),
    required=True,
    help="Count only jobs that ended at or after this time. Give a date, such as 2026-07-01, "
    "or a time ago, such as 12h or 30d.",
)
@click.option(
    "--until",
    type=option_type("time", parse_moment),
    help="Count only jobs that ended before this time, written as for --since.  [default: now]",
)
@click.option(
    "--min-hours",
    "floor_gpu_hours",
    type=option_type("hours", _hours),
    default="24",
    show_default=True,
    help="Mail only users who left at least this many GPU-hours unused.",
)
@click.option(
    "--output",
    metavar="DIR",
    callback=absolute_path,
    shell_complete=complete_path,
    help="Write the mails as files in DIR. Nothing is sent, and a later digest still covers "
    "the period.",
)
def digest(since: _Start, until: float | None, floor_gpu_hours: float, output: Path | None) -> None:
    """Mail users about their unused GPU-hours.

    Each user gets a list of their most wasteful jobs, with advice on what to change. The
    administrators get a ranking of the users. It is safe to run the command again: nobody is mailed
    twice for one period, and mails that failed are tried again.
    """
    # A period that reached into the future would keep later jobs out of every digest.
    now = clock.epoch_s()
    asked = DigestSpan(max(int(since.epoch_s), 0), int(now if until is None else min(until, now)))
    if asked.length_s <= 0:
        raise click.UsageError("--since must be in the past, and before --until.")
    settings = load_settings()
    _check_rights(settings, is_sending=output is None)
    Mailer(settings, output).check()
    if doubt := doubt_about(settings.store_for_reading()):
        raise Failure(doubt)
    registry.use_installed()

    if output:
        period, mailing = asked, Mailing(settings, asked, floor_gpu_hours, output)
    else:
        begun, is_new = DigestHistory(settings.store_spec()).begin(asked, catch_up=since.is_age)
        if not is_new:
            click.echo(
                "An earlier digest covers this period. Only mails that it still owes go now."
            )
        period, mailing = begun.period, Mailing(settings, begun.period, floor_gpu_hours, begun)
    result = mailing.run()
    _print(result, period, floor_gpu_hours, output)
    if {"failed", "unknown"} & {*result.fates.values(), result.ranking_fate}:
        raise SystemExit(1)


def _check_rights(settings: Settings, *, is_sending: bool) -> None:
    if not settings.caller_reads_all_jobs():
        raise Failure("a digest is of all users, and you may read only your own jobs")
    if is_sending and os.geteuid() != 0 and user_name(os.getuid()) != settings.store_user:
        writers = " or ".join(dict.fromkeys(("root", settings.store_user)))
        raise Failure(f"only {writers} can send a digest; --output DIR writes its mails instead")


def _print(result: Result, period: DigestSpan, floor_gpu_hours: float, output: Path | None) -> None:
    if result.ranking_fate == "unwanted":
        click.echo(result.ranking)
    fates = Counter(result.fates.values())
    mails = ", ".join(f"{fates[fate]} {words}" for fate, words in _FATES.items() if fates[fate])
    floor = count(floor_gpu_hours, "GPU-hour")
    click.echo(
        f"{period_text(period)}: {count(len(result.fates), 'user')} left {floor} or more unused."
    )
    if mails:
        click.echo(f"Their mails: {mails}.")
    if result.ranking_fate == "unwanted":
        click.echo("To have the ranking mailed, set mail_admins in config.yaml.")
    else:
        click.echo(f"The administrators' ranking: {_FATES[result.ranking_fate]}.")
    if output:
        click.echo(f"The mails are in {printable(str(output))}. None was sent.")
