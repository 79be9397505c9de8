import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import click

from gpu_metrics.admin.doctor.gpu_checks import GpuChecks
from gpu_metrics.admin.doctor.policy_checks import check_policy
from gpu_metrics.admin.doctor.result import CheckResult, failed
from gpu_metrics.admin.doctor.schedulers import (
    TrialJob,
    check_node,
    check_schedulers,
    schedulers_with,
)
from gpu_metrics.admin.doctor.site_checks import check_config
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import printable
from gpu_metrics.cli.common import POSITIVE_DURATION, absolute_path, complete_path
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.report.render import as_json
from gpu_metrics.schedulers import registry

DEFAULT_WAIT_S = 300
# Any other fault may be on every node at once, and harms no job.
_FAIL_A_NODE = ("driver", "gpu")


@click.command()
@click.argument("scheduler", required=False, type=click.Choice(schedulers_with("checks")))
@click.option(
    "--node",
    "is_node_check",
    is_flag=True,
    help="Make only the quick local checks, for use in a node health check. They end within 25 "
    "s once the driver has started, and fail only if a GPU or the driver does not "
    "answer.",
)
@click.option(
    "--hardware",
    is_flag=True,
    help="Also measure how often the GPU driver takes samples, and how long each call to the "
    "driver takes.",
)
@click.option(
    "--record",
    "recording_file",
    metavar="FILE",
    callback=absolute_path,
    shell_complete=complete_path,
    help="Also save 10 s of the NVIDIA driver's answers in FILE, for a bug report. The file "
    "holds no names of users, hosts or processes, and no serial numbers.",
)
@click.option(
    "--job",
    "runs_job",
    is_flag=True,
    help="Also submit a short job with one GPU, and check that it gets a report and that its "
    "totals appear in sacct.",
)
@click.option(
    "--sbatch",
    "sbatch_text",
    metavar="OPTIONS",
    default="",
    help="More sbatch options for the job of --job, such as '-A staff -w gpu07'.",
)
@click.option(
    "--wait",
    "wait_s",
    type=POSITIVE_DURATION,
    help="How long the job of --job may wait in the queue.  [default: 5m]",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="The format of the output.",
)
def doctor(
    scheduler: str | None,
    is_node_check: bool,
    hardware: bool,
    recording_file: Path | None,
    runs_job: bool,
    sbatch_text: str,
    wait_s: float | None,
    form: str,
) -> None:
    """Check this host's set-up, and say how to fix each fault.

    The command checks the scheduler that you name, or else the one on PATH. It changes no setting,
    and exits with 1 if a check fails.
    """
    if is_node_check and (hardware or recording_file or runs_job):
        raise click.UsageError(
            "--node makes only quick checks: leave out --hardware, --record and --job."
        )
    if (sbatch_text or wait_s) and not runs_job:
        raise click.UsageError("--sbatch and --wait go with --job.")
    if runs_job and scheduler not in (None, *schedulers_with("trial_job")):
        titles = (registry.named(name).title for name in schedulers_with("trial_job"))
        raise click.UsageError(f"--job is for {' and '.join(titles)}.")
    try:
        trial = TrialJob(shlex.split(sbatch_text), wait_s or DEFAULT_WAIT_S) if runs_job else None
    except ValueError as error:
        raise click.UsageError(f"--sbatch: {error}.") from None
    registry.use_installed()
    gpus, results = GpuChecks(), []
    for result in _results(scheduler, gpus, is_node_check, hardware, recording_file, trial):
        if is_node_check and result.status == "fail" and result.check not in _FAIL_A_NODE:
            result = result._replace(status="note")
        results.append(result)
        if form == "text":
            click.echo(printable(f"{result.status:<5} {result.check}: {result.text}"))
            if result.remedy:
                click.echo(printable(f"      {result.remedy}"))
    is_well = all(result.status != "fail" for result in results)
    if form == "json":
        listed = [result._asdict() for result in results]
        document = {
            "schema": formats.DOCTOR_REPORT.version,
            "ok": is_well,
            "findings": listed,
            "hardware": gpus.surveyed,
        }
        click.echo(as_json(document), nl=False)
    sys.exit(not is_well)


def _results(
    named: str | None,
    gpus: GpuChecks,
    is_node_check: bool,
    hardware: bool,
    recording_file: Path | None,
    trial: TrialJob | None,
) -> Iterator[CheckResult]:
    settings: Settings | None = None
    try:
        settings = load_settings()
        yield from check_config(settings)
    except (Failure, OSError) as error:
        yield failed("config", describe(error), "Mend that file. No job is measured until then.")
    yield from gpus.check_driver()
    if is_node_check:
        yield from check_node(settings or Settings())
        return
    yield from gpus.check_figures()
    if hardware:
        yield from gpus.check_hardware((settings or Settings()).interval_s)
    if recording_file:
        yield gpus.record(recording_file)
    if settings:
        yield from check_policy(settings)
    yield from check_schedulers(named, settings, trial, has_gpus=bool(gpus.cards))
