"""The rows of `gpu-metrics jobs`: from the schedulers, the site's store and the caller's own."""

import os
import shutil
from collections.abc import Callable
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.model.checkpoint_rate import period_s
from gpu_metrics.model.row import Row, Run, row_of
from gpu_metrics.model.summary import JobSummary, from_rfc3339
from gpu_metrics.query.flux import ledger as flux_ledger
from gpu_metrics.query.show import personal_folders
from gpu_metrics.query.slurm import ledger
from gpu_metrics.query.slurm.search import folders_to_search
from gpu_metrics.schedulers.slurm.client.commands import chosen_cluster
from gpu_metrics.store.archive import summaries_stored_since
from gpu_metrics.store.layout import clusters_in

# On top of a node's period: file systems cache what they know of a file for up to a minute.
_FRESH_MARGIN_S = 90


class Listing(NamedTuple):
    rows: list[Row]
    gaps: list[str]  # why some jobs may be missing


def list_runs(
    settings: Settings, uids: list[int] | None, since: float, until: float, *, running: bool
) -> Listing:
    """A run belongs to the period that it ended in, so periods that join add up."""
    gaps: list[str] = []
    own = [os.getuid()]
    if uids != own and not settings.caller_reads_all_jobs():
        if uids is not None and own[0] not in uids:
            raise Failure(f"you may read only your own jobs, not {user_name(uids[0])}'s")
        gaps.append("you may read only your own jobs; the site's `readers` may read all")
        uids = own
    if (cluster := chosen_cluster()) and cluster not in clusters_in(settings.store_for_reading()):
        gaps.append(f"the store {settings.store} has no cluster named {cluster}")
    users = folders_to_search(settings, own_only=uids == own)
    users = [user for user in users if uids is None or user.uid in uids]
    runs, here = flux_ledger.runs_of(settings, uids, None if running else since, gaps.append)
    if running:
        if not here:
            runs += ledger.running_now(settings, users, uids, gaps.append)
        elif shutil.which("squeue"):
            with failure_told(gaps.append):
                runs += ledger.running_now(settings, users, uids, gaps.append)
        runs = _each_gpu_once(runs, here)
    else:
        if users or shutil.which("sacct"):
            runs += ledger.runs_around(settings, users, uids, since, until, gaps.append)
        if uids == own:
            runs += _own_runs(since, gaps.append)
        runs = [run for run in _each_gpu_once(runs, here) if since <= _counted_at(run) < until]
    return Listing([row_of(run, _idle_now_s(run)) for run in runs], list(dict.fromkeys(gaps)))


def _own_runs(since: float, on_gap: Callable[[str], None]) -> list[Run]:
    """Those of `gpu-metrics run`."""
    summaries = summaries_stored_since(personal_folders(), since - 60, on_gap)
    return [Run(None, summary) for summary in summaries]


def _each_gpu_once(runs: list[Run], here: str | None) -> list[Run]:
    """A job stands for what ran inside it, unless the caller is in that job's Flux instance."""
    around_caller = {run.job["parent_id"] for run in runs if run.job["cluster"] == here}
    runs = [run for run in runs if run.job["id"] not in around_caller]
    listed = {run.job["id"] for run in runs}
    return [run for run in runs if run.job["parent_id"] not in listed]


def _counted_at(run: Run) -> float:
    if end := run.job["end"]:
        return from_rfc3339(end)
    return (
        from_rfc3339(run.summary["updated_at"])
        if run.summary and not run.booking
        else clock.epoch_s()
    )


def _idle_now_s(run: Run) -> float | None:
    """None unless there is fresh word of every GPU: somebody may cancel the job over this."""
    booking, summary = run
    if not (booking and summary and booking.job["state"] == "RUNNING" and _is_fresh(summary)):
        return None
    tails_s = [gpu["idle_tail_s"] for gpu in summary["gpus"] if gpu["idle_tail_s"] is not None]
    if len(tails_s) < max(len(summary["gpus"]), booking.gpus or 1):
        return None
    if summary["nodes"]["missing"] and not booking.gpus:
        return None
    return max(min(tails_s) - (booking.job["suspended_s"] or 0), 0)


def _is_fresh(summary: JobSummary) -> bool:
    not_before = clock.epoch_s() - period_s(summary["nodes"]["expected"]) - _FRESH_MARGIN_S
    return all(from_rfc3339(gpu["measured_to"]) >= not_before for gpu in summary["gpus"])
