import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from gpu_metrics.admin.install import ondemand
from gpu_metrics.admin.install.files import staged
from gpu_metrics.admin.install.flux import site as flux_site
from gpu_metrics.admin.install.flux import uninstall as flux_setup
from gpu_metrics.admin.install.policy import uninstall_policy
from gpu_metrics.admin.install.slurm import uninstall as slurm_setup
from gpu_metrics.admin.install.slurm.site import find_site
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.text import printable
from gpu_metrics.cli.common import require_root, site_options
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.slurm.paths import PROLOG


@click.command()
@click.argument(
    "scheduler", required=False, type=click.Choice(["slurm", "flux", "policy", "ondemand"])
)
@site_options
def uninstall(
    scheduler: str | None, root: Path, slurm_prefix: Path | None, slurm_conf: Path | None
) -> None:
    """Remove what `gpu-metrics install` wrote on this host.

    Name slurm or flux to remove that scheduler's hooks and plugins, policy to remove the policy's
    timer, or ondemand to remove the app and the widget in Open OnDemand. With no name, all of them
    are removed. Jobs' stored figures and config.yaml always stay.

    The command refuses while the scheduler's configuration still names a file that would go,
    because nodes would then drain, or Slurm's mail would be lost.
    """
    if scheduler in ("policy", "ondemand") and root == Path("/"):
        require_root("uninstall")
    may_write = os.geteuid() == 0 or root != Path("/")
    if scheduler in (None, "policy") and may_write:
        for line in uninstall_policy(root):
            click.echo(printable(line))
    has_portal = False
    if scheduler in (None, "ondemand") and may_write:
        for line in ondemand.uninstall(root):
            click.echo(printable(line))
            has_portal = True
    if scheduler == "ondemand" and not has_portal:
        click.echo("found no app for Open OnDemand to remove")
    if scheduler in ("policy", "ondemand"):
        return
    has_flux = False
    if scheduler != "slurm":
        for line in _uninstall_flux(root):
            click.echo(printable(line))
            has_flux = True
    if scheduler == "flux" and not has_flux:
        click.echo("found no plugins for Flux that you can remove")
    has_slurm = staged(root, PROLOG).exists() and may_write
    if scheduler == "slurm" or (scheduler is None and (has_slurm or not (has_flux or has_portal))):
        if root == Path("/"):
            require_root("uninstall")
            registry.use_installed()
        for line in slurm_setup.uninstall(find_site(root, slurm_prefix, slurm_conf), root):
            click.echo(printable(line))


def _uninstall_flux(root: Path) -> Iterator[str]:
    if root == Path("/") and flux_site.own_places().installed():
        yield from flux_setup.uninstall_own()
    site = None
    with suppress(Failure):
        site = flux_site.find_site()
    installed = site.places.installed(root) if site else []
    if site and any(os.access(staged(root, path).parent, os.W_OK) for path in installed):
        yield from flux_setup.uninstall_site(site, root)
