import math
import os
import pwd
from collections.abc import Sequence

import click

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.options import option_type
from gpu_metrics.cli.common import DURATION, cluster_option
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.model import formats
from gpu_metrics.model.row import Row, Sums, summed
from gpu_metrics.query.jobs import list_runs
from gpu_metrics.report import tables
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import as_json

DEFAULT_PERIOD_S = 7 * 86400
STATES = (
    *("RUNNING", "SUSPENDED", "COMPLETING", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"),
    *("OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "REQUEUED", "BOOT_FAIL", "DEADLINE"),
)


def _names(_context: click.Context, _option: click.Option, lists: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


@click.command()
@click.option(
    "--user",
    "users",
    metavar="USERS",
    multiple=True,
    callback=_names,
    help="Whose jobs.  [default: yours]",
)
@click.option("--all-users", is_flag=True, help="Everybody's jobs.")
@click.option(
    "--account",
    "accounts",
    metavar="ACCOUNTS",
    multiple=True,
    callback=_names,
    help="Only these accounts' jobs.",
)
@click.option(
    "--partition",
    "partitions",
    metavar="PARTITIONS",
    multiple=True,
    callback=_names,
    help="Only jobs in these partitions.",
)
@click.option(
    "--state",
    "states",
    metavar="STATES",
    multiple=True,
    callback=_names,
    help="Only jobs in these states, such as failed,timeout.",
)
@click.option(
    "--since",
    type=option_type("time", parse_moment),
    help="Jobs that ended at or after this date, such as 2026-07-01, or this long ago, "
    "such as 12h or 30d.  [default: 7d]",
)
@click.option(
    "--until", type=option_type("time", parse_moment), help="Jobs that ended before this."
)
@click.option("--running", is_flag=True, help="Only jobs that run now.")
@click.option(
    "--idle",
    "idle_s",
    type=DURATION,
    help="Only running jobs whose GPUs have all been idle this long, such as 30m, and still are.",
)
@cluster_option
@click.option(
    "--by",
    type=click.Choice(["user", "account", "array"]),
    help="One row of totals for each user, account or job array.",
)
@click.option(
    "--sort",
    metavar="COLUMN",
    help="A table heading or a JSON field. A minus puts the highest first: -unused.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(tables.TABLE_FORMATS),
    default="table",
    show_default=True,
    help="JSON and CSV have more fields than the table.",
)
def jobs(
    users: list[str],
    all_users: bool,
    accounts: list[str],
    partitions: list[str],
    states: list[str],
    since: float | None,
    until: float | None,
    running: bool,
    idle_s: float | None,
    by: str | None,
    sort: str | None,
    form: str,
) -> None:
    """List GPU jobs, or add them up.

    A job counts in the period that it ended in, and one that still runs counts as of now. A job
    that was requeued counts once for each time it ran. USERS and the like are lists with commas.
    `gpu-metrics show JOB` prints one job's report.
    """
    running = running or idle_s is not None
    if users and all_users:
        raise click.UsageError("Give --user or --all-users, not both.")
    if running and (since, until) != (None, None):
        raise click.UsageError(
            "--running and --idle list the jobs that run now: leave out --since and --until."
        )
    until = math.inf if until is None else until
    since = min(until, clock.epoch_s()) - DEFAULT_PERIOD_S if since is None else since
    if since >= until:
        raise click.UsageError("--since must be before --until.")
    states = [state.upper().replace("CANCELED", "CANCELLED") for state in states]
    if unknown := set(states) - set(STATES):
        raise click.UsageError(f"There is no state '{min(unknown)}'; give {', '.join(STATES)}.")
    fields = (by, "jobs", *Sums.__annotations__) if by else tables.ROW_FIELDS
    sort = sort or ("-gpu_hours" if by else "start")
    sort_field = _field(sort.lstrip("-+"), fields)

    uids = None if all_users else [_uid(user) for user in users] or [os.getuid()]
    rows, gaps = list_runs(load_settings(), uids, since, until, running=running)
    rows = [
        row
        for row in rows
        if _is_in(row["account"], accounts)
        and _is_in(row["partition"], partitions)
        and _is_in(row["state"], states)
        and (idle_s is None or (row["idle_now_s"] or -1) >= idle_s)
    ]
    records: Sequence[tables.Record] = tables.roll_up(rows, by) if by else rows
    records = tables.sorted_by(records, sort_field, reverse=sort.startswith("-"))

    if form == "table":
        _print_table(
            records, rows, _headings(by, running, several_users=uids is None or len(uids) > 1)
        )
        if gaps:
            click.echo("\nThese may not be all the jobs.")
    else:
        stamp = {"all_jobs_seen": not gaps, "schema": formats.JOB_ROW.version}
        records = [{field: record[field] for field in fields} | stamp for record in records]
        text = (
            as_json(list(records)) if form == "json" else tables.as_csv(records, [*fields, *stamp])
        )
        click.echo(text.encode(), nl=False)
    for gap in gaps:
        log.warn_once(gap)


def _print_table(records: Sequence[tables.Record], rows: list[Row], headings: list[str]) -> None:
    if not records:
        click.echo("No GPU job matches. --since, --user and --all-users widen the search.")
        return
    total = {**summed(rows), "jobs": len(rows)}
    if "IDLE-NOW" not in headings:
        del total["gpus"]  # Jobs that ran one after another had the same ones.
    click.echo(tables.as_table(records, headings, total, ascii=terminal_is_ascii()), nl=False)


def _headings(by: str | None, running: bool, *, several_users: bool) -> list[str]:
    if by:
        hours = ["HELD", "MEASURED", "IDLE", "UNMEASURED"]
        return [by.upper(), "JOBS", *hours, "UTIL", "ENERGY", "UNUSED"]
    whose = "USER" if several_users else "NAME"
    figures = ["GPUS", "HELD", "IDLE", "UTIL", "MEMORY"]
    if running:
        return ["JOB", whose, "START", *figures, "IDLE-NOW", "UNUSED"]
    return ["JOB", whose, "STATE", "START", *figures, "UNUSED"]


def _field(column: str, fields: Sequence[str]) -> str:
    heading = tables.COLUMNS.get(tables.FORMER_HEADINGS.get(column.upper(), column.upper()))
    field = heading.field if heading else column.lower()
    if field not in fields:
        raise click.UsageError(f"There is no column '{column}'; give {', '.join(fields)}.")
    return field


def _is_in(value: str | None, wanted: list[str]) -> bool:
    return not wanted or (value or "").lower() in map(str.lower, wanted)


def _uid(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        if user.isascii() and user.isdecimal():
            return int(user)
        raise Failure(
            f"there is no user '{user}' here; for one who has left, give the numeric user id"
        ) from None
