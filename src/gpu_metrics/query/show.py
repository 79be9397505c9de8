"""Finds what a user names: a Slurm job or array, a Flux job, or one of their own runs."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.finish.outcome import ArrayOutcome, Outcome
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.query.flux import search as flux_search
from gpu_metrics.query.slurm.ledger import find_array
from gpu_metrics.query.slurm.search import NoReport, find_job, folders_to_search
from gpu_metrics.query.stored import find_run, outcome_of
from gpu_metrics.schedulers.slurm.client.job_rows import JOB_ID
from gpu_metrics.schedulers.standalone import JOB_ID_VARIABLE
from gpu_metrics.store.layout import UserFolder, clusters_in, is_flux_instance

# A step, such as 1838.batch, stands for its job.
_SLURM_NAME = re.compile(rf"({JOB_ID.pattern})(\.\w+)?")
# Slurm's ids have 32 bits. Flux's pass that in an instance's first quarter of a second.
_LEAST_FLUX_ID = 1 << 32


class Found(NamedTuple):
    """An array's id is also the raw id of its last task, so there may be both."""

    job: Outcome | None
    array: ArrayOutcome | None


def personal_folders() -> list[UserFolder]:
    store = personal_store()
    hosts = [cluster for cluster in clusters_in(store) if not is_flux_instance(cluster)]
    return [UserFolder(store, host, os.getuid()) for host in hosts]


def current_job(environ: Mapping[str, str]) -> str | None:
    """The innermost job that the caller is in. A Flux batch script has only the enclosing id."""
    variables = (JOB_ID_VARIABLE, "FLUX_JOB_ID", "FLUX_ENCLOSING_ID", "SLURM_JOB_ID")
    return next(filter(None, map(environ.get, variables)), None)


def find_one(settings: Settings, name: str, restart: int | None = None) -> Outcome:
    slurm_id = _SLURM_NAME.fullmatch(name)
    if slurm_id and not (name.isdecimal() and int(name) >= _LEAST_FLUX_ID):
        return find_job(settings, slurm_id[1], restart)
    if flux_name := flux_search.parse_name(name):
        if restart:
            raise Failure(f"job {name} has no restart {restart}: Flux does not restart jobs")
        return flux_search.find_job(settings, *flux_name)
    run = find_run(personal_folders(), name[:200], restart)
    if run is None:
        raise Failure(f"'{name}' is neither a job id nor a run in {personal_store()['root']}")
    return outcome_of(run, lambda _: JobFacts(), settings)


def find_job_or_array(settings: Settings, name: str) -> Found:
    try:
        job = find_one(settings, name)
    except Failure as failure:
        if re.fullmatch(r"[0-9]{1,10}", name) and (array := whole_array(settings, name)):
            if not isinstance(failure, NoReport):
                log.warn(str(failure))
            return Found(None, array)
        raise
    is_array_id = job.summary["job"]["array_id"] == name
    return Found(job, whole_array(settings, name) if is_array_id else None)


def whole_array(settings: Settings, array_id: str) -> ArrayOutcome | None:
    folders = [user for user in folders_to_search(settings) if not user.is_closed()]
    return find_array(settings, folders, array_id)
