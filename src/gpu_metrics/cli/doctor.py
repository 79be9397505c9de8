import shlex
import shutil
import sys
from collections.abc import Iterator
from typing import NamedTuple

import click

from gpu_metrics.admin.doctor.finding import Finding, failed, noted
from gpu_metrics.admin.doctor.flux import check_flux, check_flux_if_installed
from gpu_metrics.admin.doctor.gpu_checks import Gpus
from gpu_metrics.admin.doctor.site_checks import check_config
from gpu_metrics.admin.doctor.slurm.checks import check_slurm
from gpu_metrics.admin.doctor.slurm.node_checks import check_node
from gpu_metrics.admin.doctor.slurm.trial_job import check_with_job
from gpu_metrics.admin.install.slurm.site import use_installed_slurm
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.text import printable
from gpu_metrics.cli.common import positive_duration
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.report.render import as_json

DEFAULT_WAIT_S = 300
# Any other fault may be on every node at once, and harms no job.
_FAIL_A_NODE = ("driver", "gpu")


class Trial(NamedTuple):
    sbatch_options: list[str]
    wait_s: float


@click.command()
@click.argument("scheduler", required=False, type=click.Choice(["slurm", "flux"]))
@click.option(
    "--node",
    "is_node_check",
    is_flag=True,
    help="For a node health check: only local checks, which end in 25 s. Only a GPU or a driver "
    "that does not answer fails.",
)
@click.option(
    "--hardware",
    is_flag=True,
    help="Also measure the driver's sample buffers, and the cost of each call.",
)
@click.option(
    "--job",
    "runs_job",
    is_flag=True,
    help="Also submit a short Slurm job with one GPU, and follow it to its summary and token.",
)
@click.option(
    "--sbatch",
    "sbatch_text",
    metavar="OPTIONS",
    default="",
    help="More options for that job, such as '-A staff -w gpu07'.",
)
@click.option(
    "--wait", "wait_s", **positive_duration, help="How long that job may be queued.  [default: 5m]"
)
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True
)
def doctor(
    scheduler: str | None,
    is_node_check: bool,
    hardware: bool,
    runs_job: bool,
    sbatch_text: str,
    wait_s: float | None,
    form: str,
) -> None:
    """Check this host's set-up, and say how to mend each fault.

    It checks the scheduler on PATH, or the one named. It changes no setting, and exits 1 if a
    check fails.
    """
    if is_node_check and (hardware or runs_job):
        raise click.UsageError("--node is kept short: leave out --hardware and --job.")
    if (sbatch_text or wait_s) and not runs_job:
        raise click.UsageError("--sbatch and --wait go with --job.")
    if runs_job and scheduler == "flux":
        raise click.UsageError("--job is for Slurm.")
    try:
        trial = Trial(shlex.split(sbatch_text), wait_s or DEFAULT_WAIT_S) if runs_job else None
    except ValueError as error:
        raise click.UsageError(f"--sbatch: {error}.") from None
    use_installed_slurm()
    gpus, findings = Gpus(), []
    for finding in _findings(scheduler, gpus, is_node_check, hardware, trial):
        if is_node_check and finding.status == "fail" and finding.check not in _FAIL_A_NODE:
            finding = finding._replace(status="note")
        findings.append(finding)
        if form == "text":
            click.echo(printable(f"{finding.status:<5} {finding.check}: {finding.text}"))
            if finding.remedy:
                click.echo(printable(f"      {finding.remedy}"))
    is_well = all(finding.status != "fail" for finding in findings)
    if form == "json":
        listed = [finding._asdict() for finding in findings]
        document = {
            "schema": formats.DOCTOR_REPORT.version,
            "ok": is_well,
            "findings": listed,
            "hardware": gpus.surveyed,
        }
        click.echo(as_json(document), nl=False)
    sys.exit(not is_well)


def _findings(
    named: str | None, gpus: Gpus, is_node_check: bool, hardware: bool, trial: Trial | None
) -> Iterator[Finding]:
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
    has_slurm = named == "slurm" or bool(trial or (not named and shutil.which("scontrol")))
    if has_slurm and settings:
        yield from _slurm_findings(settings, bool(gpus.cards or gpus.amd_uuids), trial)
    if named == "flux":
        yield from check_flux()
    elif not named and shutil.which("flux"):
        # At a Slurm site it may be there for users' workflows, or be another program of that name.
        yield from check_flux_if_installed() if has_slurm else check_flux()


def _slurm_findings(settings: Settings, has_gpus: bool, trial: Trial | None) -> Iterator[Finding]:
    is_proved = False
    if trial:
        for finding in check_with_job(settings, *trial):
            is_proved = finding.status != "fail"
            yield finding
    for finding in check_slurm(settings, has_gpus=has_gpus):
        if is_proved and (finding.check, finding.status) == ("jobs", "fail"):
            finding = noted("jobs", finding.text, "Those came before the job that has just passed.")
        yield finding
