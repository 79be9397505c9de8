"""Finds a Flux job for `show`: in the stores, or else in the KVS of the instance within reach."""

import os
from contextlib import suppress

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, personal_store, user_name
from gpu_metrics.finish.outcome import Outcome, summarize
from gpu_metrics.model.summary import JobFacts, from_rfc3339
from gpu_metrics.query.stored import FoundRun, find_run, outcome_of
from gpu_metrics.report.footprint import footprint_of
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.flux.instance import Instance, if_reachable
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.option import spec_of
from gpu_metrics.schedulers.flux.record import facts_at_end, read_entries, summary_in_memo
from gpu_metrics.store.archive import ArchivedRun
from gpu_metrics.store.layout import UserFolder, clusters_in, is_flux_instance, user_folders


def parse_name(name: str) -> tuple[str | None, int] | None:
    """An id, or INSTANCE/ID."""
    cluster, _, id_text = name.rpartition("/")
    job_id = ids.decode(id_text) if not cluster or is_flux_instance(cluster) else None
    return None if job_id is None else (cluster or None, job_id)


def own_folders() -> list[UserFolder]:
    store = personal_store()
    clusters = filter(is_flux_instance, clusters_in(store))
    return [UserFolder(store, cluster, os.getuid()) for cluster in clusters]


def site_folders(settings: Settings) -> list[UserFolder]:
    store = settings.store_for_reading()
    clusters = list(filter(is_flux_instance, clusters_in(store)))
    if settings.caller_reads_all_jobs():
        return [user for cluster in clusters for user in user_folders(store, cluster)]
    own = [UserFolder(store, cluster, os.getuid()) for cluster in clusters]
    return [user for user in own if not user.is_closed()]


def find_job(settings: Settings, cluster: str | None, job_id: int) -> Outcome:
    with if_reachable() as reached:
        instance = reached if reached and cluster in (None, reached.name) else None
        owner_uid = instance.call("owner", job_id) if instance else None
        job = None
        if instance and owner_uid is not None:
            cluster = instance.name
            if owner_uid == os.getuid() or settings.caller_reads_all_jobs():
                job = next(iter(instance.jobs([job_id])), None)
        run = _stored_run(settings, cluster, job_id, job)
        if instance and job and (outcome := _with_flux(instance, job, run, settings)):
            return outcome
    if run:
        facts = JobFacts(display_id=ids.as_f58(job_id), user_supplied=True)
        return outcome_of(run, lambda _: facts, settings)
    if job:
        reason = _why_not(job, settings)
    elif owner_uid is not None and settings.caller_reads_all_jobs():
        reason = f"it is {user_name(owner_uid)}'s, and only housekeeping copies it, at its end"
    elif owner_uid is not None:
        reason = f"it is {user_name(owner_uid)}'s, and you may read only your own"
    else:
        reason = "this Flux instance has no such job" if instance else "its Flux is out of reach"
    places = f"{personal_store()['root']}, {settings.store} or Flux"
    raise Failure(f"no report for job {ids.as_f58(job_id)} in {places}: {reason}")


def _stored_run(
    settings: Settings, cluster: str | None, job_id: int, job: FluxJob | None
) -> FoundRun | None:
    by_cluster: dict[str, FoundRun] = {}
    for user in (*own_folders(), *site_folders(settings)):
        run = find_run([user], str(job_id)) if cluster in (None, user.cluster) else None
        is_better = not isinstance(by_cluster.get(user.cluster), ArchivedRun)
        if run and is_better and not (job and _is_older_than(run, job)):
            by_cluster[user.cluster] = run
    if len(by_cluster) > 1:
        names = " or ".join(f"{name}/{ids.as_f58(job_id)}" for name in sorted(by_cluster))
        raise Failure(f"several Flux instances had a job {ids.as_f58(job_id)}: give {names}")
    return next(iter(by_cluster.values()), None)


def _is_older_than(run: FoundRun, job: FluxJob) -> bool:
    """An instance whose state was wiped gives out its ids again."""
    submit = run.summary["job"]["submit"] if isinstance(run, ArchivedRun) else None
    return bool(submit and from_rfc3339(submit) < (job.facts.submit or 0) - 1)


def _with_flux(
    instance: Instance, job: FluxJob, run: FoundRun | None, settings: Settings
) -> Outcome | None:
    if isinstance(run, ArchivedRun):
        outcome = outcome_of(run, lambda _: job.facts, settings)
        # The shells could not always tell how it ended.
        stored = outcome.summary["job"]
        stored["state"] = stored["state"] or job.facts.state
        stored["exit_code"] = stored["exit_code"] or job.facts.exit_code
        return outcome
    entries = read_entries(instance, job, log.warn)
    parts = [*(run or ()), *(entry["part"] for entry in entries.values())]
    if parts:
        has_ended = job.facts.end is not None
        facts = facts_at_end(job, entries) if has_ended else job.facts
        return summarize(parts, facts, settings, final=has_ended)
    if summary := summary_in_memo(job):
        summary["footprint"] = footprint_of(summary["totals"], settings)
        return Outcome(summary, [])
    return None


def _why_not(job: FluxJob, settings: Settings) -> str:
    if not job.nodes:
        return "it is still pending" if job.facts.state == "PENDING" else "it never started"
    if not job.gpu_nodes:
        return "it had no GPUs"
    if job.memo.get("status") == "measuring" and job.facts.end is None:
        return "its figures so far are in its owner's store on its nodes, and not here yet"
    if job.memo.get("status") in ("measuring", "incomplete"):
        return "it ended before any node had handed in its figures"
    spec = None
    with suppress(Failure):
        spec = spec_of(job.option)
    if reason := settings.why_unmeasured(spec, job.queue):
        return reason
    return "it ran without gpu-metrics' shell plugin, or has only just started"
