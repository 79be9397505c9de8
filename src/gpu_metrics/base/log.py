"""Syslog, for the processes that have no terminal."""

import os
import syslog
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache

from gpu_metrics.base import clock
from gpu_metrics.base.errors import describe
from gpu_metrics.base.text import printable

# For `doctor`. Only root on a Slurm node can write it, and the hooks do so too.
# Each line holds the format's number, epoch seconds and the message.
RECENT_FILE = "/run/gpu-metrics/node/warnings"
_MAX_RECENT_BYTES = 1 << 16

_listeners: list[Callable[[str], None]] = []


def divert_to(listener: Callable[[str], None]) -> None:
    """For a command that has a person in front of it."""
    _listeners.append(listener)


@cache
def warn_once(message: str) -> None:
    warn(message)


def warn(message: str) -> None:
    if _listeners:
        _listeners[-1](message)
        return
    _to_syslog(syslog.LOG_WARNING, message)
    with suppress(OSError), open(RECENT_FILE, "ab") as recent:
        recent.write(f"1 {clock.epoch_s():.0f} {printable(message)}\n".encode())
        if recent.tell() > _MAX_RECENT_BYTES:
            os.replace(RECENT_FILE, f"{RECENT_FILE}.old")


def inform(message: str) -> None:
    """For an event that asks nothing of the administrator."""
    _to_syslog(syslog.LOG_INFO, message)


def _to_syslog(level: int, message: str) -> None:
    syslog.openlog("gpu-metrics", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(level, printable(message))


def recent_warnings() -> list[tuple[int, str]]:
    """Epoch seconds and message, oldest first."""
    lines: list[str] = []
    for name in (f"{RECENT_FILE}.old", RECENT_FILE):
        with suppress(FileNotFoundError), open(name, errors="replace") as file:
            lines += file.read().splitlines()
    rows = [line.split(" ", 2) for line in lines]
    return [(int(row[1]), row[2]) for row in rows if row[2:] and row[1].isdecimal()]


@contextmanager
def failure_logged(context: str) -> Iterator[None]:
    """Log an exception as one line and go on: nobody would see a traceback."""
    try:
        yield
    except Exception as error:
        warn(f"{context}: {describe(error)}")
