"""A user's packs, and which of them has a run.

A run may be in a folder and in packs at once: while it is moved, and after it was merged again.
The folder's copy then counts, or else the one that was stored last. A run is always in its new
place before it leaves the old one, so a reader who finds a pack gone looks again.
"""

import errno
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from gpu_metrics.base import log
from gpu_metrics.base.files import Damaged, names_in
from gpu_metrics.base.nfs import despite_stale_handle
from gpu_metrics.model.conform import conformed_summary
from gpu_metrics.model.older_summary import read_summary
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.pack_file import (
    Pack,
    PackedRun,
    has_number,
    number_of,
    pack_named,
    runs_in,
)

T = TypeVar("T")

# In a user's folder, beside those of her jobs.
PACKS = "packs"


def packs_of(user: UserFolder) -> list[Pack]:
    """The earliest month first. It opens none. A pack never changes, but another may replace it."""
    folder = user.path / PACKS
    with as_store_owner(user.store):
        names = names_in(folder)
    return [pack for name in names if (pack := pack_named(folder, name))]


def measured_runs_in(user: UserFolder, pack: Pack) -> list[PackedRun]:
    """It raises FileNotFoundError if the pack has gone, as does `summary_of`."""
    with as_store_owner(user.store):
        return [run for run in runs_in(pack) if not run.is_declined]


def summary_of(user: UserFolder, run: PackedRun) -> JobSummary:
    """That very copy's, whether or not it is the one that counts."""
    with as_store_owner(user.store):
        file = run.file(run.main_member)
    return conformed_summary(read_summary(file), file)


def newest_copies(runs: Iterable[PackedRun]) -> dict[str, PackedRun]:
    """By place."""
    return {run.place: run for run in sorted(runs, key=lambda run: run.stored_at)}


@contextmanager
def unless_gone() -> Iterator[None]:
    """Passes over what has been removed, which NFS may tell as a stale handle."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):
            raise


class PackSearch:
    """The runs that `pick` takes from each pack. It asks about no pack twice."""

    def __init__(
        self,
        user: UserFolder,
        pick: Callable[[Pack], Iterable[PackedRun]],
        on_damage: Callable[[str], None] = log.warn_once,
    ) -> None:
        self._user, self._pick, self._on_damage = user, pick, on_damage
        self._asked: set[Pack] = set()
        self._found: list[PackedRun] = []

    def runs(self) -> dict[str, PackedRun]:
        """By place, with those that earlier calls found."""
        while packs := [pack for pack in packs_of(self._user) if pack not in self._asked]:
            self._asked.update(packs)
            gone = [pack for pack in packs if not self._could_ask(pack)]
            if not gone:
                break
        return newest_copies(self._found)

    def _could_ask(self, pack: Pack) -> bool:
        with as_store_owner(self._user.store), unless_gone():
            try:
                self._found += self._pick(pack)
            except Damaged as damage:
                self._on_damage(str(damage))
            return True
        return False


def search_by_number(
    user: UserFolder,
    job_id: str,
    is_wanted: Callable[[PackedRun], bool],
    on_damage: Callable[[str], None] = log.warn_once,
) -> PackSearch:
    """For runs whose raw or display id begins with the same number as that one."""

    def pick(pack: Pack) -> Iterable[PackedRun]:
        return filter(is_wanted, runs_in(pack)) if has_number(pack, number_of(job_id)) else ()

    return PackSearch(user, pick, on_damage)


def search_stored_since(
    user: UserFolder, since: float, on_damage: Callable[[str], None]
) -> PackSearch:
    """For measured runs. A pack is younger than its runs, so older ones need not be opened."""

    def pick(pack: Pack) -> Iterable[PackedRun]:
        runs = measured_runs_in(user, pack) if pack.path.stat().st_mtime >= since else []
        return (run for run in runs if run.stored_at >= since)

    return PackSearch(user, pick, on_damage)


def packed_copy(user: UserFolder, job: str, name: str) -> PackedRun | None:
    search = search_by_number(user, job, lambda run: run.job == job and run.name == name)
    return search.runs().get(f"{job}/{name}")


def read_wherever(
    user: UserFolder, file: Path, read: Callable[[Path], T], packed: PackedRun | None = None
) -> T:
    """Reads a run's file from its folder, or else from a pack. `packed` saves the search."""
    member = file.relative_to(user.path)
    with as_store_owner(user.store):
        with unless_gone():
            return despite_stale_handle(file, read)
        tried = None
        while (packed := packed or packed_copy(user, *member.parts[:2])) not in (None, tried):
            with unless_gone():
                if packed and str(member) in packed.members:
                    return read(packed.file(str(member)))
            tried, packed = packed, None
        # It may have been unpacked meanwhile.
        return despite_stale_handle(file, read)
