import sys
from datetime import datetime

import click

from gpu_metrics.base.options import option_type
from gpu_metrics.cli.common import tell
from gpu_metrics.config.duration import parse_positive_duration_s
from gpu_metrics.config.reader import load_settings
from gpu_metrics.policy.keep import end_keeps, keep_jobs


def _length_s(text: str) -> float:
    """A bare 2, meant as hours, would keep the job for two seconds."""
    if not text[-1:].isalpha():
        raise ValueError("a duration with its unit, such as 90m or 2h")
    return parse_positive_duration_s(text)


@click.command()
@click.argument("job")
@click.option(
    "--for",
    "length_s",
    type=option_type("duration", _length_s),
    help="How long from now the job should be left alone, such as 90m or 2h.",
)
@click.option(
    "--reason",
    metavar="TEXT",
    help="Say why the job's GPUs will be idle. Other people can read this text.",
)
@click.option("--end", "is_ending", is_flag=True, help="Withdraw an earlier request for this job.")
def keep(job: str, length_s: float | None, reason: str | None, is_ending: bool) -> None:
    """Ask that an idle job not be cancelled for a while.

    A site may have a policy that warns about jobs whose GPUs stand idle, and then cancels them.
    This puts that off for one of your running jobs, or for each running task of an array. The site
    limits how long a job may be kept in all.

    \b
    To keep a job from its start, submit it with:
      Slurm  --comment=gpu-metrics-keep=2h
      Flux   -o gpu-metrics-keep=2h
    """
    if is_ending and length_s is None and reason is None:
        answers = end_keeps(job, load_settings())
    elif not is_ending and length_s is not None and reason is not None:
        answers = keep_jobs(job, length_s, reason, load_settings())
    else:
        raise click.UsageError("Give --for and --reason, or else --end.")
    for answer in answers:
        if answer.problem:
            tell(f"job {answer.display_id} is not changed: {answer.problem}")
        elif answer.until is None:
            click.echo(f"job {answer.display_id} is not kept")
        else:
            until = datetime.fromtimestamp(answer.until).astimezone()
            click.echo(f"job {answer.display_id} is kept until {until:%Y-%m-%d %H:%M:%S %Z}")
    sys.exit(1 if any(answer.problem for answer in answers) else 0)
