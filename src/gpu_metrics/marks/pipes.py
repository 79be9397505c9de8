"""Finds the pipes of the samplers that measure this process, and writes in them."""

import fcntl
import os
import stat
from time import monotonic

from gpu_metrics.marks import wire

# A sampler may make its pipe only after the program has begun.
LOOK_AGAIN_AFTER_S = 1.0
_MAX_COMPONENTS = 128


class Pipes:
    def __init__(self) -> None:
        self._sender = int.from_bytes(os.urandom(8), "big") % wire.MAX_SENDER
        self._inode_by_descriptor: dict[int, tuple[int, int]] = {}
        self._next_look_s = 0.0

    def is_any_open(self) -> bool:
        if not self._inode_by_descriptor and monotonic() >= self._next_look_s:
            self._next_look_s = monotonic() + LOOK_AGAIN_AFTER_S
            for path in os.environ.get(wire.PIPES_VARIABLE, "").split(":"):
                self._open(path)
            for job_id in _slurm_job_ids():
                if self._open(f"{wire.SLURM_FOLDER}/{job_id}"):
                    break
        return bool(self._inode_by_descriptor)

    def send(self, *fields: bytes) -> bool:
        """False if no pipe had room."""
        line, is_sent = wire.line(self._sender, monotonic(), *fields), False
        for descriptor, inode in list(self._inode_by_descriptor.items()):
            try:
                # The program may have closed it, and given its number to a file of its own.
                if _inode_of(os.fstat(descriptor)) == inode:
                    os.write(descriptor, line)
                    is_sent = True
                    continue
            except BlockingIOError:
                continue
            except OSError:
                pass
            del self._inode_by_descriptor[descriptor]
        return is_sent

    def _open(self, path: str) -> bool:
        try:
            status = os.stat(path)
            if not stat.S_ISFIFO(status.st_mode):
                return False
            if _inode_of(status) not in self._inode_by_descriptor.values():
                # Both ways, so that the sampler's end can never cost the program a SIGPIPE.
                descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
                self._inode_by_descriptor[descriptor] = _inode_of(status)
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, self._sender)
        except OSError:
            return False
        return True


def _inode_of(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _slurm_job_ids() -> range:
    """A step across a heterogeneous job gives all its tasks the id of the first component."""
    job_id, size = os.environ.get("SLURM_JOB_ID", ""), os.environ.get("SLURM_HET_SIZE", "")
    if not job_id.isdecimal():
        return range(0)
    count = min(int(size), _MAX_COMPONENTS) if size.isdecimal() else 1
    return range(int(job_id), int(job_id) + count)
