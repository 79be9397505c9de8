"""A user's own copy of her finished runs' entries, since she may not read the index.

Each use asks the change finder first, and reads again the jobs that have changed. So the file is
never believed over the store, and losing it costs only time.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import make_folder, remove_drafts, to_json, write_atomically
from gpu_metrics.model import formats
from gpu_metrics.model.row import Run
from gpu_metrics.query.listing.entry import Entry, entry_of_run
from gpu_metrics.store.changes import Seen
from gpu_metrics.store.job_summaries import Tell, summaries_of
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.own_changes import OwnChangeFinder

# Raise it when an entry's field changes its meaning. A change of the fields is noticed without.
FORMAT = formats.Format(1)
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
    file = folder / f"runs-{name}.json" if folder else None
    before = _read(file)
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
    after = _Kept(stamp, seen, jobs, sorted(doubtful))
    if file and after != before:
        with failure_told(lambda line: log.warn_once(f"{line}; the list of jobs will be slower")):
            _write(file, after)
    return [entry for entries in jobs.values() for entry in entries]


def _read(file: Path | None) -> _Kept:
    """Any file that is not just as this release writes it is passed over, and then replaced."""
    with suppress(Failure, OSError):
        digest, _, content = (file.read_bytes() if file else b"").partition(b"\n")
        if file and digest == _digest(content):
            record = FORMAT.parse(content, file)
            if record["schema"] == FORMAT.version and record["fields"] == list(Entry._fields):
                jobs = {job: list(map(Entry._make, rows)) for job, rows in record["jobs"].items()}
                return _Kept(record["stamp"], record["seen"], jobs, record["doubtful"])
    return _Kept([], Seen(schema=formats.INDEX.version, folders={}, packs={}), {}, [])


def _write(file: Path, kept: _Kept) -> None:
    content = to_json({"schema": FORMAT.version, "fields": Entry._fields, **kept._asdict()})
    make_folder(file.parent, 0o700)
    remove_drafts(file.parent, _DRAFT_KEPT_S)
    write_atomically(file, _digest(content) + b"\n" + content, 0o600, sync=False)


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
