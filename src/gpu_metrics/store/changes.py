"""Finds the jobs whose stored runs have changed since the index saw them.

It needs no hint from a writer. Every release stores a run under a claim in its owner's `open`
folder, and touches the job's folder. Adding, restoring or removing a job changes its owner's
folder. So only the users whose folders have changed are listed.

Stamps are ctimes, which no restore can set back. They are compared only for equality, so no two
clocks need agree.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypedDict

from gpu_metrics.base import proc
from gpu_metrics.base.files import to_json
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.model import formats
from gpu_metrics.store.access import as_store_owner, has_nfs4_acls
from gpu_metrics.store.index_files import IndexFolder, Manifest
from gpu_metrics.store.job_summaries import job_folders
from gpu_metrics.store.layout import OPEN, OWED, UserFolder
from gpu_metrics.store.pack_file import Pack, PackedRun, runs_in
from gpu_metrics.store.packs import PACKS, PackSearch

_SECOND_NS = 10**9
# Longer than a tick of the kernel's clock. Two changes within one leave the same stamp.
_TICK_S = 0.02
# The same for a file system that keeps whole seconds, such as Lustre.
_COARSE_TICK_NS = 2 * _SECOND_NS
# NFS may show a job's folder as it was a minute ago, beside its owner's as it is now.
_CACHED_NS = 120 * _SECOND_NS
_UNSETTLED = -1


class _SeenPack(TypedDict):
    stamp: int
    jobs: dict[str, list[int]]  # when each of the job's runs was stored


class Seen(TypedDict):
    """What one user had. The index keeps it as seen/UID.json."""

    schema: int
    folders: dict[str, int]  # by job
    packs: dict[str, _SeenPack]


class Changes(NamedTuple):
    user: UserFolder
    # By the name of a job's folder, when it was last stored. That is 0 for one that has gone.
    jobs: dict[str, float]
    stamp: list[int]  # her own; empty if there may be more to come under the same
    seen: Seen


class ChangeFinder:
    def __init__(self, folder: IndexFolder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self._settled_before_ns: int | None = None
        with as_store_owner(folder.store):
            # There each sweep sets each user's ACL again, and so changes her folder's ctime.
            self._has_steady_ctimes = not has_nfs4_acls(folder.path.parent)

    def begin_remembering(self) -> None:
        """For a writer. From now on a stamp that might hide a second change is not kept."""
        with as_store_owner(self._folder.store):
            is_cached = _caches_attributes(self._folder.path)
            self._settled_before_ns = self._folder.now_ns() - (_CACHED_NS if is_cached else 0)
        time.sleep(_TICK_S)

    def changes(self, user: UserFolder, on_fault: Callable[[str], None]) -> Changes | None:
        """None if her folder is as it was. What cannot be read counts as gone."""
        faults: list[str] = []
        with as_store_owner(user.store):
            stamp, newest_ns = self._stamp_of(user)
            if stamp == self._manifest["users"].get(str(user.uid)):
                return None
            before = self._seen_before(user)
            folders, stored_at = {}, {}
            # Packs before and after the folders, because runs move both ways.
            packs = _packs_now(user, before["packs"], lambda _: None)
            for name, status in job_folders(user, faults.append):
                folders[name], stored_at[name] = status.st_ctime_ns, status.st_mtime
            packs |= _packs_now(user, before["packs"] | packs, faults.append)
        for fault in faults:
            on_fault(fault)
        packed_before, packed = _by_job(before["packs"]), _by_job(packs)
        changed = {job for job, _ in folders.items() ^ before["folders"].items()}
        changed |= {job for job, _ in packed.items() ^ packed_before.items()}
        jobs = {
            job: max(stored_at.get(job, 0), max(packed.get(job, (0,))) / _SECOND_NS)
            for job in changed
        }
        unsettled = [job for job in changed if not self._is_settled(folders.get(job, 0))]
        folders |= dict.fromkeys(unsettled, _UNSETTLED)
        is_whole = not faults and not unsettled and self._is_settled(newest_ns)
        seen = Seen(schema=formats.INDEX.version, folders=folders, packs=packs)
        return Changes(user, jobs, stamp if is_whole else [], seen)

    def _stamp_of(self, user: UserFolder) -> tuple[list[int], int]:
        """Also the newest ctime in it."""
        stamp = [0] * 5
        for place, name in enumerate(("", OPEN, OWED, PACKS)):
            revalidate(user.path / name)
            with suppress(FileNotFoundError):
                status = (user.path / name).stat()
                if name or self._has_steady_ctimes:
                    stamp[place] = status.st_ctime_ns
                if not name:
                    stamp[-1] = status.st_mtime_ns
        return stamp, max(stamp[:-1] if self._has_steady_ctimes else stamp)

    def _is_settled(self, stamp_ns: int) -> bool:
        tick_ns = 0 if stamp_ns % _SECOND_NS else _COARSE_TICK_NS
        return self._settled_before_ns is None or stamp_ns + tick_ns <= self._settled_before_ns

    def _seen_before(self, user: UserFolder) -> Seen:
        name = seen_name(user)
        if mark := self._manifest["files"].get(name):
            seen: Seen = formats.INDEX.parse(
                self._folder.read(name, mark), self._folder.path / name
            )
            return seen
        return Seen(schema=formats.INDEX.version, folders={}, packs={})


def seen_name(user: UserFolder) -> str:
    return f"seen/{user.uid}.json"


def draft_seen(folder: IndexFolder, changes: Changes) -> str:
    """Returns its name in the index."""
    with as_store_owner(folder.store):
        folder.draft(seen_name(changes.user)).write_bytes(to_json(changes.seen))
    return seen_name(changes.user)


def _packs_now(
    user: UserFolder, known: dict[str, _SeenPack], on_fault: Callable[[str], None]
) -> dict[str, _SeenPack]:
    packs = {}

    def note(pack: Pack) -> list[PackedRun]:
        name, stamp = pack.path.name, pack.path.stat().st_ctime_ns
        if name in known and known[name]["stamp"] == stamp:
            packs[name] = known[name]
            return []
        jobs: dict[str, list[int]] = {}
        for run in runs_in(pack):
            if not run.is_declined:
                jobs.setdefault(run.job, []).append(run.members[run.main_member].changed_at_ns)
        packs[name] = _SeenPack(stamp=stamp, jobs=jobs)
        return []

    PackSearch(user, note, on_fault).runs()
    return packs


def _by_job(packs: dict[str, _SeenPack]) -> dict[str, tuple[int, ...]]:
    """So that a job which only moves from one pack to another is not read again."""
    jobs: dict[str, tuple[int, ...]] = {}
    for pack in packs.values():
        for job, times_ns in pack["jobs"].items():
            jobs[job] = tuple(sorted((*jobs.get(job, ()), *times_ns)))
    return jobs


def _caches_attributes(path: Path) -> bool:
    above = [mount for mount in proc.mounts() if path.resolve().is_relative_to(mount.point)]
    nearest = max(reversed(above), key=lambda mount: len(mount.point.parts), default=None)
    return bool(nearest and nearest.file_system.startswith(("nfs", "fuse")))
