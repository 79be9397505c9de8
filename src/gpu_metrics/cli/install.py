import sys
import textwrap
from pathlib import Path

import click

from gpu_metrics.cli.common import absolute_path, require_root, site_options
from gpu_metrics.config.settings import CONFIG_DIR
from gpu_metrics.schedulers.slurm.setup import install as slurm_setup
from gpu_metrics.schedulers.slurm.setup.edits import Edit
from gpu_metrics.schedulers.slurm.setup.paths import PLUGIN
from gpu_metrics.schedulers.slurm.setup.plan import Plan, make_plan
from gpu_metrics.schedulers.slurm.setup.site import find_site
from gpu_metrics.text import printable

WIDTH = 80


@click.group()
def install() -> None:
    """Set gpu-metrics up for a scheduler."""


@install.command()
@click.option(
    "--store",
    metavar="DIR",
    callback=absolute_path,
    help="Where summaries are kept: a folder that GPU nodes and login nodes share.",
)
@click.option("--store-user", metavar="USER", help="Who writes the store, where root is squashed.")
@click.option("--readers", metavar="GROUP", help="A group that may read every job, or 'everyone'.")
@site_options
@click.option("--dry-run", is_flag=True, help="Print what would be written, and write nothing.")
def slurm(
    root: Path,
    slurm_prefix: Path | None,
    slurm_conf: Path | None,
    dry_run: bool,
    **config_keys: Path | str | None,
) -> None:
    """Write the hooks, build the SPANK plugin and create the store.

    It edits none of Slurm's files, but prints the edits that this site needs. Running it again
    changes nothing, and keeps config.yaml.
    """
    if root == Path("/") and not dry_run:
        require_root("install here; others can use --dry-run or --root DIR")
    chosen = {key: str(value) for key, value in config_keys.items() if value is not None}
    plan = make_plan(find_site(root, slurm_prefix, slurm_conf), root, chosen)
    for line in slurm_setup.install(plan, root, dry_run=dry_run):
        click.echo(printable(line))
    for warning in plan.warnings:
        click.echo("\n" + _wrapped(f"Warning: {warning}", ""))
    if not plan.edits:
        click.echo("\nSlurm's files need no edits.")
        return
    click.echo("\nNow, in this order:")
    for number, step in enumerate(_steps(plan), 1):
        click.echo("\n" + _wrapped(f"{number}. {step.instruction}" + ":" * bool(step.line), "   "))
        if step.line:
            click.echo(f"       {printable(step.line)}")


def _steps(plan: Plan) -> list[Edit]:
    plugin = f", {PLUGIN.parent}" if any(file.path == PLUGIN for file in plan.files) else ""
    spread = (
        f"Put {CONFIG_DIR}{plugin} and this package ({sys.prefix}) on every compute node and "
        "login node. A node that lacks the hooks will drain, even one without GPUs."
    )
    reload = "Copy the edited files to all hosts, unless Slurm is configless, and run"
    return [Edit(spread, ""), *plan.edits, Edit(reload, "scontrol reconfigure")]


def _wrapped(text: str, indent: str) -> str:
    return textwrap.fill(
        printable(text),
        WIDTH,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
