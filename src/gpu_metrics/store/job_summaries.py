"""Many of a user's summaries at once, from her folders and her packs, for lists and sums."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from gpu_metrics.base.errors import Failure, describe, failure_told
from gpu_metrics.base.files import names_in
from gpu_metrics.base.progress import tracked
from gpu_metrics.model.conform import conformed_summary
from gpu_metrics.model.older_summary import read_summary
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import OPEN, OWED, UserFolder
from gpu_metrics.store.pack_file import SUMMARY, Pack, PackedRun, has_number, number_of, runs_in
from gpu_metrics.store.packs import PACKS, PackSearch, packs_of

Tell = Callable[[str], None]
# Few enough for their summaries to be held at once.
_JOBS_AT_A_TIME = 500
# What `file_name` can make of an id.
_JOB_FOLDER = re.compile(r"[\w%+-][\w%.+-]*", re.ASCII)


class _Moved(Exception):
    """A pack was replaced as it was read."""


class UserSummaries:
    """Jobs go by their folders' names. Without `with_gpus`, a summary has at most one GPU."""

    def __init__(self, user: UserFolder, *, with_gpus: bool) -> None:
        self._user, self._with_gpus = user, with_gpus

    def of_jobs(
        self, jobs: Collection[str], on_damage: Callable[[str, str], None]
    ) -> dict[str, list[JobSummary]]:
        """`on_damage` gets a job and its fault. It raises if her packs cannot be listed."""
        while True:
            with suppress(_Moved):
                return self._of_jobs(jobs, on_damage)

    def _of_jobs(
        self, jobs: Collection[str], on_damage: Callable[[str, str], None]
    ) -> dict[str, list[JobSummary]]:
        found = {job: self._in_folder(job, on_damage) for job in jobs}
        numbers = {number_of(job) for job in jobs}

        def pick(pack: Pack) -> list[PackedRun]:
            near = [n for n in numbers if pack.lowest_number <= n <= pack.highest_number]
            if not near or (len(near) == 1 and not has_number(pack, near[0])):
                return []
            return [run for run in runs_in(pack) if run.job in found and not run.is_declined]

        def on_damaged_pack(fault: str) -> None:
            for job in jobs:
                if not found[job]:
                    on_damage(job, fault)

        by_job = defaultdict(list)
        for run in PackSearch(self._user, pick, on_damaged_pack).runs().values():
            by_job[run.job].append(run)
        for job in jobs:
            for run in by_job[job]:
                if run.name not in found[job]:
                    found[job] |= self._packed(run, on_damage)
            if not found[job] and not by_job[job]:
                # It may have been unpacked between the two looks.
                found[job] = self._in_folder(job, lambda _job, _fault: None)
        return {job: list(filter(None, map(runs.get, sorted(runs)))) for job, runs in found.items()}

    def _in_folder(
        self, job: str, on_damage: Callable[[str, str], None]
    ) -> dict[str, JobSummary | None]:
        """By run. None for a damaged one, which an older copy in a pack must not stand in for."""
        runs: dict[str, JobSummary | None] = {}
        folder = self._user.path / job
        with as_store_owner(self._user.store):
            try:
                names = names_in(folder)
            except OSError as error:
                on_damage(job, describe(error))
                return {}
            for name in names:
                try:
                    runs[name] = self._read(folder / f"{name}/{SUMMARY}")
                except (FileNotFoundError, NotADirectoryError):
                    continue
                except (Failure, OSError) as error:
                    runs[name] = None
                    on_damage(job, describe(error))
        return runs

    def _packed(
        self, run: PackedRun, on_damage: Callable[[str, str], None]
    ) -> dict[str, JobSummary | None]:
        try:
            with as_store_owner(self._user.store):
                return {run.name: self._read(run.file(run.main_member))}
        except (Failure, OSError) as error:
            if run.pack not in packs_of(self._user):
                raise _Moved from None
            on_damage(run.job, describe(error))
            return {}

    def _read(self, file: Path) -> JobSummary:
        record = read_summary(file)
        record |= {"processes": [], "advice_basis": None, "host": None, "stalls": []}
        record |= {"phases": [], "earlier_runs": [], "next_request": [], "idle": None}
        if not self._with_gpus and isinstance(gpus := record.get("gpus"), list):
            # A row needs to know only whether any GPU was less than a whole card.
            shared = [g for g in gpus if not isinstance(g, dict) or g.get("sharing") != "none"]
            record |= {"gpus": shared[:1], "steps": []}
        return conformed_summary(record, file)


def job_folders(user: UserFolder, on_damage: Tell) -> Iterator[tuple[str, os.stat_result]]:
    """Each one's name and status. Call it as the store's owner."""
    with suppress(FileNotFoundError), os.scandir(user.path) as entries:
        for entry in entries:
            name = entry.name
            try:
                if (
                    name not in (OPEN, OWED, PACKS)
                    and _JOB_FOLDER.fullmatch(name)
                    and entry.is_dir(follow_symlinks=False)
                ):
                    yield name, entry.stat()
            except FileNotFoundError:
                continue
            except OSError as error:
                on_damage(describe(error))


def summaries_stored_since(
    users: Iterable[UserFolder], since: float, on_damage: Tell, *, with_gpus: bool
) -> Iterator[JobSummary]:
    jobs: list[tuple[UserFolder, str]] = []
    for user in tracked(list(users), "Listing users' jobs"):
        with failure_told(on_damage):
            jobs += [(user, job) for job in sorted(_jobs_stored_since(user, since, on_damage))]
    for _, _, summaries in summaries_of(
        jobs, lambda _user, _job, fault: on_damage(fault), with_gpus=with_gpus
    ):
        yield from summaries


def summaries_of(
    jobs: list[tuple[UserFolder, str]],
    on_damage: Callable[[UserFolder, str, str], None],
    *,
    with_gpus: bool,
    label: str | None = "Reading jobs",
) -> Iterator[tuple[UserFolder, str, list[JobSummary]]]:
    """Each user's jobs should be together. `label` is for the progress bar."""
    read: dict[str, list[JobSummary]] = {}
    for place, (user, job) in enumerate(tracked(jobs, label) if label else jobs):
        if not read:
            _, hers = next(groupby(jobs[place : place + _JOBS_AT_A_TIME], key=itemgetter(0)))
            names = [name for _, name in hers]
            try:
                reader = UserSummaries(user, with_gpus=with_gpus)
                read = reader.of_jobs(names, partial(on_damage, user))
            except (Failure, OSError) as error:
                read = {name: [] for name in names}
                for name in names:
                    on_damage(user, name, describe(error))
        yield user, job, read.pop(job)


def _jobs_stored_since(user: UserFolder, since: float, on_damage: Tell) -> set[str]:
    """A job's folder is touched when a run is put in it, so older ones need not be opened."""

    def pick(pack: Pack) -> list[PackedRun]:
        return runs_in(pack) if pack.path.stat().st_mtime >= since else []

    # Packs before and after the folders, because runs move both ways.
    search = PackSearch(user, pick, on_damage)
    search.runs()
    with as_store_owner(user.store):
        jobs = {name for name, status in job_folders(user, on_damage) if status.st_mtime >= since}
    return jobs | {run.job for run in search.runs().values() if run.stored_at >= since}
