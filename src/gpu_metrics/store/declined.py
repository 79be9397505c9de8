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

DECLINED_PREFIX = "declined-"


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
        write_atomically(
            folder / f"{DECLINED_PREFIX}{job['restart']}.json", to_json(record), sync=False
        )


def declined_runs(user: UserFolder, job_folder_name: str) -> list[DeclinedRun]:
    """In the job's folder or in packs."""
    # The launcher only writes here, and starts sooner without it.
    from gpu_metrics.store import packs

    folder, runs = user.path / job_folder_name, []
    search = packs.search_by_number(
        user, job_folder_name, lambda run: run.is_declined and run.job == job_folder_name
    )
    with as_store_owner(user.store):
        # Before and after, since a run may be on its way in or out.
        search.runs()
        names = {name for name in names_in(folder) if name.startswith(DECLINED_PREFIX)}
        names |= {run.name for run in search.runs().values()}
    for name in sorted(names):
        with suppress(FileNotFoundError, Damaged):
            runs.append(packs.read_wherever(user, folder / name, read_declined))
    return runs


def read_declined(file: Path) -> DeclinedRun:
    record = formats.DECLINED_RUN.read(file)
    try:
        return DeclinedRun(file, float(record["started_at"]), str(record["reason"]))
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(file, f"is damaged: {error!r}") from None
