"""The two commands under `collect` that send no records."""

import os
import time
from collections.abc import Callable
from typing import Any

import click

from gpu_metrics.base.ticker import Ticker
from gpu_metrics.cli.common import tell
from gpu_metrics.collectors import rendezvous
from gpu_metrics.collectors.sacct_text import DELIMITER, as_lines
from gpu_metrics.collectors.times import MOMENT, moment_s
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.ended import END_STATES, ended_between

_USUAL_COLUMNS = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
# sacct's other short options that take a value, which must not be read as more options.
_WITH_VALUES = "ACfFgiIjkKMNqruWx"


def _with_saccts_options(command: Callable[..., None]) -> Callable[..., None]:
    for number, letter in enumerate(_WITH_VALUES):
        command = click.option(f"-{letter}", f"other{number}", multiple=True, hidden=True)(command)
    return command


class _KeepingWords(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["words"] = list(args)
        return super().parse_args(ctx, args)


@click.command(
    "sacct_wrapper", cls=_KeepingWords, context_settings={"ignore_unknown_options": True}
)
@click.option("-S", "--starttime", type=MOMENT, help="The range's first second.")
@click.option("-E", "--endtime", type=MOMENT, help="The range's last second.  [default: now]")
@click.option(
    "-s", "--state", multiple=True, help="As for sacct.  [default: every state that a job ends in]"
)
@click.option("-o", "--format", "--fields", "columns", multiple=True, help="As for sacct.")
@click.option("-P", "--parsable2", is_flag=True, help="As for sacct.")
@click.option("-p", "--parsable", is_flag=True, help="As for sacct.")
@click.option("-n", "--noheader", is_flag=True, help="As for sacct.")
@click.option("--delimiter", default=DELIMITER, show_default=True, help="As for sacct.")
@click.option("--wrapper-batch-size", hidden=True, expose_value=False)
@_with_saccts_options
@click.argument("rest", metavar="[SACCT_OPTIONS]", nargs=-1, type=click.UNPROCESSED)
@click.pass_context
def sacct_wrapper(context: click.Context, /, rest: tuple[str, ...], **given: Any) -> None:
    """Run sacct, listing only the jobs that ended in a range of time.

    A strict range needs -P or -p, and -s may name only states that a job ends in. Otherwise this
    command runs plain sacct.
    """
    states = ",".join(given["state"])
    has_range = given["starttime"] or given["endtime"]
    are_ends = set(states.upper().split(",")) <= {"", *END_STATES, *END_STATES.values()}
    if not (has_range and are_ends and (given["parsable2"] or given["parsable"])):
        if has_range:
            tell("this is plain sacct: a strict range needs -P, and only states that jobs end in")
        commands.become("sacct", *context.meta["words"])
    columns = ",".join(given["columns"])
    if not columns and not {"-b", "--brief", "-l", "--long"} & set(rest):
        columns = os.environ.get("SACCT_FORMAT") or _USUAL_COLUMNS
    options = [f"--format={columns}", *rest] if columns else list(rest)
    for number, letter in enumerate(_WITH_VALUES):
        options += (word for value in given[f"other{number}"] for word in (f"-{letter}", value))
    first_s = moment_s(given["starttime"]) if given["starttime"] else 0
    last_s = moment_s(given["endtime"]) if given["endtime"] else int(time.time())
    if first_s > last_s:
        raise click.UsageError("-S must not be after -E.")
    heads, jobs = ended_between(first_s, last_s, *options, states=states, timeout_s=None)
    lines = as_lines(
        heads,
        [row for job in jobs for row in job.rows],
        given["delimiter"],
        with_header=not given["noheader"],
        ending="" if given["parsable2"] else given["delimiter"],
    )
    click.echo(lines, nl=False)


@click.command("sacct_backfill_server")
@click.option("--nprocs", type=click.IntRange(1), required=True, help="How many backfills join.")
@click.option(
    "--bind",
    metavar="ADDRESS",
    default="127.0.0.1",
    show_default=True,
    help="The address to listen on.",
)
@click.option(
    "-p",
    "--port",
    type=click.IntRange(0, 65535),
    default=rendezvous.PORT,
    show_default=True,
    help="The port to listen on.",
)
@click.option(
    "--authkey",
    envvar=rendezvous.KEY_VARIABLE,
    help=f"The key that each backfill must give. ${rendezvous.KEY_VARIABLE} also sets it.  "
    "[default: a new one, which is printed]",
)
def sacct_backfill_server(nprocs: int, bind: str, port: int, authkey: str | None) -> None:
    """Keep several clusters' backfills in step."""
    if not bind:
        raise click.BadParameter("give an address, or 0.0.0.0 for all", param_hint="'--bind'")
    ticker = Ticker()
    server = rendezvous.RendezvousServer(
        bind.strip("[]"), port, authkey or os.urandom(16).hex(), nprocs
    )
    server.start()
    click.echo(f"{bind}:{server.server_address[1]}" + ("" if authkey else f"\n{server.key}"))
    ticker.sleep(float("inf"))
