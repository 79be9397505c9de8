"""Finished runs: the parts in one compressed file, summary.json and report.txt."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe, failure_told
from gpu_metrics.base.files import (
    Damaged,
    atomic_file,
    link_atomically,
    make_subfolder,
    names_in,
    remove_drafts,
    write_atomically,
)
from gpu_metrics.base.json_stream import object_pieces, read_object
from gpu_metrics.base.nfs import despite_stale_handle, revalidate
from gpu_metrics.base.progress import tracked
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed, conformed_summary
from gpu_metrics.model.history import RunTotals
from gpu_metrics.model.identity import RunKey, same_run
from gpu_metrics.model.merge import merge
from gpu_metrics.model.older_summary import read_summary
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.recovery import facts_from, parts_from
from gpu_metrics.model.summary import JobFacts, JobSummary, from_rfc3339
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.bundle import read_bundle, write_bundle
from gpu_metrics.store.layout import OPEN, OWED, UserFolder, file_name
from gpu_metrics.store.mount import check_not_lost, check_there

_SUMMARY = "summary.json"
_BUNDLE = "parts.json.gz"
_REBUILT_NOTE = "The summary was damaged. This one was made again from the parts, without advice."


class ArchivedRun(NamedTuple):
    user: UserFolder
    path: Path
    summary: JobSummary
    damage: Damaged | None = None  # of summary.json, if `summary` had to be made again

    def key(self) -> RunKey:
        return RunKey.of_summary(self.summary)

    def sources(self) -> tuple[list[NodePart], JobFacts]:
        """For a reader: all that the summary was made from, or what it still tells of that."""
        try:
            parts, facts = _read_bundle(self.user, self.path)
            if sum(len(part["gpus"]) for part in parts) != len(self.summary["gpus"]):
                raise Damaged(self.path / _BUNDLE, "is damaged: its GPUs are not the summary's")
        except Damaged as damage:
            log.warn_once(str(damage))
            return parts_from(self.summary), facts_from(self.summary)
        return parts, facts

    def newest_sources(self) -> tuple[list[NodePart], JobFacts]:
        """For a merger. They are ahead of the summary if one was killed between the two files."""
        try:
            return _read_bundle(self.user, self.path)
        except Damaged as damage:
            _set_aside(self.user, damage)
            return parts_from(self.summary), facts_from(self.summary)


class ArchiveEntry(NamedTuple):
    at_s: float
    user: UserFolder
    folder: Path


def archived_runs(user: UserFolder, job_id: str) -> list[ArchivedRun]:
    """Every run under a raw or display id, also of earlier jobs that had the id.

    A damaged summary is named, and made again from the run's parts if those are sound.
    """
    check_not_lost(user.store)
    folder = user.path / file_name(job_id)
    with as_store_owner(user.store):
        # Or NFS may go on denying a job's folder that was looked for too early.
        revalidate(user.path)
        runs = [_read_or_rebuild(user, folder / name) for name in names_in(folder)]
    return [
        run
        for run in runs
        if run and job_id in (run.summary["job"]["id"], run.summary["job"]["display_id"])
    ]


def totals_of_last_run(user: UserFolder, display_id: str, before: float) -> RunTotals | None:
    """Of the last run under that id that began before then. It holds one GPU at a time."""
    folder = user.path / file_name(display_id)
    with as_store_owner(user.store):
        # A run's name ends in its start time.
        starts = {name: name.partition("-")[2] for name in names_in(folder)}
        runs = [(int(start), name) for name, start in starts.items() if start.isdecimal()]
        last = max((run for run in runs if run[0] <= round(before)), default=None)
        return despite_stale_handle(folder / last[1] / _SUMMARY, _read_totals) if last else None


def _read_totals(file: Path) -> RunTotals:
    try:
        with file.open(encoding="utf-8") as text:
            record = read_object(text, "gpus", lambda _gpu, _before: None)
    except (ValueError, RecursionError) as error:
        raise Damaged(file, f"is damaged: {error}") from error
    return conformed(formats.SUMMARY.accept(record, file), RunTotals, file)


def summaries_stored_since(
    users: Iterable[UserFolder], since: float, on_damage: Callable[[str], None]
) -> Iterator[JobSummary]:
    """For a list of jobs, and so without the details of each GPU, process and step.

    A job's folder is touched when a run is put in it, so older ones need not be opened.
    """

    def is_wanted(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime >= since

    jobs = []
    for user in tracked(list(users), "Listing users' jobs"):
        with failure_told(on_damage):
            jobs += [(user, job) for job in _jobs_where(user, is_wanted, on_damage)]
    for user, job in tracked(jobs, "Reading jobs"):
        yield from (run.summary for run in _runs_in(user, job, on_damage, brief=True))


def runs_stored_since(users: Iterable[UserFolder], since: float) -> list[ArchiveEntry]:
    """Also those that were merged again since, in the order of storing. No error is passed over."""

    def fail(problem: str) -> None:
        raise Failure(problem)

    def is_wanted(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime >= since

    runs = []
    for user in users:
        for job in _jobs_where(user, is_wanted, fail):
            with as_store_owner(user.store):
                for folder in (job / name for name in names_in(job)):
                    with suppress(FileNotFoundError, NotADirectoryError):
                        runs.append(ArchiveEntry((folder / _SUMMARY).stat().st_mtime, user, folder))
    return sorted((run for run in runs if run.at_s >= since), key=lambda run: run.at_s)


def runs_of_array(
    user: UserFolder, array_id: str, on_damage: Callable[[str], None]
) -> Iterator[ArchivedRun]:
    jobs = _jobs_where(user, lambda entry: entry.name.startswith(f"{array_id}_"), on_damage)
    runs = (run for job in tracked(jobs, "Reading tasks") for run in _runs_in(user, job, on_damage))
    return (run for run in runs if run.summary["job"]["array_id"] == array_id)


def _jobs_where(
    user: UserFolder,
    is_wanted: Callable[[os.DirEntry[str]], bool],
    on_damage: Callable[[str], None],
) -> list[Path]:
    jobs = []
    with as_store_owner(user.store), suppress(FileNotFoundError), os.scandir(user.path) as entries:
        for entry in entries:
            try:
                if entry.name not in (OPEN, OWED) and is_wanted(entry):
                    jobs.append(Path(entry.path))
            except FileNotFoundError:
                continue
            except OSError as error:
                on_damage(describe(error))
    return jobs


def _runs_in(
    user: UserFolder, job: Path, on_damage: Callable[[str], None], *, brief: bool = False
) -> list[ArchivedRun]:
    runs = []
    with failure_told(on_damage), as_store_owner(user.store):
        for name in names_in(job):
            with failure_told(on_damage):
                runs.append(read_run(user, job / name, brief=brief))
    return list(filter(None, runs))


def read_run(user: UserFolder, folder: Path, *, brief: bool = False) -> ArchivedRun | None:
    file = folder / _SUMMARY
    try:
        record = read_summary(file)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if brief and isinstance(gpus := record.get("gpus"), list):
        # A list needs to know only whether any GPU was less than a whole card.
        shared = [gpu for gpu in gpus if not isinstance(gpu, dict) or gpu.get("sharing") != "none"]
        record |= {"gpus": shared[:1], "processes": [], "steps": [], "advice_basis": None}
        record |= {"host": None, "stalls": []}
    return ArchivedRun(user, folder, conformed_summary(record, file))


def _read_or_rebuild(user: UserFolder, folder: Path) -> ArchivedRun | None:
    try:
        return read_run(user, folder)
    except Damaged as damage:
        log.warn_once(str(damage))
        try:
            return ArchivedRun(user, folder, _rebuilt_summary(user, folder), damage)
        except Damaged as second_damage:
            log.warn_once(str(second_damage))
            return None


def _rebuilt_summary(user: UserFolder, folder: Path) -> JobSummary:
    summary = merge(*_read_bundle(user, folder), final=True)
    summary["notes"].append(_REBUILT_NOTE)
    return summary


def _mend(user: UserFolder, folder: Path) -> None:
    """Sets a damaged summary aside, and stores what the parts give in its place."""
    try:
        read_run(user, folder)
    except Damaged as damage:
        try:
            summary = _rebuilt_summary(user, folder)
        except Damaged as second_damage:
            _set_aside(user, second_damage)
            _set_aside(user, damage)
        else:
            _set_aside(user, damage)
            _write_summary(folder, summary)


def _write_summary(folder: Path, summary: JobSummary) -> None:
    with atomic_file(folder / _SUMMARY) as file:
        file.writelines(object_pieces(summary, "gpus"))


def _set_aside(user: UserFolder, damage: Damaged) -> None:
    log.warn_once(str(damage))
    with as_store_owner(user.store):
        damage.set_aside()


def _read_bundle(user: UserFolder, folder: Path) -> tuple[list[NodePart], JobFacts]:
    file = folder / _BUNDLE
    try:
        with as_store_owner(user.store):
            return despite_stale_handle(file, read_bundle)
    except FileNotFoundError:
        check_there(user.store)
        raise Damaged(file, "is missing") from None


def archived_run_of(user: UserFolder, part: NodePart, submit: float | None) -> ArchivedRun | None:
    """The run that a part belongs to, if that has been merged before."""
    key = RunKey.of_part(part, submit)
    runs = archived_runs(user, part["job"]["id"])
    return next((run for run in runs if same_run(key, run.key())), None)


def archive(
    user: UserFolder,
    summary: JobSummary,
    parts: list[NodePart],
    facts: JobFacts,
    report_text: str,
    replacing: ArchivedRun | None = None,
) -> ArchivedRun:
    job = summary["job"]
    # The start time keeps apart two jobs that had one id.
    run_name = f"{job['restart']}-{from_rfc3339(job['start']):.0f}"
    folder = replacing.path if replacing else user.path / file_name(job["id"]) / run_name
    user.prepare()
    with as_store_owner(user.store):
        make_subfolder(folder.parent)
        make_subfolder(folder)
        remove_drafts(folder)
        for name in names_in(folder.parent):
            is_known_sound = replacing and not replacing.damage and name == folder.name
            if not is_known_sound:
                with failure_told(log.warn_once):
                    _mend(user, folder.parent / name)
        with atomic_file(folder / _BUNDLE) as file:
            write_bundle(file, parts, facts)
        write_atomically(folder / "report.txt", report_text.encode())
        # Last, because readers take it as the sign that the run is there.
        _write_summary(folder, summary)
        # Those who look for news open only the jobs whose folder is fresh.
        os.utime(folder.parent)
        if job["display_id"] != job["id"]:
            link_atomically(user.path / file_name(job["display_id"]), file_name(job["id"]))
    return ArchivedRun(user, folder, summary)
