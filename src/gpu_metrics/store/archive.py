"""Finished runs: the parts in one compressed file, summary.json and report.txt.

A packed run goes by the path that its folder had, and has again if it is merged again.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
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
from gpu_metrics.base.nfs import revalidate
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
from gpu_metrics.store.pack_file import SUMMARY, DamagedPack, PackedFile, PackedRun
from gpu_metrics.store.packs import (
    PACKS,
    PackSearch,
    packed_copy,
    read_wherever,
    search_by_number,
    search_stored_since,
)

BUNDLE = "parts.json.gz"
NOT_JOBS = (OPEN, OWED, PACKS)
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
                raise Damaged(self.path / BUNDLE, "is damaged: its GPUs are not the summary's")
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
    packed: PackedRun | None = None  # where it was last seen


# Runs by their folders, each with a packed copy if it has one.
_Places = dict[Path, PackedRun | None]


def archived_runs(user: UserFolder, job_id: str) -> list[ArchivedRun]:
    """Every run under a raw or display id, also of earlier jobs that had the id.

    A damaged summary is named, and made again from the run's parts if those are sound.
    """
    check_not_lost(user.store)
    with as_store_owner(user.store):
        # Or NFS may go on denying a job's folder that was looked for too early.
        revalidate(user.path)
        runs = [_read_or_rebuild(user, *place) for place in _places_of_job(user, job_id).items()]
    return [
        run
        for run in runs
        if run and job_id in (run.summary["job"]["id"], run.summary["job"]["display_id"])
    ]


def totals_of_last_run(user: UserFolder, display_id: str, before: float) -> RunTotals | None:
    """Of the last run under that id that began before then. It holds one GPU at a time."""
    with as_store_owner(user.store):
        places = _places_of_job(user, display_id)
    runs = [(start, folder) for folder in places if (start := start_of(folder.name)) is not None]
    last = max((run for run in runs if run[0] <= round(before)), default=None)
    return read_wherever(user, last[1] / SUMMARY, _read_totals, places[last[1]]) if last else None


def start_of(run_name: str) -> int | None:
    """The name of a run's folder ends in its start time."""
    restart, _, start = run_name.partition("-")
    return int(start) if restart.isdecimal() and start.isdecimal() else None


def end_of(summary: JobSummary) -> float:
    return from_rfc3339(summary["job"]["end"] or summary["updated_at"])


def _places_of_job(user: UserFolder, job_id: str) -> _Places:
    name = file_name(job_id)

    def is_wanted(run: PackedRun) -> bool:
        return not run.is_declined and (run.job == name or run.display_id == job_id)

    search = search_by_number(user, job_id, is_wanted)
    return _places(user, search, lambda: _folders_in(user.path / name))


def _places(user: UserFolder, search: PackSearch, folders: Callable[[], list[Path]]) -> _Places:
    """It looks in the packs before and after, since a run may be on its way in or out."""
    search.runs()
    places: _Places = dict.fromkeys(folders())
    places |= {user.path / place: run for place, run in sorted(search.runs().items())}
    return places


def _folders_in(job: Path) -> list[Path]:
    """By the raw id, even if `job` is a link, which is read last: it may just have come."""
    names = [name for name in names_in(job) if start_of(name) is not None]
    with suppress(OSError):
        job = job.parent / os.readlink(job)
    return [job / name for name in names]


def _read_totals(file: Path) -> RunTotals:
    try:
        with file.open(encoding="utf-8") as text:
            record = read_object(text, "gpus", lambda _gpu, _before: None)
    except (ValueError, RecursionError) as error:
        raise Damaged(file, f"is damaged: {error}") from error
    return conformed(formats.SUMMARY.accept(record, file), RunTotals, file)


def runs_stored_since(
    users: Iterable[UserFolder], since: float, on_damaged_pack: Callable[[str], None] = log.warn
) -> list[ArchiveEntry]:
    """Also those that were merged again since, in the order of storing. Packing changes neither.

    No error is passed over that may go away.
    """

    def fail(problem: str) -> None:
        raise Failure(problem)

    runs = []
    for user in users:
        for folder, packed in _places_stored_since(user, since, fail, on_damaged_pack).items():
            with suppress(FileNotFoundError, NotADirectoryError):
                runs.append(ArchiveEntry(_stored_at(user, folder, packed), user, folder, packed))
    return sorted((run for run in runs if run.at_s >= since), key=lambda run: run.at_s)


def _stored_at(user: UserFolder, folder: Path, packed: PackedRun | None) -> float:
    with as_store_owner(user.store):
        with suppress(FileNotFoundError):
            return (folder / SUMMARY).stat().st_mtime
        packed = packed or packed_copy(user, folder.parent.name, folder.name)
        return packed.stored_at if packed else (folder / SUMMARY).stat().st_mtime


def _places_stored_since(
    user: UserFolder,
    since: float,
    on_damage: Callable[[str], None],
    on_damaged_pack: Callable[[str], None],
) -> _Places:
    """A job's folder is touched when a run is put in it, so older ones need not be opened."""

    def is_wanted(entry: os.DirEntry[str]) -> bool:
        return entry.is_dir(follow_symlinks=False) and entry.stat().st_mtime >= since

    search = search_stored_since(user, since, on_damaged_pack)
    return _places(user, search, lambda: _folders_where(user, is_wanted, on_damage))


def runs_of_array(
    user: UserFolder, array_id: str, on_damage: Callable[[str], None]
) -> Iterator[ArchivedRun]:
    prefix, tell_once = f"{array_id}_", cache(on_damage)

    def folders() -> list[Path]:
        return _folders_where(user, lambda entry: entry.name.startswith(prefix), tell_once)

    search = search_by_number(
        user, prefix, lambda run: run.display_id.startswith(prefix), tell_once
    )
    places = tracked(list(_places(user, search, folders).items()), "Reading tasks")
    runs = (_read_or_tell(user, folder, packed, tell_once) for folder, packed in places)
    return (run for run in runs if run and run.summary["job"]["array_id"] == array_id)


def _folders_where(
    user: UserFolder,
    is_wanted: Callable[[os.DirEntry[str]], bool],
    on_damage: Callable[[str], None],
) -> list[Path]:
    folders = []
    with as_store_owner(user.store):
        for job in _jobs_where(user, is_wanted, on_damage):
            with failure_told(on_damage):
                folders += _folders_in(job)
    return folders


def _jobs_where(
    user: UserFolder,
    is_wanted: Callable[[os.DirEntry[str]], bool],
    on_damage: Callable[[str], None],
) -> list[Path]:
    jobs = []
    with as_store_owner(user.store), suppress(FileNotFoundError), os.scandir(user.path) as entries:
        for entry in entries:
            try:
                if entry.name not in NOT_JOBS and is_wanted(entry):
                    jobs.append(Path(entry.path))
            except FileNotFoundError:
                continue
            except OSError as error:
                on_damage(describe(error))
    return jobs


def _read_or_tell(
    user: UserFolder,
    folder: Path,
    packed: PackedRun | None,
    on_damage: Callable[[str], None],
) -> ArchivedRun | None:
    with failure_told(on_damage):
        return read_run(user, folder, packed)
    return None


def read_run(user: UserFolder, folder: Path, packed: PackedRun | None = None) -> ArchivedRun | None:
    """From its folder, or else from a pack. `packed` saves the search for that."""
    try:
        summary = read_wherever(user, folder / SUMMARY, _summary_in, packed)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return ArchivedRun(user, folder, summary)


def summary_in_folder(folder: Path) -> JobSummary | None:
    """Whatever the packs may hold."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return _summary_in(folder / SUMMARY)
    return None


def _summary_in(file: Path) -> JobSummary:
    return conformed_summary(read_summary(file), file)


def _read_or_rebuild(
    user: UserFolder, folder: Path, packed: PackedRun | None
) -> ArchivedRun | None:
    try:
        return read_run(user, folder, packed)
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
        summary_in_folder(folder)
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
    with atomic_file(folder / SUMMARY) as file:
        file.writelines(object_pieces(summary, "gpus"))


def _set_aside(user: UserFolder, damage: Damaged) -> None:
    log.warn_once(str(damage))
    if not isinstance(damage, DamagedPack) and not isinstance(damage.file, PackedFile):
        with as_store_owner(user.store):
            damage.set_aside()


def _read_bundle(user: UserFolder, folder: Path) -> tuple[list[NodePart], JobFacts]:
    file = folder / BUNDLE
    try:
        return read_wherever(user, file, read_bundle)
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
        with atomic_file(folder / BUNDLE) as file:
            write_bundle(file, parts, facts)
        write_atomically(folder / "report.txt", report_text.encode())
        # Last, because readers take it as the sign that the run is there.
        _write_summary(folder, summary)
        # Those who look for news open only the jobs whose folder is fresh.
        os.utime(folder.parent)
        os.utime(user.path)
        if job["display_id"] != job["id"]:
            link_atomically(user.path / file_name(job["display_id"]), file_name(job["id"]))
    return ArchivedRun(user, folder, summary)
