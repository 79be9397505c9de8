"""The one log. It goes to syslog, until a command sends it elsewhere."""

import logging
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

logger = logging.getLogger("gpu_metrics")
logger.propagate = False


class _ByLevel(logging.Handler):
    """Warnings and errors go to a function, and the rest to syslog."""

    def __init__(self, on_warning: Callable[[str], None]) -> None:
        super().__init__()
        self._on_warning = on_warning

    def handle(self, record: logging.LogRecord) -> bool:
        # Without the usual lock: a thread that is stuck in a write must not silence a watchdog.
        if record.levelno >= logging.WARNING:
            self._on_warning(record.getMessage())
        else:
            _to_syslog(syslog.LOG_INFO, record.getMessage())
        return True


def send_to(*handlers: logging.Handler, level: int | str = logging.INFO) -> None:
    """In place of wherever it went before."""
    logger.handlers = list(handlers)
    logger.setLevel(level)


def divert_to(listener: Callable[[str], None]) -> None:
    """For the warnings of a command that has a person in front of it."""
    send_to(_ByLevel(listener))


def send_to_syslog() -> None:
    divert_to(_keep_warning)


@cache
def warn_once(message: str) -> None:
    warn(message)


def warn(message: str) -> None:
    logger.warning(message)


def inform(message: str) -> None:
    """For an event that asks nothing of the administrator."""
    logger.info(message)


def _keep_warning(message: str) -> None:
    _to_syslog(syslog.LOG_WARNING, message)
    with suppress(OSError), open(RECENT_FILE, "ab") as recent:
        recent.write(f"1 {clock.epoch_s():.0f} {printable(message)}\n".encode())
        if recent.tell() > _MAX_RECENT_BYTES:
            os.replace(RECENT_FILE, f"{RECENT_FILE}.old")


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


send_to_syslog()
