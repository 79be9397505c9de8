import shutil
import sys
from collections.abc import Iterator

import click

from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.errors import Failure, describe
from gpu_metrics.files import SCHEMA
from gpu_metrics.report.render import as_json
from gpu_metrics.schedulers.flux.setup.doctor import check_flux
from gpu_metrics.schedulers.setup.doctor import check_config
from gpu_metrics.schedulers.setup.finding import Finding, failed
from gpu_metrics.schedulers.setup.gpu_checks import Gpus
from gpu_metrics.schedulers.slurm.setup.doctor import check_slurm
from gpu_metrics.schedulers.slurm.setup.node_checks import check_node
from gpu_metrics.text import printable

_PROGRAMS = {"slurm": "scontrol", "flux": "flux"}
# Any other fault may be on every node at once, and harms no job.
_FAIL_A_NODE = ("driver", "gpu")


@click.command()
@click.argument("scheduler", required=False, type=click.Choice(list(_PROGRAMS)))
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
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True
)
def doctor(scheduler: str | None, is_node_check: bool, hardware: bool, form: str) -> None:
    """Check this host's set-up, and say how to mend each fault.

    It checks each scheduler on PATH, or only the one named. It changes no setting, and exits 1 if
    a check fails.
    """
    if is_node_check and hardware:
        raise click.UsageError("--node is kept short: leave out --hardware.")
    on_path = [name for name, program in _PROGRAMS.items() if shutil.which(program)]
    gpus, findings = Gpus(), []
    for finding in _findings([scheduler] if scheduler else on_path, gpus, is_node_check, hardware):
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
        document = {"schema": SCHEMA, "ok": is_well, "findings": listed, "hardware": gpus.surveyed}
        click.echo(as_json(document), nl=False)
    sys.exit(not is_well)


def _findings(
    schedulers: list[str], gpus: Gpus, is_node_check: bool, hardware: bool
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
    if "slurm" in schedulers and settings:
        yield from check_slurm(settings, has_gpus=bool(gpus.cards or gpus.amd_uuids))
    if "flux" in schedulers:
        yield from check_flux()
