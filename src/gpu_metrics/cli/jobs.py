import os
import pwd
from collections.abc import Sequence
from typing import Any

import click

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.options import option_type
from gpu_metrics.base.units import count
from gpu_metrics.cli.common import DURATION, cluster_option
from gpu_metrics.cli.listing import format_option, period_of
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.model.row import Sums
from gpu_metrics.query import rollup
from gpu_metrics.query.selection import KEYS, TIME_KEYS, Selection
from gpu_metrics.report import tables
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import as_json

DEFAULT_PERIOD_S = 7 * 86400
_NEWEST_FIELDS = ("qos", "cost")
STATES = (
    *("RUNNING", "SUSPENDED", "COMPLETING", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT"),
    *("OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "REQUEUED", "BOOT_FAIL", "DEADLINE"),
)


def _names(_context: click.Context, _option: click.Option, lists: tuple[str, ...]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]


class _Keys(click.Choice):  # type: ignore[type-arg]
    """Several choices, with commas."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        keys = [key.strip().lower() for key in value.split(",")]
        if unknown := [key for key in keys if key not in self.choices]:
            self.fail(
                f"there is no key '{unknown[0]}'; give {', '.join(self.choices)}.", param, ctx
            )
        return list(dict.fromkeys(keys))


@click.command()
@click.option(
    "--user",
    "users",
    metavar="USERS",
    multiple=True,
    callback=_names,
    help="List the jobs of these users.  [default: your own]",
)
@click.option("--all-users", is_flag=True, help="List the jobs of all users.")
@click.option(
    "--account",
    "accounts",
    metavar="ACCOUNTS",
    multiple=True,
    callback=_names,
    help="List only jobs of these accounts.",
)
@click.option(
    "--partition",
    "partitions",
    metavar="PARTITIONS",
    multiple=True,
    callback=_names,
    help="List only jobs in these partitions.",
)
@click.option(
    "--state",
    "states",
    metavar="STATES",
    multiple=True,
    callback=_names,
    help="List only jobs in these states, such as failed,timeout.",
)
@click.option(
    "--qos",
    metavar="NAMES",
    multiple=True,
    callback=_names,
    help="List only jobs that have one of these QOS names.",
)
@click.option(
    "--name",
    "names",
    metavar="NAME",
    multiple=True,
    help="List only jobs of this name. Repeat the option for more names.",
)
@click.option(
    "--since",
    type=option_type("time", parse_moment),
    help="Count only jobs that ended at or after this time. Give a date, such as 2026-07-01, "
    "or a time ago, such as 12h or 30d.  [default: 7d]",
)
@click.option(
    "--until",
    type=option_type("time", parse_moment),
    help="Count only jobs that ended before this time, written as for --since.",
)
@click.option("--running", is_flag=True, help="List only jobs that are running now.")
@click.option(
    "--idle",
    "idle_s",
    type=DURATION,
    help="List only running jobs whose GPUs are all idle, and have been for at least this "
    "long, such as 30m.",
)
@cluster_option
@click.option(
    "--by",
    "keys",
    metavar="KEY[,KEY]",
    type=_Keys(KEYS),
    help="Add the jobs up, with one row for each value of these keys. The keys are "
    f"{', '.join(KEYS)}.",
)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    metavar="N",
    help="Print only the first N rows. The total still covers all rows.",
)
@click.option(
    "--sort",
    metavar="COLUMN",
    help="Sort by this table heading or JSON field. A minus sign puts the highest first, as in "
    "-unused.",
)
@format_option
def jobs(
    users: list[str],
    all_users: bool,
    accounts: list[str],
    partitions: list[str],
    states: list[str],
    qos: list[str],
    names: tuple[str, ...],
    since: float | None,
    until: float | None,
    running: bool,
    idle_s: float | None,
    keys: list[str] | None,
    limit: int | None,
    sort: str | None,
    form: str,
) -> None:
    """List GPU jobs, or add them up.

    A job counts in the period in which it ended, and a running job counts as if it ended now. A job
    that was requeued counts once for each time it ran. Separate several users, accounts,
    partitions, states or QOS names with commas. To print one job's report, use `gpu-metrics show
    JOB`.
    """
    keys = keys or []
    running = running or idle_s is not None
    if users and all_users:
        raise click.UsageError("Give --user or --all-users, not both.")
    if running and (since, until) != (None, None):
        raise click.UsageError(
            "--running and --idle list the jobs that run now: leave out --since and --until."
        )
    since, until = period_of(since, until, DEFAULT_PERIOD_S)
    states = [state.upper().replace("CANCELED", "CANCELLED") for state in states]
    if unknown := set(states) - set(STATES):
        raise click.UsageError(f"There is no state '{min(unknown)}'; give {', '.join(STATES)}.")
    fields = (*keys, "jobs", *Sums.__annotations__, "cost") if keys else tables.ROW_FIELDS
    sort = sort or _usual_order(keys)
    sort = ("-" if sort.startswith("-") else "") + _field(sort.lstrip("-+"), fields)

    uids = None if all_users else [_uid(user) for user in users] or [os.getuid()]
    selection = Selection(
        uids, since, until, accounts, partitions, states, qos, names, running=running, idle_s=idle_s
    )
    settings = load_settings()
    records: Sequence[tables.Record]
    if keys:
        records, total, gaps, row_count = rollup.roll_up(settings, selection, keys, limit, sort)
    else:
        records, total, gaps = rollup.runs(settings, selection, sort, limit)
        row_count = total["jobs"]

    if form == "table":
        headings = _headings(keys, running, several_users=uids is None or len(uids) > 1)
        _print_table(records, total, row_count, headings, settings)
        if gaps:
            click.echo("\nThese may not be all the jobs.")
    else:
        stamp = {"all_jobs_seen": not gaps, "schema": formats.JOB_ROW.version}
        records = [_with_only(fields, record) | stamp for record in records]
        if form == "json":
            text = as_json(list(records))
        else:
            newest = [field for field in _NEWEST_FIELDS if field not in keys]
            text = tables.as_csv(records, [*fields, *stamp], newest)
        click.echo(text.encode(), nl=False)
    for gap in gaps:
        log.warn_once(gap)


def _with_only(fields: Sequence[str], record: tables.Record) -> dict[str, object]:
    return {field: record[field] for field in fields}


def _usual_order(keys: list[str]) -> str:
    if not keys:
        return "start"
    return keys[0] if keys[0] in TIME_KEYS else "-gpu_hours"


def _print_table(
    records: Sequence[tables.Record],
    total: rollup.Total,
    row_count: int,
    headings: list[str],
    settings: Settings,
) -> None:
    if not records:
        click.echo("No GPU job matches. --since, --user and --all-users widen the search.")
        return
    sums = dict(total)
    if "IDLE-NOW" not in headings:
        del sums["gpus"]  # Jobs that ran one after another had the same ones.
    if "JOBS" in headings and total["cost"] is not None:
        headings = [*headings, "COST"]
    table = tables.as_table(
        records,
        headings,
        sums if row_count > 1 else None,
        ascii=terminal_is_ascii(),
        currency=settings.currency,
    )
    click.echo(table, nl=False)
    if row_count > len(records):
        left_out = count(row_count - len(records), "row")
        click.echo(f"\nThe total includes {left_out} that --limit left out.")


def _headings(keys: list[str], running: bool, *, several_users: bool) -> list[str]:
    if keys:
        hours = ["HELD", "MEASURED", "IDLE", "UNMEASURED"]
        return [*map(str.upper, keys), "JOBS", *hours, "UTIL", "ENERGY", "UNUSED"]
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


def _uid(user: str) -> int:
    try:
        return pwd.getpwnam(user).pw_uid
    except (KeyError, ValueError):
        if user.isascii() and user.isdecimal():
            return int(user)
        raise Failure(
            f"there is no user '{user}' here; for one who has left, give the numeric user id"
        ) from None
