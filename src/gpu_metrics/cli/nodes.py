import click

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.options import option_type
from gpu_metrics.cli.common import cluster_option
from gpu_metrics.cli.listing import format_option, period_of
from gpu_metrics.config.moment import parse_moment
from gpu_metrics.config.reader import load_settings
from gpu_metrics.model import formats
from gpu_metrics.model.suspect import Suspect
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.suspects import suspects
from gpu_metrics.report import suspect_table, tables
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import as_json

# Longer than that of `jobs`, since it takes several users' jobs to judge a node.
DEFAULT_PERIOD_S = 30 * 86400


@click.command()
@click.option(
    "--since",
    type=option_type("time", parse_moment),
    help="Count only jobs that ended at or after this time. Give a date, such as 2026-07-01, "
    "or a time ago, such as 12h or 30d.  [default: 30d]",
)
@click.option(
    "--until",
    type=option_type("time", parse_moment),
    help="Count only jobs that ended before this time, written as for --since.",
)
@click.option(
    "--by",
    type=click.Choice(["node", "gpu"]),
    default="node",
    show_default=True,
    help="Print one row for each node, or one for each GPU.",
)
@click.option(
    "--limit", type=click.IntRange(min=1), metavar="N", help="Print only the first N rows."
)
@cluster_option
@format_option
def nodes(since: float | None, until: float | None, by: str, limit: int | None, form: str) -> None:
    """Find nodes and GPUs that may be faulty.

    The most suspect come first. The evidence comes from all users' jobs: hardware errors, heat, low
    clock speeds, and a GPU that holds up the other GPUs in the jobs of several users.
    """
    since, until = period_of(since, until, DEFAULT_PERIOD_S)
    settings = load_settings()
    if not settings.caller_reads_all_jobs():
        raise Failure(
            "`nodes` needs everybody's jobs, which only root and the site's `readers` may see"
        )
    rows, gaps = suspects(settings, Selection(since=since, until=until), by_gpu=by == "gpu")
    rows = rows[:limit]

    if form != "table":
        stamp = {"all_jobs_seen": not gaps, "schema": formats.NODE_ROW.version}
        records = [{**row, **stamp} for row in rows]
        fields = [*Suspect.__annotations__, *stamp]
        text = as_json(list(records)) if form == "json" else tables.as_csv(records, fields)
        click.echo(text.encode(), nl=False)
    elif rows:
        table = suspect_table.as_table(rows, by_gpu=by == "gpu", ascii=terminal_is_ascii())
        click.echo(table + ("\nThese may not be all the jobs.\n" if gaps else ""), nl=False)
    else:
        click.echo("No GPU was measured in that period. --since widens the search.")
    for gap in gaps:
        log.warn_once(gap)
