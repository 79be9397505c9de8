"""Moves a user's old runs from their folders into packs.

A folder goes only under its run's claim, and only if a pack has its very bytes at that moment. So
it does not matter who wrote that pack, or what has happened since.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from gpu_metrics.base.errors import failure_told
from gpu_metrics.base.files import names_in
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.base.progress import tracked
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.claim import ClaimHeld, claimed
from gpu_metrics.store.layout import UserFolder, file_name
from gpu_metrics.store.ledger import LedgerFile
from gpu_metrics.store.pack_file import Pack, PackedRun
from gpu_metrics.store.pack_hold import is_packing_held
from gpu_metrics.store.pack_writer import RunToPack
from gpu_metrics.store.packable import (
    Revised,
    files_of,
    has_work,
    open_run_of,
    ready_to_pack,
    runs_begun_before,
)
from gpu_metrics.store.packs import PACKS, unless_gone
from gpu_metrics.store.repacking import (
    DISCARDED_PREFIX,
    MonthOfPacks,
    has_leftovers,
    packs_claimed,
    remove_discarded,
)

# A search decodes the whole list of a pack's runs, and adding a run copies the whole pack.
MOST_RUNS = 2000
MOST_BYTES = 128 << 20

# Runs, each with its size in bytes.
_Batch = list[tuple[RunToPack, int]]


def pack_runs_ended_before(
    user: UserFolder, cutoff: float, on_damage: Callable[[str], None]
) -> int:
    """How many measured runs left their folders. One that is owed work, or is unsound, stays."""
    moved = 0
    with failure_told(on_damage), as_store_owner(user.store), suppress(ClaimHeld):
        if has_leftovers(user):
            with packs_claimed(user):
                _remove_remains(user)
        old_runs = runs_begun_before(user, cutoff, on_damage)
        for month, runs in groupby(old_runs, key=lambda run: run.month):
            paths = tracked([run.path for run in runs], f"Packing {month} of user {user.uid}")
            for batch in _batches(user, paths, cutoff, on_damage):
                # Those runs wait for the next sweep.
                with suppress(Revised):
                    for packed in _pack(user, month, batch, on_damage):
                        with failure_told(on_damage), suppress(ClaimHeld), unless_gone():
                            moved += _remove_original(user, packed) and not packed.is_declined
    return moved


def _batches(
    user: UserFolder, paths: Iterable[Path], cutoff: float, on_damage: Callable[[str], None]
) -> Iterator[_Batch]:
    batch: _Batch = []
    batch_bytes = 0
    for path in paths:
        with failure_told(on_damage), unless_gone():
            if ready := ready_to_pack(user, path, cutoff):
                batch.append(ready)
                batch_bytes += ready[1]
        if len(batch) >= MOST_RUNS or batch_bytes >= MOST_BYTES:
            yield batch
            batch, batch_bytes = [], 0
    if batch:
        yield batch


def _pack(
    user: UserFolder, month: str, batch: _Batch, on_damage: Callable[[str], None]
) -> list[PackedRun]:
    """Returns the batch's runs as they now are in packs."""
    waiting = {run.place: run for run, _ in batch}
    places = set(waiting)
    with packs_claimed(user):
        if is_packing_held(user.store, user.cluster):
            return []
        packs = MonthOfPacks(user, month, on_damage)
        packs.join_overlapping()
        for pack, runs in list(packs.runs_by_pack.items()):
            again = [waiting[run.place] for run in runs if run.place in waiting]
            if again and packs.replace([pack], again):
                for run in again:
                    del waiting[run.place]
        added_bytes = sum(size for run, size in batch if run.place in waiting)
        while waiting:
            if packs.replace(_with_room(packs, len(waiting), added_bytes), waiting.values()):
                break
    return [run for runs in packs.runs_by_pack.values() for run in runs if run.place in places]


def _with_room(packs: MonthOfPacks, run_count: int, size_bytes: int) -> list[Pack]:
    """The one with the highest ids, if any has: that keeps the packs' ranges of ids apart."""
    roomy = [
        pack
        for pack, runs in packs.runs_by_pack.items()
        if len(runs) + run_count <= MOST_RUNS
        and pack.path.stat().st_size + size_bytes <= MOST_BYTES
    ]
    return sorted(roomy, key=lambda pack: pack.highest_number)[-1:]


def _remove_original(user: UserFolder, packed: PackedRun) -> bool:
    path, open_run = user.path / packed.place, open_run_of(user, packed.job, packed.name)
    discarded = user.path / PACKS / f"{DISCARDED_PREFIX}{os.urandom(6).hex()}-{packed.job}"
    open_run.prepare()
    with claimed(open_run):
        # `unpack` sets the hold first, and then puts each run back under this same claim.
        if is_packing_held(user.store, user.cluster):
            return False
        if has_work(open_run) or LedgerFile(open_run).read() or not _is_all_in(user, packed):
            return False
        # In one step, so that no reader meets half a folder.
        path.rename(discarded)
        _remove_if_empty(path.parent)
        _remove_if_dangling(user.path / file_name(packed.display_id))
    remove_discarded(discarded)
    return True


def _is_all_in(user: UserFolder, packed: PackedRun) -> bool:
    path = user.path / packed.place
    revalidate(path)
    files = {str(file.relative_to(user.path)): file for file in files_of(path)}
    return packed.main_member in files and all(
        member in packed.members
        and file.read_bytes() == packed.read(member)
        and file.stat().st_mtime_ns == packed.members[member].changed_at_ns
        for member, file in files.items()
    )


def _remove_if_empty(job: Path) -> None:
    with suppress(OSError):
        job.rmdir()


def _remove_if_dangling(link: Path) -> None:
    with suppress(FileNotFoundError, FileExistsError):
        if link.is_symlink() and not link.exists():
            job = os.readlink(link)
            link.unlink()
            # Another run of the job may have been stored or unpacked in between.
            if (link.parent / job).exists():
                link.symlink_to(job)


def _remove_remains(user: UserFolder) -> None:
    """Of the jobs whose runs a sweep was removing when it was killed."""
    for discarded in (user.path / PACKS).glob(f"{DISCARDED_PREFIX}*"):
        _remove_if_empty(user.path / discarded.name.split("-", 2)[-1])
        for name in names_in(user.path):
            _remove_if_dangling(user.path / name)
        remove_discarded(discarded)
