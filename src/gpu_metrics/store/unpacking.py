"""Puts a user's packed runs back in their folders, byte for byte and with their times."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import (
    atomic_file,
    link_atomically,
    make_subfolder,
    remove_drafts,
    set_mode,
)
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.base.progress import tracked
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.archive import summary_in_folder
from gpu_metrics.store.claim import STALE_AFTER_S, ClaimHeld, claimed
from gpu_metrics.store.layout import UserFolder, file_name
from gpu_metrics.store.pack_file import SUMMARY, Pack, PackedRun, runs_in
from gpu_metrics.store.pack_hold import hold_file, is_packing_held
from gpu_metrics.store.pack_writer import sync_folder
from gpu_metrics.store.packable import check_supersedes, open_run_of
from gpu_metrics.store.packs import PACKS, packed_copy, packs_of
from gpu_metrics.store.repacking import remove_discarded

CLAIM_WAIT_S = 10


def unpack_runs(user: UserFolder, on_problem: Callable[[str], None]) -> int:
    """How many measured runs came back. A pack goes only when all of its runs are in folders.

    Packing must have been held first.
    """
    restored, tried = 0, set[Pack]()
    with as_store_owner(user.store):
        # A sweep that was under way may still replace a pack.
        while packs := [pack for pack in packs_of(user) if pack not in tried]:
            tried.update(packs)
            restored += sum(_unpack(user, pack, on_problem) for pack in packs)
        for leftover in (user.path / PACKS).glob(".d*"):
            remove_discarded(leftover)
        with suppress(OSError):
            (user.path / PACKS).rmdir()
    return restored


def _unpack(user: UserFolder, pack: Pack, on_problem: Callable[[str], None]) -> int:
    restored, problems = 0, list[str]()
    with failure_told(problems.append):
        for run in tracked(runs_in(pack), f"Unpacking {pack.month} of user {user.uid}"):
            # Any other error, such as a full store, would meet the next run too.
            try:
                restored += _restore_when_free(user, run) and not run.is_declined
            except Failure as failure:
                problems.append(str(failure))
        if not is_packing_held(user.store, user.cluster):
            raise Failure(f"{hold_file(user.store, user.cluster)} was deleted meanwhile")
        if not problems:
            sync_folder(user.path)
            pack.path.unlink(missing_ok=True)
    revalidate(pack.path.parent)
    if pack.path.exists():
        for problem in dict.fromkeys(problems):
            on_problem(f"{problem}; the pack is kept")
    return restored


def _restore_when_free(user: UserFolder, run: PackedRun) -> bool:
    open_run, deadline_s = open_run_of(user, run.job, run.name), clock.monotonic_s() + CLAIM_WAIT_S
    while True:
        open_run.prepare()
        with suppress(ClaimHeld), claimed(open_run):
            # Another pack may have a later copy.
            return _restore(user, packed_copy(user, run.job, run.name) or run)
        if clock.monotonic_s() > deadline_s:
            raise Failure(
                f"another process has a claim on job {run.display_id}, "
                f"which lapses within {STALE_AFTER_S // 60} minutes"
            )
        clock.sleep(0.1)


def _restore(user: UserFolder, run: PackedRun) -> bool:
    """A file that is in the folder already is the newer. Returns whether the run was missing."""
    job, folder = user.path / run.job, (user.path / run.main_member).parent
    for known in (user.path, job, folder):
        revalidate(known)
    # The summary last, because readers take it as the sign that the run is there.
    members = sorted(run.members, key=lambda member: member == run.main_member)
    missing = {name: run.read(name) for name in members if not (user.path / name).exists()}
    is_missing = run.main_member in missing
    if not is_missing and not run.is_declined and (summary := summary_in_folder(folder)):
        check_supersedes(user, summary, run)
    if is_missing:
        for made in (job, folder):
            make_subfolder(made)
            # A kill may have left it with the umask's mode.
            set_mode(made, 0o755)
    remove_drafts(folder)
    for member, content in missing.items():
        with atomic_file(user.path / member) as file:
            file.write(content)
            file.flush()
            os.utime(file.fileno(), ns=(run.members[member].changed_at_ns,) * 2)
    sync_folder(folder)
    sync_folder(job)
    if not run.is_declined:
        _backdate(job, run)
        _link(user, run)
    return is_missing


def _backdate(job: Path, run: PackedRun) -> None:
    """Its time tells when a run was last stored in it, which a merger may be doing right now."""
    stored_at = max(_last_stored_at(job), run.stored_at)
    os.utime(job, (stored_at, stored_at))
    if _last_stored_at(job) > stored_at:
        os.utime(job)


def _last_stored_at(job: Path) -> float:
    return max((file.stat().st_mtime for file in job.glob(f"*/{SUMMARY}")), default=0)


def _link(user: UserFolder, run: PackedRun) -> None:
    """Of two jobs that had one display id, the one that was stored last has the link."""
    link = user.path / file_name(run.display_id)
    if link.name != run.job:
        try:
            link.symlink_to(run.job)
        except FileExistsError:
            if _last_stored_at(link) < run.stored_at:
                link_atomically(link, run.job)
