"""Reads what the job's processes write in their pipe. Root trusts none of it."""

import fcntl
import math
import os
import struct
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.text import printable
from gpu_metrics.marks import wire

# The most that Linux gives without privilege. It takes memory only as it fills.
PIPE_BYTES = 1 << 20
MAX_LINES_PER_S = 1000
# What a pause may save up. A program's first lines may also come before the sampler is ready.
_MAX_SAVED_S, _FIRST_SAVED_S = 10, 5
_MAX_LINE_BYTES = 1024
_FLOCK = struct.Struct("hhqqi0q")


class MarksLine(NamedTuple):
    time_s: float  # monotonic
    sender: int
    kind: bytes
    names: tuple[str, ...]
    amount: float


class MarksPipe:
    def __init__(self, path: Path) -> None:
        """Raises OSError if the job has none. No user can change what `path` leads to."""
        self._path = path.resolve()
        self._descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        with suppress(OSError):
            fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, PIPE_BYTES)
        self._allowed_lines, self._read_at_s = float(_FIRST_SAVED_S * MAX_LINES_PER_S), 0.0
        self.has_overflowed = self.has_bad_lines = False

    def read(self, now_s: float) -> list[MarksLine]:
        """In order of time. Of too many, the newest are kept, since they tell the present state."""
        earned = (now_s - self._read_at_s) * MAX_LINES_PER_S
        self._allowed_lines = min(self._allowed_lines + earned, _MAX_SAVED_S * MAX_LINES_PER_S)
        self._read_at_s = now_s
        try:
            content = os.read(self._descriptor, PIPE_BYTES)
        except BlockingIOError:
            return []
        allowed = int(self._allowed_lines)
        lines = content.removesuffix(b"\n").rsplit(b"\n", allowed)
        if len(lines) > allowed:
            del lines[0]
            self.has_overflowed = True
        # A pipe that is all but full has turned lines away.
        self.has_overflowed |= len(content) > 0.95 * PIPE_BYTES
        self._allowed_lines -= len(lines)
        messages = [message for line in lines if (message := _parsed(line))]
        self.has_bad_lines |= len(messages) < len(lines)
        return sorted(messages, key=lambda message: message.time_s)

    def is_alive(self, sender: int) -> bool:
        """By its lock, since a pid means nothing outside a container."""
        asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, sender, 1, 0)
        found = _FLOCK.unpack(fcntl.fcntl(self._descriptor, fcntl.F_OFD_GETLK, asked))
        return bool(found[0] != fcntl.F_UNLCK)

    def close(self) -> None:
        with suppress(OSError):
            # Unless the job has been requeued, and its next run has a new one.
            if os.path.samestat(self._path.stat(), os.fstat(self._descriptor)):
                self._path.unlink()
        os.close(self._descriptor)


def _parsed(line: bytes) -> MarksLine | None:
    if len(line) > _MAX_LINE_BYTES:
        return None
    try:
        form, sender_text, time_text, kind, *fields = line.split(b"\t")
        sender, time_s = int(sender_text), float(time_text)
        amount = float(fields.pop()) if kind in (wire.ADD, wire.SKIP) else 0.0
    except (ValueError, IndexError):
        return None
    is_good = (
        form == wire.FORMAT
        and 0 <= sender < wire.MAX_SENDER
        and math.isfinite(time_s)
        and 0 <= amount <= wire.MAX_AMOUNT
        and len(fields) in _NAME_COUNTS.get(kind, ())
        and all(0 < len(field) <= wire.MAX_NAME_BYTES for field in fields)
    )
    if not is_good:
        return None
    return MarksLine(time_s, sender, kind, tuple(map(_as_text, fields)), amount)


_NAME_COUNTS = {
    wire.IN: range(wire.MAX_DEPTH + 1),
    wire.ADD: (1,),
    wire.SKIP: (1,),
    wire.MARK: (0, 1),
}


def _as_text(field: bytes) -> str:
    return printable(field.decode(errors="replace"))[: wire.MAX_NAME_BYTES]
