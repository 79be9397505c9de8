"""Removes the runs that a site no longer wants to keep."""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.files import names_in
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.archive import read_run
from gpu_metrics.store.declined import declined_runs
from gpu_metrics.store.layout import OPEN, OWED, UserFolder, file_name
from gpu_metrics.store.ledger import owing_runs_in
from gpu_metrics.store.open_runs import open_runs_in


def remove_runs_ended_before(
    user: UserFolder, cutoff: float, on_damage: Callable[[str], None]
) -> int:
    """How many went. One that is still owed work, or that we cannot read, stays."""
    removed = 0
    with failure_told(on_damage), as_store_owner(user.store):
        owed = {run.job_id for run in open_runs_in(user) + owing_runs_in(user)}
        with os.scandir(user.path) as entries:
            jobs = [Path(entry) for entry in entries if entry.is_dir(follow_symlinks=False)]
        for job in jobs:
            if job.name not in (OPEN, OWED, *owed):
                with failure_told(on_damage):
                    removed += _remove_from_job(user, job, cutoff, on_damage)
    return removed


def _remove_from_job(
    user: UserFolder, job: Path, cutoff: float, on_damage: Callable[[str], None]
) -> int:
    removed, links = 0, set()
    for name in names_in(job):
        # The name ends in the start time, so newer runs need not be opened.
        start = name.partition("-")[2]
        if not start.isdecimal() or int(start) >= cutoff:
            continue
        with failure_told(on_damage):
            # One without a summary was cut short as it was written or removed.
            if run := read_run(user, job / name):
                if from_rfc3339(run.summary["job"]["end"] or run.summary["updated_at"]) >= cutoff:
                    continue
                (run.path / "summary.json").unlink()
                links.add(user.path / file_name(run.summary["job"]["display_id"]))
                removed += 1
            shutil.rmtree(job / name)
    declined = [run for run in declined_runs(user, job.name) if run.started_at < cutoff]
    for declined_run in declined:
        declined_run.file.unlink()
    if removed or declined:
        with suppress(OSError):
            job.rmdir()
    for link in links:
        if link.is_symlink() and not link.exists():
            link.unlink()
    return removed
