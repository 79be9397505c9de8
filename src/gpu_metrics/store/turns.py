"""Shares out work among all the hosts that mount the store. A lapse here costs only load."""

import os
import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_metrics.base import clock, proc
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_subfolder
from gpu_metrics.base.proc import pid_space
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.layout import file_name, prepare_cluster
from gpu_metrics.store.mount import check_there

AT_A_TIME = 4
MAX_WAIT_S = 90
# Twice the time limit of a Slurm command.
STALE_AFTER_S = 60
_LONGEST_PAUSE_S = 2.0


class NoTurn(Failure):
    pass


@contextmanager
def turn(store: StoreSpec, cluster: str) -> Iterator[None]:
    """Waits until fewer than AT_A_TIME of the cluster's finishers are inside."""
    deadline_s, pause_s = clock.monotonic_s() + MAX_WAIT_S, 0.05
    while not (seat := _take_seat(store, cluster)):
        if clock.monotonic_s() > deadline_s:
            raise NoTurn(f"accounting is busy: no turn came in {MAX_WAIT_S} s")
        clock.sleep(random.uniform(0, pause_s))
        pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)
    try:
        yield
    finally:
        with as_store_owner(store), suppress(OSError):
            seat.unlink()


def is_due(store: StoreSpec, cluster: str, chore: str, period_s: float) -> bool:
    """Whether no host has begun that chore for so long. The caller then counts as having begun."""
    stamp = _folder(store, cluster) / chore
    check_there(store)
    with as_store_owner(store):
        with suppress(FileNotFoundError):
            if abs(clock.epoch_s() - stamp.stat().st_mtime) < period_s:
                return False
        # Where nothing was ever stored there is nothing to do.
        if not stamp.parent.parent.is_dir():
            return False
        make_subfolder(stamp.parent)
        make_subfolder(stamp)
        os.utime(stamp, (clock.epoch_s(),) * 2)
    return True


def _folder(store: StoreSpec, cluster: str) -> Path:
    return Path(store["root"], file_name(cluster), ".turns")


def _take_seat(store: StoreSpec, cluster: str) -> Path | None:
    folder = _folder(store, cluster)
    prepare_cluster(store, cluster)
    with as_store_owner(store):
        make_subfolder(folder)
        seats = [folder / f"seat-{n}" for n in random.sample(range(AT_A_TIME), AT_A_TIME)]
        for seat in seats:
            # A link, so that one step both takes the seat and says by whom.
            with suppress(FileExistsError):
                seat.symlink_to(
                    f"{formats.SEAT.version} {clock.epoch_s():.0f} {os.getpid()} {pid_space()}"
                )
                return seat
        with suppress(OSError):
            if _is_abandoned(os.readlink(seats[0])):
                seats[0].unlink()
    return None


def _is_abandoned(holder: str) -> bool:
    with suppress(ValueError):
        _, taken_at, pid, space = holder.split(" ", 3)
        is_dead = space == pid_space() and not proc.exists(int(pid))
        return is_dead or abs(clock.epoch_s() - int(taken_at)) > STALE_AFTER_S
    return True
