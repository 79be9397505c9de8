"""Reads a file that a person has named, which may be huge, a device or a pipe."""

import os
import select
import time
from pathlib import Path

from gpu_metrics.base.errors import Failure

PIPE_WAIT_S = 5
_CHUNK_BYTES = 1 << 20


def read_limited(file: Path, max_bytes: int, what: str, pipe_wait_s: float = PIPE_WAIT_S) -> bytes:
    """`what` names the kind of file, as in "a policy"."""
    until_s = time.monotonic() + pipe_wait_s
    content = bytearray()
    with open(file, "rb", buffering=0, opener=_open_without_waiting) as opened:
        check_bytes(file, os.fstat(opened.fileno()).st_size, max_bytes, what)
        readable = select.poll()
        readable.register(opened, select.POLLIN)
        # A plain file is always ready, so a slow disk is waited for.
        while readable.poll(max(0, until_s - time.monotonic()) * 1000):
            if not (chunk := os.read(opened.fileno(), _CHUNK_BYTES)):
                return bytes(content)
            content += chunk
            check_bytes(file, len(content), max_bytes, what)
    raise Failure(f"{file} is not a plain file, and did not end within {pipe_wait_s:g} s")


def check_bytes(file: Path, size_bytes: int, max_bytes: int, what: str) -> None:
    if size_bytes > max_bytes:
        raise Failure(f"{file} is too large for {what}: over {size_text(max_bytes)}")


def size_text(limit_bytes: int) -> str:
    return f"{limit_bytes >> 20:,} MiB" if limit_bytes >> 20 else f"{limit_bytes >> 10} KiB"


def _open_without_waiting(path: str, flags: int) -> int:
    """A named pipe would wait for a writer."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOCTTY)
