"""Finds a Slurm job for `show`: in the site's store, or else on the job's record."""

import os
from contextlib import suppress
from functools import cache

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import Job, JobFacts, from_rfc3339
from gpu_metrics.query.stored import find_run, outcome_of
from gpu_metrics.report.footprint import footprint_of
from gpu_metrics.schedulers.slurm.absence import why_no_figures
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import (
    JobRow,
    accounting_rows,
    ask_accounting,
    controller_rows,
    is_federated,
)
from gpu_metrics.schedulers.slurm.client.record import summary_on_record
from gpu_metrics.schedulers.slurm.lookup import facts_so_far
from gpu_metrics.store.layout import UserFolder, clusters_in, is_flux_instance, user_folders


class NoReport(Failure):
    pass


def folders_to_search(
    settings: Settings, *, own_only: bool = False, any_cluster: bool = False
) -> list[UserFolder]:
    store = settings.store_for_reading()
    clusters = [cluster for cluster in clusters_in(store) if not is_flux_instance(cluster)]
    if not any_cluster and (chosen := commands.chosen_cluster()):
        clusters = [chosen]
    elif not any_cluster and len(clusters) > 1 and (local := _local_cluster()):
        clusters = [local]
    if own_only or not settings.caller_reads_all_jobs():
        return [UserFolder(store, cluster, os.getuid()) for cluster in clusters]
    return [user for cluster in clusters for user in user_folders(store, cluster)]


def find_job(settings: Settings, job_id: str, restart: int | None) -> Outcome:
    wanted = folders_to_search(settings, any_cluster=is_federated(job_id))
    folders = [user for user in wanted if not user.is_closed()]
    run = find_run(folders, job_id, restart)
    if run:
        outcome = outcome_of(run, _facts_from_its_cluster, settings)
        job = outcome.summary["job"]
        if restart is None and job["state"] == "REQUEUED":
            note = _why_last_run_is_missing(job_id, job, settings)
            outcome.summary["notes"] += [note] if note else []
        return outcome
    row, slurm_problem = _newest_row(job_id)
    # Until its first run is merged, an array task is filed under its raw id alone.
    if row and row.raw_id != job_id and row.facts.start:
        run = find_run([user for user in folders if user.uid == row.uid], row.raw_id, restart)
        if run:
            return outcome_of(run, _facts_from_its_cluster, settings)

    if row and row.uid != os.getuid() and not settings.caller_reads_all_jobs():
        reason = f"it is {user_name(row.uid)}'s, and you may read only your own"
    elif restart is not None:
        raise Failure(f"job {job_id} has no restart {restart} in {settings.store}")
    elif row and (summary := summary_on_record(row)):
        summary["footprint"] = footprint_of(summary["totals"], settings)
        return Outcome(summary, [])
    elif len(folders) < len(wanted):
        reason = "the store is closed to you"
    elif row:
        reason = why_no_figures(row, settings)
    else:
        reason = slurm_problem or "Slurm knows no such job, or does not let you see it"
    raise NoReport(f"no report for job {job_id} in {settings.store} or in sacct: {reason}")


def _facts_from_its_cluster(part: NodePart) -> JobFacts:
    if is_federated(part["job"]["id"]):
        commands.use_cluster(part["job"]["cluster"])
    return facts_so_far(part)


@cache
def _local_cluster() -> str | None:
    """Clusters that share a store have the same job ids."""
    with suppress(SlurmError):
        return os.environ.get("SLURM_CLUSTER_NAME") or commands.cluster_name()
    return None


def _federation_rows(job_id: str) -> list[JobRow]:
    return ask_accounting("--federation", f"--jobs={job_id}")


def _newest_row(job_id: str) -> tuple[JobRow | None, str | None]:
    """With the problem, if Slurm could not be asked."""
    problem = None
    for ask in (_federation_rows if is_federated(job_id) else accounting_rows, controller_rows):
        try:
            rows = [row for row in ask(job_id) if job_id in (row.raw_id, row.facts.display_id)]
        except SlurmError as error:
            problem = problem or str(error)
        else:
            # For some seconds, accounting may know of a job only by its steps, and as root's.
            if rows and (rows[-1].uid or rows[-1].partition):
                return rows[-1], None
    return None, problem


def _why_last_run_is_missing(job_id: str, requeued: Job, settings: Settings) -> str | None:
    row, _ = _newest_row(job_id)
    is_later = row and (row.facts.start or 0) > from_rfc3339(requeued["start"])
    if not (row and is_later and row.uid == requeued["uid"]):
        return None
    reason = why_no_figures(row, settings)
    return f"This run was requeued. The job's last run has no figures: {reason}."
