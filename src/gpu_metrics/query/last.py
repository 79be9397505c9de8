"""The caller's newest GPU job, of any scheduler."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import names_in
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.folders import folders_of, personal_folders_of
from gpu_metrics.query.stored import unfinished_runs
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobName, OwnJob, Scheduler
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.archive import start_of
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import open_runs_in
from gpu_metrics.store.pack_file import Pack, month_of
from gpu_metrics.store.packs import measured_runs_in, packs_of, unless_gone

# Its restart count and its start.
_RUN_FOLDER = re.compile(r"[0-9]{1,10}-([0-9]{1,12})")


class Candidate(NamedTuple):
    at: float  # when it started, or was submitted if it still waits
    scheduler: Scheduler
    name: JobName
    is_pending: bool = False
    stored_at: float = 0

    def rank(self) -> tuple[int, int, float, str]:
        """Starts are known to the second. Within one, ids rise, and are stored in turn."""
        return round(self.at), len(self.name.id), self.stored_at, self.name.id


def last_job(settings: Settings, *, or_pending: bool) -> tuple[Scheduler, JobName]:
    """The one that started last, or with `or_pending` one that has been submitted since."""
    cluster = registry.chosen_cluster()
    schedulers = [registry.owner_of(cluster)] if cluster else registry.every()
    found = [each for scheduler in schedulers for each in _candidates(scheduler, settings)]
    newest = max(found, key=Candidate.rank, default=None)
    if newest is None:
        raise Failure("you have no GPU job yet, in the queue or in the stores")
    started = max((each for each in found if not each.is_pending), key=Candidate.rank, default=None)
    if newest.is_pending and started and not or_pending:
        waiting = newest.scheduler.display_id(newest.name.id)
        log.warn(f"job {waiting} is still pending, so this is the last run that has started")
        newest = started
    return newest.scheduler, newest.name


def run_folders(job_folder: Path) -> list[tuple[int, Path]]:
    """Those in a store's folder of one job, each with its start."""
    found = filter(None, map(_RUN_FOLDER.fullmatch, names_in(job_folder)))
    return [(int(name[1]), job_folder / name[0]) for name in found]


def _candidates(scheduler: Scheduler, settings: Settings) -> list[Candidate]:
    queued: list[OwnJob] = []
    if scheduler.is_present():
        with failure_told(lambda line: log.warn(f"your newest job may be missing: {line}")):
            queued = scheduler.own_queued_jobs(settings)
    found = [
        Candidate(job.start or job.submit, scheduler, job.name, is_pending=job.start is None)
        for job in queued
    ]
    known_ids = {job.name.id for job in queued if job.start}
    # A workstation has no site's store, and need not hear that it is missing.
    if scheduler.is_present() or settings.store.is_dir():
        users = folders_of(scheduler, settings, own_only=True)
    else:
        users = personal_folders_of(scheduler)
    for user in users:
        with failure_told(log.warn):
            # The open ones first, so that a run which is finished meanwhile is not missed.
            found += _unfinished(scheduler, user, known_ids)
            found += _newest_stored(scheduler, user, known_ids)
    return found


def _unfinished(scheduler: Scheduler, user: UserFolder, known_ids: set[str]) -> Iterator[Candidate]:
    raw_ids = {run.job_id for run in open_runs_in(user)} - known_ids
    for parts in unfinished_runs([user], log.warn, raw_ids):
        start = min(part["started_at"] for part in parts)
        name = JobName(parts[0]["job"]["id"], user.cluster)
        yield Candidate(start, scheduler, name, stored_at=parts[0]["updated_at"])


def _newest_stored(scheduler: Scheduler, user: UserFolder, known_ids: set[str]) -> list[Candidate]:
    """It looks again if runs have gone into packs meanwhile, or come out."""
    while True:
        packs = packs_of(user)
        found = _newest_finished(scheduler, user, known_ids)
        # Only a pack of the newest run's month, or of a later one, can have a newer run.
        for pack in reversed(packs):
            if found and pack.month < month_of(max(each.at for each in found)):
                break
            with failure_told(log.warn_once), unless_gone():
                found += _packed(scheduler, user, pack, known_ids)
        if packs_of(user) == packs:
            return found


def _packed(
    scheduler: Scheduler, user: UserFolder, pack: Pack, known_ids: set[str]
) -> Iterator[Candidate]:
    for run in measured_runs_in(user, pack):
        if run.job not in known_ids:
            name = JobName(run.job, user.cluster)
            yield Candidate(start_of(run.name) or 0, scheduler, name, stored_at=run.stored_at)


def _newest_finished(
    scheduler: Scheduler, user: UserFolder, known_ids: set[str]
) -> list[Candidate]:
    """It opens no file. A job's folder is touched after its runs start, so few are even listed."""
    found: list[Candidate] = []
    newest_start = 0
    with as_store_owner(user.store):
        for stored_at, job_id in sorted(_job_folders(user), reverse=True):
            if stored_at < newest_start - MAX_CLOCK_SKEW_S:
                break
            for start, folder in run_folders(user.path / job_id):
                if job_id not in known_ids and (folder / "summary.json").exists():
                    newest_start = max(newest_start, start)
                    name = JobName(job_id, user.cluster)
                    found.append(Candidate(start, scheduler, name, stored_at=stored_at))
    return found


def _job_folders(user: UserFolder) -> Iterator[tuple[float, str]]:
    with suppress(FileNotFoundError), os.scandir(user.path) as entries:
        for entry in entries:
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    yield entry.stat().st_mtime, entry.name
