"""Removes the runs that a site no longer wants to keep."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.files import Damaged, names_in
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.archive import NOT_JOBS, end_of, start_of, summary_in_folder
from gpu_metrics.store.declined import DECLINED_PREFIX, read_declined
from gpu_metrics.store.layout import UserFolder, file_name
from gpu_metrics.store.ledger import owing_runs_in
from gpu_metrics.store.open_runs import open_runs_in
from gpu_metrics.store.repacking import remove_packed_runs


def remove_runs_ended_before(
    user: UserFolder, cutoff: float, on_damage: Callable[[str], None]
) -> int:
    """How many went. One that is still owed work, or that we cannot read, stays."""
    removed = 0
    with failure_told(on_damage), as_store_owner(user.store):
        owed = {run.job_id for run in open_runs_in(user) + owing_runs_in(user)}
        with failure_told(on_damage):
            removed += remove_packed_runs(user, cutoff, owed, on_damage)
        with os.scandir(user.path) as entries:
            jobs = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
        for job in jobs:
            if job.name not in (*NOT_JOBS, *owed):
                with failure_told(on_damage):
                    removed += _remove_from_job(user, job, cutoff, on_damage)
    return removed


def _remove_from_job(
    user: UserFolder, job: Path, cutoff: float, on_damage: Callable[[str], None]
) -> int:
    removed, links, has_removed_declined = 0, set(), False
    for name in names_in(job):
        if name.startswith(DECLINED_PREFIX):
            with suppress(FileNotFoundError, Damaged):
                if read_declined(job / name).started_at < cutoff:
                    (job / name).unlink()
                    has_removed_declined = True
        # Newer runs need not be opened.
        start = start_of(name)
        if start is None or start >= cutoff:
            continue
        # It may be packed at any moment.
        with failure_told(on_damage), suppress(FileNotFoundError):
            # One without a summary was cut short as it was written or removed.
            if summary := summary_in_folder(job / name):
                if end_of(summary) >= cutoff:
                    continue
                (job / name / "summary.json").unlink()
                links.add(user.path / file_name(summary["job"]["display_id"]))
                removed += 1
            shutil.rmtree(job / name)
    if removed or has_removed_declined:
        with suppress(OSError):
            job.rmdir()
    for link in links:
        if link.is_symlink() and not link.exists():
            link.unlink()
    return removed
