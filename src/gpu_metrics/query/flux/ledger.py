"""Flux's runs for `jobs`: those in the stores, and what the instance within reach adds."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import JobFacts, JobSummary
from gpu_metrics.query.flux.search import own_folders, site_folders
from gpu_metrics.query.stored import unmerged_runs
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.instance import Instance, if_reachable
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.record import summary_in_memo
from gpu_metrics.store.archive import summaries_stored_since

Tell = Callable[[str], None]
Key = tuple[str, str]  # the instance and the raw id

_MARGIN_S = 300
_INACTIVE = 64


class Ledger(NamedTuple):
    runs: list[Run]
    here: str | None  # the instance within reach


def runs_of(
    settings: Settings, uids: list[int] | None, since: float | None, on_gap: Tell
) -> Ledger:
    """The runs of now, and with `since` those that ended after it. No `uids` is every user."""
    of_site = site_folders(settings)
    since = None if since is None else max(since, 1)
    archived: dict[tuple[Key, str | None], JobSummary] = {}
    unmerged: dict[Key, list[NodePart]] = {}
    # The site's copy comes last and wins: its times are Flux's own.
    users = [user for user in (*own_folders(), *of_site) if uids is None or user.uid in uids]
    for user in users:
        with failure_told(on_gap):
            for parts in unmerged_runs(user, on_gap):
                unmerged[user.cluster, parts[0]["job"]["id"]] = parts
    for stored in summaries_stored_since(users, since - _MARGIN_S, on_gap) if since else ():
        job = stored["job"]
        archived[(job["cluster"], job["id"]), job["submit"]] = stored
    merged = {key for key, _ in archived}
    runs = [Run(None, summary) for summary in archived.values()]

    with if_reachable() as instance, failure_told(on_gap):
        if instance and uids != [os.getuid()] and instance.name not in (u.cluster for u in of_site):
            on_gap("others' Flux jobs reach the site's store only by `install flux --housekeeping`")
        for flux_job in _live_jobs(instance, uids, since, merged, on_gap) if instance else ():
            known = unmerged.pop((flux_job.cluster, str(flux_job.id)), None)
            summary = summary_in_memo(flux_job)
            if known and not summary:
                summary = summarize(known, flux_job.facts, settings, final=False).summary
            runs.append(Run(flux_job.booking(), summary))
    for key, parts in unmerged.items() if since else ():
        if key not in merged:
            facts = JobFacts(display_id=ids.as_f58(int(key[1])), user_supplied=True)
            runs.append(Run(None, summarize(parts, facts, settings, final=False).summary))
    return Ledger(runs, instance.name if instance else None)


def _live_jobs(
    instance: Instance, uids: list[int] | None, since: float | None, merged: set[Key], on_gap: Tell
) -> list[FluxJob]:
    """Its GPU jobs that no store has. Only R tells of GPUs, and it is read job by job."""

    def is_worth_reading(entry: dict[str, Any]) -> bool:
        has_memo = "gpu_metrics" in entry.get("annotations", {}).get("user", {})
        is_stored = (instance.name, str(entry["id"])) in merged
        return not is_stored and (entry["state"] != _INACTIVE or has_memo)

    job_ids = [
        entry["id"] for entry in instance.call("listed", uids, since) if is_worth_reading(entry)
    ]
    jobs = instance.jobs(job_ids)
    if len(jobs) < len(job_ids):
        on_gap("Flux shows others' running jobs only to its owner, so those are missing")
    return [job for job in jobs if job.gpu_nodes and (since or job.facts.end is None)]
