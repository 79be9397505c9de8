"""Replaces packs by others: to add runs, to join packs that share some, and for retention.

A pack is removed only once a newer one, under a name of its own, has all that is to be kept. So two
sweeps cannot lose a run between them. The claim only spares them from packing it twice.
"""

import shutil
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.base.files import make_subfolder, remove_drafts, set_mode
from gpu_metrics.store.claim import ClaimHeld, Overdue, claimed
from gpu_metrics.store.layout import OPEN, UserFolder
from gpu_metrics.store.open_runs import OpenRun
from gpu_metrics.store.pack_file import DamagedPack, Pack, PackedRun, month_of, runs_in
from gpu_metrics.store.pack_writer import RunToPack, write_pack
from gpu_metrics.store.packs import PACKS, newest_copies, packs_of, unless_gone

# In the folder of packs: a packed run's folder on its way out, whose name ends in its job's.
DISCARDED_PREFIX = ".discarded-"


class _PlaceOfClaim(OpenRun):
    """Its name is no run's, so that nobody takes it for one."""

    def __init__(self, user: UserFolder) -> None:
        super().__init__(user, PACKS, 0)
        self.path = user.path / OPEN / PACKS


@contextmanager
def packs_claimed(user: UserFolder) -> Iterator[None]:
    """Raises ClaimHeld if another sweep is changing the user's packs."""
    place = _PlaceOfClaim(user)
    place.prepare()
    try:
        with claimed(place):
            make_subfolder(user.path / PACKS)
            # A kill may have left it with the umask's mode.
            set_mode(user.path / PACKS, 0o755)
            remove_drafts(user.path / PACKS)
            yield
    except Overdue as overdue:
        raise Failure(f"a pack in {user.path / PACKS} was {overdue}") from None


def has_leftovers(user: UserFolder) -> bool:
    """A claim, a draft or a discarded folder, as a sweep leaves that is killed."""
    return _PlaceOfClaim(user).path.exists() or any((user.path / PACKS).glob(".d*"))


def remove_discarded(path: Path) -> None:
    """A run's folder, or a declined run's file. Another sweep may be at it too."""
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


class MonthOfPacks:
    """A user's sound packs of one month. Changing them takes `packs_claimed`."""

    def __init__(self, user: UserFolder, month: str, on_damage: Callable[[str], None]) -> None:
        self._user, self._month, self._on_damage = user, month, on_damage
        self.runs_by_pack: dict[Pack, list[PackedRun]] = {}
        for pack in packs_of(user):
            if pack.month == month:
                with failure_told(on_damage), unless_gone():
                    self.runs_by_pack[pack] = runs_in(pack)

    def replace(
        self,
        packs: list[Pack],
        added: Iterable[RunToPack] = (),
        is_kept: Callable[[PackedRun], bool] = lambda _: True,
    ) -> bool:
        """False, with nothing changed, if one proves damaged. That one is left out from then on."""
        old_runs = [run for pack in packs for run in self.runs_by_pack[pack]]
        kept = filter(is_kept, newest_copies(old_runs).values())
        runs = {run.place: RunToPack.of_packed(run) for run in kept}
        for run in added:
            # A run that is merged again gets back only the files that a merge writes.
            earlier = runs[run.place].sources if run.place in runs else {}
            runs[run.place] = run._replace(sources=earlier | run.sources)
        try:
            for old_run in old_runs:
                for member in old_run.members:
                    old_run.read(member)
        except DamagedPack as damage:
            self._on_damage(str(damage))
            del self.runs_by_pack[old_run.pack]
            return False
        if runs:
            new = write_pack(self._user.path / PACKS, self._month, list(runs.values()))
            self.runs_by_pack[new] = runs_in(new)
        for pack in packs:
            pack.path.unlink(missing_ok=True)
            del self.runs_by_pack[pack]
        return True

    def join_overlapping(self) -> None:
        """A sweep that is killed may leave both a pack and the one that replaces it."""
        while pair := self._overlapping_pair():
            self.replace(pair)

    def _overlapping_pair(self) -> list[Pack]:
        holders: dict[str, Pack] = {}
        for pack, runs in self.runs_by_pack.items():
            for run in runs:
                if holders.setdefault(run.place, pack) != pack:
                    return [holders[run.place], pack]
        return []


def remove_packed_runs(
    user: UserFolder, cutoff: float, owed_jobs: Container[str], on_damage: Callable[[str], None]
) -> int:
    """Those that ended before then. It counts the measured ones that have no folder as well."""

    def is_kept(run: PackedRun) -> bool:
        return run.ended_at >= cutoff or run.job in owed_jobs

    removed, on_damage = 0, cache(on_damage)
    for month in sorted({pack.month for pack in packs_of(user)}):
        if month > month_of(max(cutoff, 0)):
            break
        packs = MonthOfPacks(user, month, on_damage)
        before = _places_only_in(user, packs)
        # Without the claim, which a full store would refuse.
        for pack, runs in list(packs.runs_by_pack.items()):
            if not any(map(is_kept, runs)):
                with unless_gone():
                    packs.replace([pack], is_kept=is_kept)
        if not all(is_kept(run) for runs in packs.runs_by_pack.values() for run in runs):
            with failure_told(on_damage), suppress(ClaimHeld), packs_claimed(user), unless_gone():
                _thin_out(MonthOfPacks(user, month, on_damage), is_kept)
        removed += len(before - _places_only_in(user, MonthOfPacks(user, month, on_damage)))
    return removed


def _thin_out(packs: MonthOfPacks, is_kept: Callable[[PackedRun], bool]) -> None:
    packs.join_overlapping()
    for pack, runs in list(packs.runs_by_pack.items()):
        if not all(map(is_kept, runs)):
            packs.replace([pack], is_kept=is_kept)


def _places_only_in(user: UserFolder, packs: MonthOfPacks) -> set[str]:
    runs = (run for runs in packs.runs_by_pack.values() for run in runs if not run.is_declined)
    return {run.place for run in runs if not (user.path / run.main_member).exists()}
