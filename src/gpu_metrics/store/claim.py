"""One merger at a time for a run: two writers of one job's record can kill slurmdbd.

Likewise one writer at a time for a cluster's index.

A claim is a folder, since mkdir is atomic on NFS and Lustre and flock may not be. A dead holder's
claim is not broken but succeeded by the next number, so that mkdir settles that race too. Who holds
it never rests on a listing, which may be stale.
"""

import itertools
import os
import shutil
import signal
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import names_in, to_json, write_atomically
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.base.proc import pid_space
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.open_runs import OpenRun

HOLDER_DEADLINE_S = 240
STALE_AFTER_S = 900


class ClaimHeld(Failure):
    pass


class Overdue(Exception):
    """Neither a Failure nor an OSError, which the holder's own work may catch and pass over."""


@contextmanager
def claimed(open_run: OpenRun) -> Iterator[None]:
    store = open_run.user.store
    number = _take(open_run.path, store, _is_dead, _try_to_sign)
    previous_handler = signal.signal(signal.SIGALRM, _give_up)
    # Repeated, in case the holder was in a site's template, whose failures it passes over.
    signal.setitimer(signal.ITIMER_REAL, HOLDER_DEADLINE_S, 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
        _release(open_run.path, store, number, open_run.names)
        open_run.remove_if_empty()


@contextmanager
def claimed_for_long(folder: Path, store: StoreSpec) -> Iterator[Callable[[], None]]:
    """For work of any length. Yields what its holder must call every few minutes.

    That raises ClaimHeld if she was so slow that another has taken over.
    """
    # Nothing that it starts writes there, so only the process itself counts.
    identity = {"pid": os.getpid(), "token": os.urandom(8).hex()}
    number = _take(folder, store, _is_dead_or_unsigned, lambda claim: _sign(claim, identity))
    claim = _claim(folder, number)

    def is_ours() -> bool:
        with as_store_owner(store), suppress(FileNotFoundError, Failure):
            revalidate(folder)
            is_signed = formats.CLAIM.read(claim / "holder").get("token") == identity["token"]
            return is_signed and not _claim(folder, number + 1).exists()
        return False

    def renew() -> None:
        if not is_ours():
            raise ClaimHeld("another process has taken over")
        with as_store_owner(store):
            _sign(claim, identity)

    try:
        # A rival may have come before the signature.
        renew()
        yield renew
    finally:
        if is_ours():
            _release(folder, store, number, lambda: names_in(folder))


def _claim(folder: Path, number: int) -> Path:
    return folder / f"claim-{number}"


def _take(
    folder: Path, store: StoreSpec, is_dead: Callable[[Path], bool], sign: Callable[[Path], None]
) -> int:
    with as_store_owner(store), suppress(FileNotFoundError):
        for number in itertools.count():
            claim = _claim(folder, number)
            try:
                claim.mkdir()
            except FileExistsError:
                if is_dead(claim):
                    continue
                break
            # A holder may have cleared the dead ones meanwhile, and a rival begun anew.
            with suppress(FileNotFoundError):
                if all(is_dead(_claim(folder, earlier)) for earlier in range(number)):
                    sign(claim)
                    return number
            claim.rmdir()
            break
    raise ClaimHeld("another process is finishing it")


def _sign(claim: Path, identity: Mapping[str, object]) -> None:
    holder = {
        "schema": formats.CLAIM.version,
        "taken_at": clock.epoch_s(),
        "host": pid_space(),
        "group": os.getpgrp(),
        **identity,
    }
    write_atomically(claim / "holder", to_json(holder), sync=False)


def _try_to_sign(claim: Path) -> None:
    """Unsigned, as on a full store, it still holds."""
    with suppress(OSError):
        _sign(claim, {})


def _is_dead_or_unsigned(claim: Path) -> bool:
    return not (claim / "holder").exists() or _is_dead(claim)


def _is_dead(claim: Path) -> bool:
    """At once on the holder's own host. Its group includes any sacctmgr that it left running."""
    try:
        holder = formats.CLAIM.read(claim / "holder")
        # By the holder's clock, which Slurm keeps near ours. The file server's may be anywhere.
        taken_at = float(holder["taken_at"])
        if holder["host"] == pid_space() and "pid" in holder:
            os.kill(holder["pid"], 0)
        elif holder["host"] == pid_space():
            os.killpg(holder["group"], 0)
    except ProcessLookupError:
        return True
    except (OSError, Failure, LookupError, TypeError, ValueError):
        taken_at = claim.stat().st_mtime
    return clock.epoch_s() - taken_at > STALE_AFTER_S


def _release(
    folder: Path, store: StoreSpec, number: int, list_names: Callable[[], Iterable[str]]
) -> None:
    """From the lowest up, so that whoever takes ours next finds the earlier ones gone."""
    with as_store_owner(store), suppress(OSError):
        # Left by a holder that died in this very function.
        for name in list_names():
            later = name.removeprefix("claim-")
            if later.isdecimal() and int(later) > number:
                with suppress(FileNotFoundError):
                    if _is_dead(folder / name):
                        shutil.rmtree(folder / name)
    with as_store_owner(store), suppress(OSError):
        for released in range(number + 1):
            with suppress(FileNotFoundError):
                (_claim(folder, released) / "holder").unlink()
            shutil.rmtree(_claim(folder, released), ignore_errors=True)


def _give_up(*_: object) -> None:
    raise Overdue(f"not finished after {HOLDER_DEADLINE_S} s")
