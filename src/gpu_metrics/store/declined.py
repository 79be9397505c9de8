"""Runs that went unmeasured by their owner's choice: a small file each, with the reason."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.files import Damaged, make_subfolder, names_in, to_json, write_atomically
from gpu_metrics.base.waiting import in_time
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import JobRun, StoreSpec
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import STORE_TIMEOUT_S, UserFolder, file_name

_PREFIX = "declined-"


class DeclinedRun(NamedTuple):
    file: Path
    started_at: float
    reason: str


def note_declined(job: JobRun, store: StoreSpec, started_at: float, reason: str) -> None:
    """Each of the job's nodes writes the same file."""
    in_time(lambda: _write(job, store, started_at, reason), STORE_TIMEOUT_S, store["root"])


def _write(job: JobRun, store: StoreSpec, started_at: float, reason: str) -> None:
    user = UserFolder(store, job["cluster"], job["uid"])
    folder = user.path / file_name(job["id"])
    user.prepare()
    with as_store_owner(store):
        make_subfolder(folder)
        record = {
            "schema": formats.DECLINED_RUN.version,
            "started_at": started_at,
            "reason": reason,
        }
        write_atomically(folder / f"{_PREFIX}{job['restart']}.json", to_json(record), sync=False)


def declined_runs(user: UserFolder, job_folder_name: str) -> list[DeclinedRun]:
    folder, runs = user.path / job_folder_name, []
    with as_store_owner(user.store):
        for name in names_in(folder):
            if name.startswith(_PREFIX):
                with suppress(FileNotFoundError, Damaged, KeyError, TypeError, ValueError):
                    record = formats.DECLINED_RUN.read(folder / name)
                    started_at, reason = float(record["started_at"]), str(record["reason"])
                    runs.append(DeclinedRun(folder / name, started_at, reason))
    return runs
