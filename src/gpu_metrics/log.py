"""Syslog, for the processes that have no terminal."""

import syslog
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_metrics.errors import describe
from gpu_metrics.text import printable


def warn(message: str) -> None:
    syslog.openlog("gpu-metrics", syslog.LOG_PID, syslog.LOG_DAEMON)
    syslog.syslog(syslog.LOG_WARNING, printable(message))


@contextmanager
def failure_logged(context: str) -> Iterator[None]:
    """Log an exception as one line and go on: nobody would see a traceback."""
    try:
        yield
    except Exception as error:
        warn(f"{context}: {describe(error)}")
