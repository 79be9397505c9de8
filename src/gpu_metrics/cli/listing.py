"""What the commands that list a period's rows share."""

import math

import click

from gpu_metrics.base import clock
from gpu_metrics.report.tables import TABLE_FORMATS

format_option = click.option(
    "--format",
    "form",
    type=click.Choice(TABLE_FORMATS),
    default="table",
    show_default=True,
    help="The format of the output. JSON and CSV have more fields than the table.",
)


def period_of(since: float | None, until: float | None, default_s: float) -> tuple[float, float]:
    """From --since and --until. Without the first, it is the last `default_s` of the period."""
    until = math.inf if until is None else until
    since = min(until, clock.epoch_s()) - default_s if since is None else since
    if since >= until:
        raise click.UsageError("--since must be before --until.")
    return since, until
