"""One merger at a time for a run: two writers of one job's record can kill slurmdbd.

A claim is a folder, since mkdir is atomic on NFS and Lustre and flock may not be. A dead holder's
claim is not broken but succeeded by the next number, so that mkdir settles that race too. Who holds
it never rests on a listing, which may be stale.
"""

import itertools
import os
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.base.proc import pid_space
from gpu_metrics.model import formats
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
    number = _take(open_run)
    previous_handler = signal.signal(signal.SIGALRM, _give_up)
    # Repeated, in case the holder was in a site's template, whose failures it passes over.
    signal.setitimer(signal.ITIMER_REAL, HOLDER_DEADLINE_S, 10)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
        _release(open_run, number)
        open_run.remove_if_empty()


def _claim(open_run: OpenRun, number: int) -> Path:
    return open_run.path / f"claim-{number}"


def _take(open_run: OpenRun) -> int:
    with as_store_owner(open_run.user.store), suppress(FileNotFoundError):
        for number in itertools.count():
            claim = _claim(open_run, number)
            try:
                claim.mkdir()
            except FileExistsError:
                if _is_dead(claim):
                    continue
                break
            # A holder may have cleared the dead ones meanwhile, and a rival begun anew.
            with suppress(FileNotFoundError):
                if all(_is_dead(_claim(open_run, earlier)) for earlier in range(number)):
                    _sign(claim)
                    return number
            claim.rmdir()
            break
    raise ClaimHeld("another process is finishing it")


def _sign(claim: Path) -> None:
    holder = {
        "schema": formats.CLAIM.version,
        "taken_at": clock.epoch_s(),
        "host": pid_space(),
        "group": os.getpgrp(),
    }
    # Unsigned, as on a full store, it still holds.
    with suppress(OSError):
        write_atomically(claim / "holder", to_json(holder), sync=False)


def _is_dead(claim: Path) -> bool:
    """At once on the holder's own host. Its group includes any sacctmgr that it left running."""
    try:
        holder = formats.CLAIM.read(claim / "holder")
        # By the holder's clock, which Slurm keeps near ours. The file server's may be anywhere.
        taken_at = float(holder["taken_at"])
        if holder["host"] == pid_space():
            os.killpg(holder["group"], 0)
    except ProcessLookupError:
        return True
    except (OSError, Failure, LookupError, TypeError, ValueError):
        taken_at = claim.stat().st_mtime
    return clock.epoch_s() - taken_at > STALE_AFTER_S


def _release(open_run: OpenRun, number: int) -> None:
    """From the lowest up, so that whoever takes ours next finds the earlier ones gone."""
    with as_store_owner(open_run.user.store), suppress(OSError):
        # Left by a holder that died in this very function.
        for name in open_run.names():
            later = name.removeprefix("claim-")
            if later.isdecimal() and int(later) > number:
                with suppress(FileNotFoundError):
                    if _is_dead(open_run.path / name):
                        shutil.rmtree(open_run.path / name)
    with as_store_owner(open_run.user.store), suppress(OSError):
        for released in range(number + 1):
            with suppress(FileNotFoundError):
                (_claim(open_run, released) / "holder").unlink()
            shutil.rmtree(_claim(open_run, released), ignore_errors=True)


def _give_up(*_: object) -> None:
    raise Overdue(f"not finished after {HOLDER_DEADLINE_S} s")
