from pathlib import Path

import click

from gpu_metrics.cli.common import require_root, site_options
from gpu_metrics.schedulers.slurm.setup import uninstall as slurm_setup
from gpu_metrics.schedulers.slurm.setup.site import find_site
from gpu_metrics.text import printable


@click.command()
@click.argument("scheduler", required=False, type=click.Choice(["slurm"]), expose_value=False)
@site_options
def uninstall(root: Path, slurm_prefix: Path | None, slurm_conf: Path | None) -> None:
    """Remove the hooks and the plugin. The store and config.yaml stay.

    It refuses while Slurm still names the hooks, because a missing hook drains the node.
    """
    if root == Path("/"):
        require_root("uninstall")
    for line in slurm_setup.uninstall(find_site(root, slurm_prefix, slurm_conf), root):
        click.echo(printable(line))
