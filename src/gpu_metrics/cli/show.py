import os
import re

import click

from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import personal_store
from gpu_metrics.errors import Failure
from gpu_metrics.finish.find import find_run, outcome_of
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.render import FORMATS, render_for_terminal
from gpu_metrics.schedulers.slurm.job_rows import JOB_ID
from gpu_metrics.schedulers.slurm.search import find_job
from gpu_metrics.schedulers.standalone import JOB_ID_VARIABLE
from gpu_metrics.store.layout import UserFolder, clusters_in


@click.command()
@click.argument("job", required=False)
@click.option(
    "--restart",
    type=click.IntRange(0),
    metavar="N",
    help="Which run of a requeued job; 0 is the first.  [default: the last]",
)
@click.option("--format", "form", type=click.Choice(FORMATS), default="text", show_default=True)
def show(job: str | None, restart: int | None, form: str) -> None:
    """Print a job's report.

    JOB is an id as Slurm or `gpu-metrics run` prints it, such as 1838, 1838_2 or 1838+1.
    By default it is the job that you are in.
    """
    job = job or os.environ.get(JOB_ID_VARIABLE) or os.environ.get("SLURM_JOB_ID")
    if not job:
        raise click.UsageError("You are not in a job, so name one.")
    settings = load_settings()
    # A step, such as 1838.batch, stands for its job.
    if slurm_id := re.fullmatch(rf"({JOB_ID.pattern})(\.\w+)?", job):
        outcome = find_job(settings, slurm_id[1], restart)
    else:
        store = personal_store()
        hosts = [UserFolder(store, host, os.getuid()) for host in clusters_in(store)]
        run = find_run(hosts, job[:200], restart)
        if run is None:
            raise Failure(f"'{job}' is neither a Slurm job id nor a run in {store['root']}")
        outcome = outcome_of(run, lambda _: JobFacts(), settings.advice_after_s)
    click.echo(render_for_terminal(form, *outcome), nl=False)
