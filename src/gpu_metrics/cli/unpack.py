import sys

import click

from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.units import count
from gpu_metrics.base.waiting import in_time
from gpu_metrics.cli.common import require_root, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.finish.packing import unpack_all_runs
from gpu_metrics.store.layout import STORE_TIMEOUT_S, clusters_in
from gpu_metrics.store.mount import check_there
from gpu_metrics.store.pack_hold import hold_file


@click.command()
def unpack() -> None:
    """Unpack the store's old jobs, for an older release to read.

    If config.yaml sets `pack_after`, `gpu-metrics sweep` moves the figures of old jobs into ZIP
    files, called packs, which older releases cannot read. This command turns the packs back into
    folders, so that you can return to such a release. Each job then takes 5 inodes again.

    The command leaves a file in the store that stops every host's `sweep` from packing, and prints
    that file's name. It is safe to interrupt and to repeat. It exits with 1 if a pack could not be
    unpacked.
    """
    require_root("unpack")
    settings, problems = load_settings(), list[str]()
    store = settings.store_spec()
    in_time(lambda: check_there(store), STORE_TIMEOUT_S, f"the store {settings.store}")

    def on_problem(line: str) -> None:
        problems.append(line)
        tell(line)

    clusters = clusters_in(store)
    for cluster in clusters:
        with failure_told(on_problem):
            restored = unpack_all_runs(settings, cluster, on_problem)
            click.echo(f"unpacked {count(restored, 'run')} of {cluster}")
            click.echo(f"`sweep` packs none of them until you delete {hold_file(store, cluster)}")
    if not clusters:
        click.echo(f"the store {settings.store} holds no runs")
    if settings.pack_after_s is not None:
        click.echo(f"older releases do not know `pack_after`: take it out of {settings.file}")
    sys.exit(1 if problems else 0)
