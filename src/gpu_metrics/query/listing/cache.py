"""A user's own copy of her finished runs' entries, since she may not read the index.

She keeps it in her home folder, and `sweep` leaves one in the store for her first visit.
Each use asks the change finder first, and reads again the jobs that have changed. So a copy is
never believed over the store, and losing it costs only time.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import make_folder, names_in, remove_drafts, to_json, write_atomically
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.row import Run
from gpu_metrics.query.listing.entry import Entry, entry_of_run
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.changes import Seen
from gpu_metrics.store.job_summaries import Tell, summaries_of
from gpu_metrics.store.layout import UserFolder, user_folders
from gpu_metrics.store.own_changes import OwnChangeFinder
from gpu_metrics.store.packs import PACKS

# In her folder in the store. With a dot, so that no release takes it for a job's.
LEFT = ".listing"
# Fewer are read in a moment.
MANY_JOBS = 500
_DRAFT_KEPT_S = 3600


class _Kept(NamedTuple):
    stamp: list[int]
    seen: Seen
    jobs: dict[str, list[Entry]]  # by the name of a job's folder
    doubtful: list[str]  # the jobs that could not be read whole, and are tried each time


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "gpu-metrics")


def finished_entries(user: UserFolder, folder: Path | None, on_gap: Tell) -> list[Entry]:
    """With no `folder`, nothing is kept. It raises if her folder in the store cannot be listed."""
    name = hashlib.sha256(os.fsencode(user.path)).hexdigest()[:16]
    own = folder / f"listing-{name}" if folder else None
    with as_store_owner(user.store):
        left_at_s = _written_at_s(user.path / LEFT)
    is_own_newer = own and _written_at_s(own) >= left_at_s
    before = _read(own) if own and is_own_newer else _read_left(user)
    after = _renewed(before, user, on_gap)
    if own and after != before:
        with failure_told(lambda line: log.warn_once(f"{line}; the list of jobs will be slower")):
            make_folder(own.parent, 0o700)
            _write(own, after, 0o600)
    return [entry for entries in after.jobs.values() for entry in entries]


def leave_entries(store: StoreSpec, cluster: str) -> None:
    """For `sweep`: a copy in the folder of each user whose first visit would be slow without."""
    for user in user_folders(store, cluster):
        with failure_told(log.warn), as_store_owner(store):
            names = names_in(user.path)
            if len(names) < MANY_JOBS and PACKS not in names:
                (user.path / LEFT).unlink(missing_ok=True)
                continue
            before = _read_left(user)
            # Damage is for the index to tell of, and for her own page.
            after = _renewed(before, user, lambda _: None)
            # Not for a new stamp alone, which the writing itself gives her folder.
            if after._replace(stamp=[]) != before._replace(stamp=[]):
                _write(user.path / LEFT, after, 0o644)


def _renewed(before: _Kept, user: UserFolder, on_gap: Tell) -> _Kept:
    finder = OwnChangeFinder(user, before.stamp, before.seen)
    finder.begin_remembering()
    changes = finder.changes(user, on_gap)
    doubtful = set()

    def on_damage(_user: UserFolder, job: str, fault: str) -> None:
        doubtful.add(job)
        on_gap(fault)

    stale = [(user, job) for job in sorted({*before.doubtful, *(changes.jobs if changes else ())})]
    jobs = dict(before.jobs)
    for _, job, summaries in summaries_of(stale, on_damage, with_gpus=False, label=None):
        jobs[job] = [entry_of_run(Run(None, summary)) for summary in summaries]
        if not summaries:
            del jobs[job]
    stamp, seen = (changes.stamp, changes.seen) if changes else (before.stamp, before.seen)
    return _Kept(stamp, seen, jobs, sorted(doubtful))


def _written_at_s(file: Path) -> float:
    with suppress(OSError):
        return file.stat().st_mtime
    return 0


def _read_left(user: UserFolder) -> _Kept:
    with as_store_owner(user.store):
        return _read(user.path / LEFT)


def _read(file: Path) -> _Kept:
    """Any file that is not just as this release writes it is passed over, and then replaced."""
    with suppress(Failure, OSError):
        digest, _, content = file.read_bytes().partition(b"\n")
        if digest == _digest(content):
            record = formats.LISTING.parse(content, file)
            is_this_format = record["schema"] == formats.LISTING.version
            if is_this_format and record["fields"] == list(Entry._fields):
                jobs = {job: list(map(Entry._make, rows)) for job, rows in record["jobs"].items()}
                return _Kept(record["stamp"], record["seen"], jobs, record["doubtful"])
    return _Kept([], Seen(schema=formats.INDEX.version, folders={}, packs={}), {}, [])


def _write(file: Path, kept: _Kept, mode: int) -> None:
    content = to_json(
        {"schema": formats.LISTING.version, "fields": Entry._fields, **kept._asdict()}
    )
    remove_drafts(file.parent, _DRAFT_KEPT_S)
    write_atomically(file, _digest(content) + b"\n" + content, mode, sync=False)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
