"""Notices that a Slurm job has gone although no Epilog said so.

Asking the controller now and then would cost it more the longer and wider jobs are. So a thread
watches slurmd's own files for a hint, and only then runs the command that asks.

A node that is taken from a job under --no-kill gets no hint but that its steps end.
"""

import math
import os
import re
import threading
from contextlib import suppress
from typing import TypedDict

from gpu_metrics.base import clock, proc
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import Allocation

FIRST_PAUSE_S = 2.0
LONGEST_PAUSE_S = 30.0
# A node of several asks after this long without a step, and again whenever that time has doubled.
LEAST_STEPLESS_S = 10.0
_A_DAY_S = 86400


class Slurmd(TypedDict):
    """Where a sampler can see that its job has gone."""

    spool_dir: str
    pid_file: str
    pid: int | None  # when the job began
    orphan_command: list[str]
    # Slurm's position of each of the allocation's GPUs, if they are its own. Newer than the rest.
    gpu_positions: list[int] | None


def slurmd_of(allocation: Allocation) -> Slurmd | None:
    slurmd: Slurmd | None = allocation["slurmd"]
    return slurmd


def watch_for_job_end(allocation: Allocation) -> None:
    if slurmd := slurmd_of(allocation):
        threading.Thread(target=watch_slurmd, args=[slurmd, allocation], daemon=True).start()


def slurmd_process(pid_file: str) -> int | None:
    """Its pid, while it lives."""
    with suppress(OSError, ValueError), open(pid_file, "rb") as file:
        pid = int(file.read())
        return pid if proc.exists(pid) else None
    return None


def has_steps(slurmd: Slurmd, allocation: Allocation) -> bool:
    """A job may hold the node without any."""
    return bool(step_ids(slurmd, allocation))


def step_ids(slurmd: Slurmd, allocation: Allocation) -> set[str]:
    """Each step has a socket in the spool. The batch script's and the like have very high ids."""
    prefix = f"{allocation['node']}_{allocation['job']['id']}."
    with suppress(OSError):
        names = [name for name in os.listdir(slurmd["spool_dir"]) if name.startswith(prefix)]
        return {name.removeprefix(prefix).partition(".")[0] for name in names}
    return set()


def seems_revoked(cred_state: bytes, job_id: int, started_at: float) -> bool:
    """Whether slurmd has been told to end the job.

    Its record is the job's id, from 26.05 with a step's, and the times of revocation and creation.
    A step's credential begins alike, but its second time, the expiry, is the later one.
    """
    record = re.escape(job_id.to_bytes(4, "big")) + rb"(?:.{4}\xff\xff\xff\xfe)?(.{8})(.{8})"
    for times in re.findall(record, cred_state, re.DOTALL):
        revoked_at, created_at = (int.from_bytes(stamp, "big") for stamp in times)
        if started_at - _A_DAY_S < created_at <= revoked_at + 1 < clock.epoch_s() + _A_DAY_S:
            return True
    return False


def watch_slurmd(slurmd: Slurmd, allocation: Allocation) -> None:
    """It never returns."""
    # A hint is slurmd's pid and whether it has revoked the job. Each is followed up once.
    settled = previous = (slurmd["pid"], False)
    began_s, pause_s = clock.monotonic_s(), FIRST_PAUSE_S
    first_patience_s = _first_patience_s(allocation)
    stepless_since_s, patience_s = began_s, first_patience_s
    while True:
        clock.sleep(pause_s)
        pause_s = min(FIRST_PAUSE_S + (clock.monotonic_s() - began_s) / 10, LONGEST_PAUSE_S)
        if has_steps(slurmd, allocation):
            stepless_since_s, patience_s = clock.monotonic_s(), first_patience_s
            continue
        hint = slurmd_process(slurmd["pid_file"]), _is_revoked(slurmd, allocation)
        if hint != settled and hint != previous:
            # An Epilog that is on its way comes within moments.
            pause_s = FIRST_PAUSE_S
        elif hint != settled and _ask(slurmd["orphan_command"]):
            settled = hint
        elif hint != settled:
            pause_s = min(pause_s * 4, LONGEST_PAUSE_S)
        elif (stepless_s := clock.monotonic_s() - stepless_since_s) >= patience_s:
            patience_s = 2 * stepless_s
            _ask(slurmd["orphan_command"])
        previous = hint


def _first_patience_s(allocation: Allocation) -> float:
    """The nodes of a job of any width ask at most about once a second between them."""
    nodes = hostlist.expand(allocation["job"]["nodes"])
    if len(nodes) < 2 or allocation["node"] not in nodes:
        return math.inf
    return max(LEAST_STEPLESS_S, len(nodes)) + nodes.index(allocation["node"])


def _is_revoked(slurmd: Slurmd, allocation: Allocation) -> bool:
    with suppress(OSError), open(f"{slurmd['spool_dir']}/cred_state", "rb") as file:
        return seems_revoked(file.read(), int(allocation["job"]["id"]), allocation["started_at"])
    return False


def _ask(command: list[str]) -> bool:
    """Whether it got an answer. If the job has gone, it tells us to stop."""
    with suppress(OSError):
        # The Epilog neither kills the child nor waits for it. So it drops the driver's files
        # before our lock, which is on its input.
        descriptors = proc.own_open_files()
        actions: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_CLOSE, n) for n in descriptors if n > 2
        ]
        actions.append((os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0))
        child = os.posix_spawn(command[0], command, os.environ, file_actions=actions, setpgroup=0)
        return os.waitpid(child, 0)[1] == 0
    return False
