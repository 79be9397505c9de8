"""The groups and home that Slurm gave the job's tasks, for writing its reports afterwards.

By then the node may not know the user: nss_slurm answers only inside a running step.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.lifeline import has_steps
from gpu_metrics.sampler.ownership import first_task_of

FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 10.0


class Identity(NamedTuple):
    groups: list[int]
    home: str | None


def watch_for_identity(allocation: Allocation, folder: SamplerFolder) -> None:
    if allocation["slurmd"] and allocation["job"]["report_dir"]:
        threading.Thread(target=_watch, args=[allocation, folder], daemon=True).start()


def read_identity(folder: SamplerFolder) -> Identity | None:
    with suppress(OSError, Failure):
        record = formats.OWNER_IDENTITY.read(folder.identity_file)
        return Identity(record["groups"], record["home"])
    return None


def _watch(allocation: Allocation, folder: SamplerFolder) -> None:
    job, slurmd, pause_s = allocation["job"], allocation["slurmd"], FIRST_PAUSE_S
    while slurmd:
        with suppress(OSError):
            if has_steps(slurmd, allocation) and (pid := first_task_of(job)):
                wants_home = str(job["report_dir"]).startswith("~")
                identity = Identity(_groups_of(pid), _home_of(pid) if wants_home else None)
                record = {"schema": formats.OWNER_IDENTITY.version, **identity._asdict()}
                write_atomically(folder.identity_file, to_json(record), 0o600, sync=False)
                return
        clock.sleep(pause_s)
        pause_s = min(pause_s * 1.3, LONGEST_PAUSE_S)


def _groups_of(pid: int) -> list[int]:
    status = Path(f"/proc/{pid}/status").read_bytes()
    return list(map(int, status.partition(b"\nGroups:")[2].partition(b"\n")[0].split()))


def _home_of(pid: int) -> str | None:
    """The user's own word, which is safe: only she, and not root, writes there."""
    entries = Path(f"/proc/{pid}/environ").read_bytes().split(b"\0")
    homes = (os.fsdecode(entry[5:]) for entry in entries if entry.startswith(b"HOME=/"))
    return next(homes, None)
