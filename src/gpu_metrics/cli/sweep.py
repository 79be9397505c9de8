import sys
from collections.abc import Callable, Iterable

import click

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.units import count
from gpu_metrics.base.waiting import in_time
from gpu_metrics.cli.common import require_root, tell
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.packing import pack_old_runs
from gpu_metrics.finish.queue import slot, sweep_node
from gpu_metrics.finish.site_store import SiteFinisher
from gpu_metrics.finish.sweep import Attempt, apply_retention, sweep_store
from gpu_metrics.policy.digest_history import DigestHistory
from gpu_metrics.query.index import engine
from gpu_metrics.query.indexing import update_index
from gpu_metrics.query.listing.cache import leave_entries
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.ending import ending_for
from gpu_metrics.store.layout import STORE_TIMEOUT_S, clusters_in
from gpu_metrics.store.mount import check_there
from gpu_metrics.store.turns import is_due

# For --timer: how often one host, of all that run it, does each chore.
STORE_EVERY_S = 240
LISTING_EVERY_S = 3600
RETENTION_EVERY_S = 86400


@click.command()
@click.option(
    "--timer",
    "is_timer",
    is_flag=True,
    help="Use this option for frequent runs on many hosts. It skips the store if another host "
    "has just swept it, and deletes or packs old reports only once a day.",
)
def sweep(is_timer: bool) -> None:
    """Complete delayed reports, and delete old ones.

    A crash or an outage can leave an ended job without its report. The command makes and delivers
    the reports that wait on this node or in the store, which is the shared folder of all jobs'
    figures. It also stops measuring jobs that no longer exist. It never touches a job itself.

    It prints "finished job ID" for each job whose report is now complete. It prints "job ID stays
    queued", with the reason, for each job that the next sweep will try again. It exits with 1 if
    any work remains.

    Last, it applies three settings of config.yaml to the store: `retention`, the age at which a
    job's figures are deleted; `pack_after`, the age at which they are packed into fewer files; and
    `readers`, who may read them. If DuckDB is installed, it also updates the index, which makes
    `jobs`, `nodes` and `fleet` fast.
    """
    require_root("sweep")
    registry.use_installed()
    with slot() as is_held:
        # The finishers are busy, as in an outage, and the timer must not add one more that waits.
        if is_timer and not is_held:
            return
        settings = load_settings()
        is_all_done, own_clusters = sweep_all(settings, is_timer)
    # Outside the slot, which the node's finishers need: a first indexing can take an hour.
    is_all_done &= _pack_and_index(settings, own_clusters, is_timer)
    sys.exit(0 if is_all_done else 1)


def sweep_all(settings: Settings, is_timer: bool) -> tuple[bool, list[str]]:
    """Whether all is done, and the clusters that are this host's to sweep."""
    failed, own_clusters = _reported(sweep_node(), str), []
    store = settings.store_spec()
    in_time(lambda: check_there(store), STORE_TIMEOUT_S, f"the store {settings.store}")
    for scheduler in reversed(registry.every()):
        try:
            clusters = scheduler.swept_clusters(store)
        except Failure as failure:
            # A host with no scheduler may be there only to keep the index.
            if scheduler.is_present() or not engine.is_installed():
                failed |= _reported([Attempt(None, str(failure))], str)
            continue
        for cluster in clusters:
            if not is_timer or is_due(store, cluster, _sweeping_chore(settings), STORE_EVERY_S):
                finisher = SiteFinisher(settings, ending_for(scheduler.name, store, cluster))
                failed |= _reported(sweep_store(finisher, cluster, failed), scheduler.display_id)
            is_wanted = not is_timer or is_due(store, cluster, "pruned", RETENTION_EVERY_S)
            if is_wanted and (removed := apply_retention(settings, cluster)):
                runs = f"{count(removed, 'run')} of {cluster}"
                click.echo(f"removed {runs} from the store, for being older than `retention`")
        own_clusters += clusters
    return not failed, own_clusters


def _pack_and_index(settings: Settings, own_clusters: list[str], is_timer: bool) -> bool:
    store, problems = settings.store_spec(), list[str]()
    # Another cluster's own hosts have its settings, and can ask its accounting.
    with_owners = {registry.owner_of(cluster) for cluster in own_clusters}
    clusters = [
        cluster
        for cluster in clusters_in(store)
        if cluster in own_clusters or registry.owner_of(cluster) not in with_owners
    ]
    # A cluster that shares the store may run a release that cannot read packs.
    to_pack = own_clusters if registry.present() else clusters
    for cluster in to_pack if settings.pack_after_s else ():
        with failure_told(problems.append):
            is_wanted = not is_timer or is_due(store, cluster, "packed", RETENTION_EVERY_S)
            if is_wanted and (
                packed := pack_old_runs(settings, cluster, log.warn if is_timer else tell)
            ):
                click.echo(f"packed {count(packed, 'run')} of {cluster}")
    with failure_told(problems.append):
        DigestHistory(store).renew_access()
    # A host without the extra must not take the turn of one that has it.
    chore = "indexed" if engine.is_installed() else "index-opened"
    for cluster in clusters:
        with failure_told(problems.append):
            if not is_timer or is_due(store, cluster, chore, STORE_EVERY_S):
                update_index(settings, cluster)
            # It lists every user's folder, which a sweep by hand should not wait for.
            if is_timer and is_due(store, cluster, "listed", LISTING_EVERY_S):
                leave_entries(store, cluster)
    for problem in problems:
        tell(problem)
    return not problems


def _sweeping_chore(settings: Settings) -> str:
    """Nodes may have no route to accounting, so they must not take the turn of a host that has."""
    has_run_jobs = (settings.state_dir / "runs").is_dir()
    return "swept" if has_run_jobs else "swept-off-node"


def _reported(attempts: Iterable[Attempt], display_id: Callable[[str], str]) -> set[str | None]:
    """Returns the ids of those that failed."""
    failed = set()
    for job_id, problem in attempts:
        if problem is None:
            click.echo(f"finished job {display_id(job_id or '')}")
            continue
        tell(f"job {display_id(job_id)} stays queued: {problem}" if job_id else problem)
        failed.add(job_id)
    return failed
