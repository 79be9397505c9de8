"""Waiting, with an end: for what can only be polled, and for calls that may never return."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure

T = TypeVar("T")


class NoAnswer(Failure):
    pass


def wait_until(condition: Callable[[], bool], deadline_s: float, max_pause_s: float = 1) -> bool:
    """Whether it came true by then. The deadline is on the monotonic clock."""
    pause_s = min(0.01, max_pause_s)
    while not condition():
        left_s = deadline_s - clock.monotonic_s()
        if left_s <= 0:
            return False
        clock.sleep(min(pause_s, left_s))
        pause_s = min(pause_s * 1.3, max_pause_s)
    return True


def in_time(work: Callable[[], T], timeout_s: float, whom: object) -> T:
    """A call that is stuck in a driver or a file system is left behind, in a thread."""
    results: list[T] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(timeout_s)
    if errors:
        raise errors[0]
    if not results:
        raise NoAnswer(f"{whom} did not answer in {timeout_s:g} s")
    return results[0]


@contextmanager
def exit_if_stuck(timeout_s: float, last_words: Callable[[], None]) -> Iterator[None]:
    """For work that is safe to kill. A hung mount lets through no signal that Python handles."""

    def give_up() -> None:
        last_words()
        os._exit(1)

    timer = threading.Timer(timeout_s, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
