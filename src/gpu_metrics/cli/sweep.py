import shutil
import sys
from collections.abc import Iterable, Iterator

import click

from gpu_metrics.admin.install.slurm.site import local_cluster, use_installed_slurm
from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.units import count
from gpu_metrics.base.waiting import in_time
from gpu_metrics.cli.common import require_root, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.sweep import Attempt, apply_retention
from gpu_metrics.schedulers.flux import sweep as flux
from gpu_metrics.schedulers.slurm import sweep as slurm
from gpu_metrics.store.layout import STORE_TIMEOUT_S, clusters_in, is_flux_instance
from gpu_metrics.store.turns import is_due

# For --timer: how often one host, of all that run it, does each chore.
STORE_EVERY_S = 240
RETENTION_EVERY_S = 86400


@click.command()
@click.option(
    "--timer",
    "is_timer",
    is_flag=True,
    help="Leave the store alone if another host has just swept it, and apply retention once a day.",
)
def sweep(is_timer: bool) -> None:
    """Finish what a fault left queued, and apply the site's retention.

    That is this node's queue and any sampler whose job has gone, then the runs in the store whose
    first node died or whose parts came late. It also retries on_summary, and applies a change of
    `readers` to every user's folder. It exits 1 if work remains.
    """
    require_root("sweep")
    use_installed_slurm()
    settings = load_settings()
    has_slurm = bool(shutil.which("scontrol") or not shutil.which("flux"))
    failed: set[str] = set()

    def complain(line: str) -> None:
        tell(line)
        failed.add(line)

    def report(attempts: Iterable[Attempt]) -> None:
        with failure_told(complain):
            for job_id, problem in attempts:
                if problem:
                    tell(f"job {job_id} stays queued: {problem}")
                    failed.add(job_id)
                else:
                    click.echo(f"finished job {job_id}")

    if has_slurm:
        report(slurm.sweep_node(settings))
    store = settings.store_spec()
    stored = in_time(lambda: clusters_in(store), STORE_TIMEOUT_S, f"the store {settings.store}")
    own = [local_cluster()] if has_slurm else []
    for cluster in (*own, *filter(is_flux_instance, stored)):
        if not is_timer or is_due(store, cluster, "swept", STORE_EVERY_S):
            report(_sweep_store(settings, cluster, failed))
        is_wanted = not is_timer or is_due(store, cluster, "pruned", RETENTION_EVERY_S)
        if is_wanted and (removed := apply_retention(settings, cluster)):
            click.echo(f"removed {count(removed, 'run')} of {cluster}, past retention")
    sys.exit(int(bool(failed)))


def _sweep_store(settings: Settings, cluster: str, failed: set[str]) -> Iterator[Attempt]:
    if is_flux_instance(cluster):
        yield from flux.sweep_store(settings, cluster)
    else:
        yield from slurm.sweep_store(settings, cluster, failed)
