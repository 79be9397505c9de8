"""`gpu-metrics policy`: warn about idle jobs, cancel them, and show what was done."""

import os
import sys

import click

from gpu_metrics.base import units
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.options import option_type
from gpu_metrics.base.text import printable
from gpu_metrics.cli.common import tell
from gpu_metrics.cli.listing import format_option, period_of
from gpu_metrics.cli.policy_replay import replay
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.policy import log_text
from gpu_metrics.policy.case import Case, Event
from gpu_metrics.policy.casebook import Casebook, TurnTaken
from gpu_metrics.policy.logbook import FREED_METHOD, LogRow, log_rows, row_of, totals_of
from gpu_metrics.policy.messenger import Messenger
from gpu_metrics.policy.one_pass import Pass
from gpu_metrics.policy.settings import Policy, load_policy, policy_file
from gpu_metrics.report import tables
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import as_json
from gpu_metrics.schedulers import registry

DEFAULT_PERIOD_S = 7 * 86400
_MAX_NAMED_JOBS = 50


@click.group()
def policy() -> None:
    """Warn about idle jobs, and cancel them."""


policy.add_command(replay)


@policy.command()
@click.option(
    "--dry-run",
    is_flag=True,
    help="Only log what would be done, even if policy.yaml says `enforce: true`.",
)
@click.option(
    "--scheduler",
    type=click.Choice([name for name in registry.PACKAGES if name != "standalone"]),
    help="Check only this scheduler's jobs.  [default: every scheduler on this host]",
)
def run(dry_run: bool, scheduler: str | None) -> None:
    """Check the running jobs once, and warn about or cancel idle ones.

    The settings are in policy.yaml, in the same folder as config.yaml. Unless that file says
    `enforce: true`, the command only logs what it would do. It exits with 1 if anything failed.
    """
    settings = load_settings()
    site_policy = load_policy(settings)
    if site_policy is None:
        click.echo(printable(f"There is no policy, since there is no {policy_file(settings)}."))
        return
    if os.geteuid() not in (0, settings.store_spec()["owner_uid"]):
        raise Failure("only root or the store's owner can run the policy")
    registry.use_installed()
    is_well = True
    for name in [scheduler] if scheduler else registry.controlled():
        try:
            is_well &= _make_pass(name, settings, site_policy, dry_run)
        except TurnTaken as taken:
            click.echo(f"Nothing is done: {taken}.")
        except (Failure, OSError) as error:
            tell(describe(error))
            is_well = False
    sys.exit(not is_well)


def _make_pass(scheduler: str, settings: Settings, site_policy: Policy, dry_run: bool) -> bool:
    """False if anything failed."""
    with registry.control_of(scheduler, settings) as control:
        book = Casebook(settings.store_spec(), control.cluster)
        messenger = Messenger(settings, site_policy, control)
        with book.turn():
            one = Pass(site_policy, control, book, messenger, _print_event, dry_run=dry_run)
            try:
                one.run()
            finally:
                for reason, ids in one.tally.left_alone.items():
                    jobs = units.some_of(list(dict.fromkeys(ids)), _MAX_NAMED_JOBS)
                    click.echo(printable(f"left alone: {jobs}: {reason}"))
    mode = "" if site_policy.enforce and not dry_run else " This was a dry run."
    jobs = units.count(one.tally.job_count, "running job")
    click.echo(printable(f"Looked at {jobs} with GPUs on {control.cluster}.{mode}"))
    return not one.tally.fault_count


def _print_event(case: Case, event: Event) -> None:
    click.echo(log_text.as_line(row_of(case, event)), err=event["action"] == "failed")


@policy.command()
@click.option(
    "--since",
    type=option_type("time", parse_moment),
    help="List only events at or after this time. Give a date, such as 2026-07-01, or a time "
    "ago, such as 12h.  [default: 7d]",
)
@click.option(
    "--until",
    type=option_type("time", parse_moment),
    help="List only events before this time, written as for --since.",
)
@click.option("--user", metavar="USER", help="List only events of this user's jobs.")
@click.option(
    "--job", "job_id", metavar="JOB", help="List only events of this job, or of this array's tasks."
)
@format_option
def log(
    since: float | None, until: float | None, user: str | None, job_id: str | None, form: str
) -> None:
    """List what the policy has done, and the GPU-hours that it freed.

    The list has each warning, each cancelled job, and each request made with `gpu-metrics keep`.
    """
    settings = load_settings()
    if not settings.caller_reads_all_jobs():
        raise Failure("only root and the site's `readers` may read the policy's log")
    since, until = period_of(since, until, DEFAULT_PERIOD_S)
    rows = [
        row
        for row in log_rows(settings.store_for_reading(), since, until, tell)
        if user in (None, row["user"]) and job_id in (None, row["id"], row["id"].partition("_")[0])
    ]
    if form == "json":
        document = {
            "schema": formats.POLICY_LOG.version,
            "events": rows,
            "totals": totals_of(rows, dry_run=False),
            "dry_run_totals": totals_of(rows, dry_run=True),
            "freed_method": FREED_METHOD,
        }
        click.echo(as_json(document), nl=False)
    elif form == "csv":
        fields = [field for field in LogRow.__annotations__ if field != "seen_gpus"]
        click.echo(tables.as_csv(rows, fields), nl=False)
    elif rows:
        click.echo(log_text.as_table(rows, ascii=terminal_is_ascii()), nl=False)
    else:
        click.echo("The policy has logged nothing in this period.")
