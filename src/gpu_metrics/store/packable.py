"""Which of a user's folders and files may go into packs."""

import os
import re
import stat
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import DAMAGED, Damaged, names_in
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.store.archive import BUNDLE, NOT_JOBS, end_of, start_of, summary_in_folder
from gpu_metrics.store.bundle import read_bundle
from gpu_metrics.store.declined import DECLINED_PREFIX, read_declined
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.ledger import owing_runs_in
from gpu_metrics.store.open_runs import OpenRun, open_runs_in
from gpu_metrics.store.pack_file import PackedRun, month_of, number_of
from gpu_metrics.store.pack_writer import FileToPack, RunToPack
from gpu_metrics.store.packs import packed_copy, summary_of, unless_gone

_DECLINED_NAME = re.compile(rf"{DECLINED_PREFIX}[0-9]+\.json")


class Revised(Exception):
    """A file is no longer the one that was found sound."""


class OldRun(NamedTuple):
    month: str
    number: int
    path: Path  # of its folder, or of a declined run's file


def runs_begun_before(
    user: UserFolder, cutoff: float, on_damage: Callable[[str], None]
) -> list[OldRun]:
    """In the order of their months and ids, without the jobs that are still being worked on."""
    busy = {run.job_id for run in owing_runs_in(user)}
    busy |= {run.job_id for run in open_runs_in(user) if has_work(run)}
    with os.scandir(user.path) as entries:
        jobs = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
    runs: list[OldRun] = []
    for job in jobs:
        if job.name not in NOT_JOBS and job.name not in busy:
            with failure_told(on_damage):
                runs += _runs_of_job(job, cutoff, on_damage)
    return sorted(runs)


def has_work(open_run: OpenRun) -> bool:
    """A part that was set aside as damaged waits for nobody."""
    return any(
        not name.startswith("claim-") and not name.endswith(DAMAGED) for name in open_run.names()
    )


def open_run_of(user: UserFolder, job: str, name: str) -> OpenRun:
    """Where the claim is taken on a run's folder, or on a declined run's file."""
    restart = name.removeprefix(DECLINED_PREFIX).removesuffix(".json").partition("-")[0]
    return OpenRun(user, unquote(job), int(restart))


def _runs_of_job(job: Path, cutoff: float, on_damage: Callable[[str], None]) -> Iterator[OldRun]:
    for name in names_in(job):
        start: float | None = start_of(name)
        if _DECLINED_NAME.fullmatch(name):
            with failure_told(on_damage), unless_gone():
                start = read_declined(job / name).started_at
        if start is not None and 0 <= start < cutoff:
            yield OldRun(month_of(start), number_of(job.name), job / name)


def ready_to_pack(user: UserFolder, path: Path, cutoff: float) -> tuple[RunToPack, int] | None:
    """With its size in bytes. None if it must stay, or a Failure if that is for a fault."""
    # Before the checks, so that no file is packed which has changed since those.
    statuses = {file: file.lstat() for file in files_of(path)}
    if path.name.startswith(DECLINED_PREFIX):
        display_id, ended_at = unquote(path.parent.name), read_declined(path).started_at
    else:
        summary = summary_in_folder(path)
        if summary is None or end_of(summary) >= cutoff:
            return None
        if any(file.name.endswith(DAMAGED) for file in statuses):
            return None
        with suppress(FileNotFoundError):
            read_bundle(path / BUNDLE)
        if packed := packed_copy(user, path.parent.name, path.name):
            check_supersedes(user, summary, packed)
        display_id, ended_at = summary["job"]["display_id"], end_of(summary)
    _check_plain({path.parent: path.parent.lstat(), path: path.lstat()} | statuses, statuses)
    sources = {
        str(file.relative_to(user.path)): FileToPack(
            status.st_mtime_ns, partial(_read_unchanged, file, status)
        )
        for file, status in statuses.items()
    }
    run = RunToPack(path.parent.name, path.name, display_id, ended_at, sources)
    return run, sum(status.st_size for status in statuses.values())


def files_of(path: Path) -> list[Path]:
    if path.name.startswith(DECLINED_PREFIX):
        return [path]
    return [path / name for name in names_in(path)]


def check_supersedes(user: UserFolder, in_folder: JobSummary, packed: PackedRun) -> None:
    """A merger that could not read the pack, as an older release, stores a late part by itself."""
    nodes = {gpu["node"] for gpu in in_folder["gpus"]}
    with suppress(Damaged):
        if any(gpu["node"] not in nodes for gpu in summary_of(user, packed)["gpus"]):
            raise Failure(
                f"{user.path / packed.place} lacks nodes that its copy in {packed.pack.path.name} "
                "has: move the folder away to get that copy back"
            )


def _check_plain(statuses: dict[Path, os.stat_result], files: Container[Path]) -> None:
    """Whoever may read the user's folder may read all of a pack."""
    for path, status in statuses.items():
        is_kind = stat.S_ISREG if path in files else stat.S_ISDIR
        if not is_kind(status.st_mode) or not status.st_mode & stat.S_IROTH:
            raise Failure(f"{path} has been given a kind or a mode that a pack cannot keep")


def _read_unchanged(file: Path, checked: os.stat_result) -> bytes:
    with unless_gone(), file.open("rb") as opened:
        status = os.fstat(opened.fileno())
        if (status.st_ino, status.st_mtime_ns) == (checked.st_ino, checked.st_mtime_ns):
            return opened.read()
    raise Revised(file)
