import os

import click

from gpu_metrics.cli.common import cluster_option, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.finish.outcome import ArrayOutcome
from gpu_metrics.model import formats
from gpu_metrics.query.show import current_job, find_array_of, find_job_or_array, find_one
from gpu_metrics.report.columns import terminal_is_ascii
from gpu_metrics.report.render import FORMATS, as_json, render, render_array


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
@click.option("--format", "form", type=click.Choice(FORMATS), default="text", show_default=True)
def show(job: str | None, restart: int | None, wants_array: bool, form: str) -> None:
    """Print the report of a job or an array, also while it runs.

    JOB is an id as the scheduler or `gpu-metrics run` prints it, such as 1838, 1838_2, 1838+1 or
    f3UDhcy5. By default it is the job that you are in.
    """
    name = job or current_job(os.environ)
    if not name:
        raise click.UsageError("You are not in a job, so name one.")
    if wants_array and restart is not None:
        raise click.UsageError("An array's report covers every restart: leave out --restart.")
    settings = load_settings()
    array: ArrayOutcome | None
    if wants_array:
        one, array = None, find_array_of(settings, name)
    elif job and restart is None:
        one, array = find_job_or_array(settings, job)
    else:
        one, array = find_one(settings, name, restart), None

    # A saved page or table is UTF-8 wherever it was made.
    def emit(text: str) -> None:
        click.echo(text if form == "text" else text.encode(), nl=False)

    if array and form == "json" and not wants_array:
        # Programs ask for a task by its raw id, which for one task is the array's.
        emit(
            as_json(
                {
                    "schema": formats.SUMMARY.version,
                    **(one.summary if one else {}),
                    "array": array.summary,
                }
            )
        )
    elif array:
        emit(render_array(form, *array, settings, ascii=terminal_is_ascii()))
    elif one:
        if form == "csv" and not one.summary["gpus"]:
            tell(f"job {name} has totals only, and no row for each GPU")
        emit(render(form, *one, settings, ascii=terminal_is_ascii()))
