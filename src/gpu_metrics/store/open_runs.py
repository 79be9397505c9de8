"""Where the nodes of one run drop their parts until somebody merges them."""

import errno
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock, log
from gpu_metrics.base.files import (
    DAMAGED,
    Damaged,
    make_subfolder,
    names_in,
    remove_drafts,
    write_atomically,
)
from gpu_metrics.base.nfs import STALE_RETRIES, despite_stale_handle, revalidate
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import JobRun, StoreSpec
from gpu_metrics.model.part import MAX_PART_BYTES, NodePart
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import OPEN, UserFolder, file_name

# Two names, so that clearing a checkpoint can never remove a part that came in meanwhile.
CHECKPOINT = ".checkpoint"
PART = ".part"
# An empty mark: the job ran on without this node, which will not be there to merge it.
LEFT = ".left"
# Marks that only earlier releases write: on_summary is owed, and the report files are written.
UNSENT = "unsent"
_DELIVERED = "delivered-"
DRAFT_ABANDONED_AFTER_S = 900


class OpenRun:
    def __init__(self, user: UserFolder, job_id: str, restart: int) -> None:
        self.user = user
        self.job_id = job_id
        self.restart = restart
        self.path = user.path / OPEN / f"{file_name(job_id)}.{restart}"

    @classmethod
    def of(cls, job: JobRun, store: StoreSpec) -> "OpenRun":
        return cls(UserFolder(store, job["cluster"], job["uid"]), job["id"], job["restart"])

    def prepare(self) -> None:
        with as_store_owner(self.user.store):
            if not self.path.is_dir():
                self.user.prepare()
                make_subfolder(self.path.parent)
                make_subfolder(self.path)

    def put(self, node: str, kind: str, part_json: bytes) -> None:
        """Another host may remove the folder at any moment, and NFS go on showing it to us."""
        for retries_left in range(STALE_RETRIES, -1, -1):
            try:
                self.prepare()
                with as_store_owner(self.user.store):
                    write_atomically(self.path / (file_name(node) + kind), part_json)
                return
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ESTALE) or not retries_left:
                    raise
            with as_store_owner(self.user.store):
                revalidate(self.path.parent)

    def names(self) -> set[str]:
        """By listing: asking NFS for a name too early makes it deny that name for a while."""
        with as_store_owner(self.user.store):
            revalidate(self.path.parent)
            return set(names_in(self.path))

    def lacking(self, nodes: list[str], kinds: tuple[str, ...] = (PART,)) -> list[str]:
        names = self.names()
        return [node for node in nodes if all(file_name(node) + k not in names for k in kinds)]

    def has_parts(self) -> bool:
        return any(name.endswith((PART, CHECKPOINT)) for name in self.names())

    def has(self, name: str) -> bool:
        """By opening it and its folders, which makes NFS ask its server. A listing may be stale."""
        with as_store_owner(self.user.store):
            revalidate(self.path.parent)
            revalidate(self.path)
            try:
                os.close(os.open(self.path / name, os.O_RDONLY | os.O_NONBLOCK))
            except FileNotFoundError:
                return False
        return True

    def changed_at(self, name: str) -> float:
        """Now, for a file that has just gone."""
        with as_store_owner(self.user.store), suppress(FileNotFoundError):
            return (self.path / name).stat().st_mtime
        return clock.epoch_s()

    def read(
        self, nodes: Iterable[str] = (), on_damage: Callable[[Damaged], None] | None = None
    ) -> dict[str, NodePart]:
        """Parts and checkpoints, by file name. Those of `nodes` are sought even if not listed.

        With `on_damage`, a damaged one is passed over. One of a newer format always raises.
        """
        parts: dict[str, NodePart] = {}
        sought = {file_name(node) + kind for node in nodes for kind in (PART, CHECKPOINT)}
        with as_store_owner(self.user.store):
            for name in sorted(self.names() | sought):
                try:
                    if name.endswith((PART, CHECKPOINT)):
                        parts[name] = despite_stale_handle(self.path / name, _read_part)
                except FileNotFoundError:
                    continue
                except Damaged as damage:
                    if on_damage is None:
                        raise
                    on_damage(damage)
        return parts

    def set_aside(self, damage: Damaged) -> None:
        """Kept for a person to look at, and no longer in the merge's way."""
        log.warn(f"job {self.job_id}: {damage}; it is left out, and kept as *{DAMAGED}")
        with as_store_owner(self.user.store):
            damage.set_aside()

    def remove(self, names: list[str]) -> None:
        with as_store_owner(self.user.store):
            for name in names:
                (self.path / name).unlink(missing_ok=True)

    def clear_marks(self) -> None:
        """Under the claim, once the ledger says what is owed."""
        self.remove([name for name in self.names() if name.startswith((UNSENT, _DELIVERED))])
        with as_store_owner(self.user.store):
            remove_drafts(self.path, older_than_s=DRAFT_ABANDONED_AFTER_S)

    def remove_if_empty(self) -> None:
        with as_store_owner(self.user.store), suppress(OSError):
            self.path.rmdir()


def _read_part(file: Path) -> NodePart:
    # The sampler only writes here, and is half a MiB smaller without it.
    from gpu_metrics.model.conform import conformed_part

    with file.open("rb") as opened:
        if os.fstat(opened.fileno()).st_size > MAX_PART_BYTES:
            raise Damaged(file, f"is too large for a part: over {MAX_PART_BYTES >> 20} MiB")
        return conformed_part(formats.PART.parse(opened.read(), file), file)


def open_runs_in(user: UserFolder) -> list[OpenRun]:
    with as_store_owner(user.store):
        return runs_named(user, names_in(user.path / OPEN))


def runs_named(user: UserFolder, names: list[str]) -> list[OpenRun]:
    """Those of the names that are JOB.RESTART."""
    runs = []
    for name in names:
        job_id, _, restart = name.rpartition(".")
        if restart.isdecimal():
            runs.append(OpenRun(user, job_id, int(restart)))
    return runs
