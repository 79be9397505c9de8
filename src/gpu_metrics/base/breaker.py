"""Stops calling what keeps failing, so that a queue of runs does not wait out a time limit each."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure

SLOW_S = 5
MAX_FAILURES_IN_A_ROW = 5
REST_S = 60


class Breaker:
    """One slow failure trips it, and so do several quick ones. It lasts as long as its process."""

    def __init__(self) -> None:
        self._failure: Failure | None = None
        self._failures_in_a_row = 0
        self._rests_until_s = -math.inf

    def tripped_by(self) -> Failure | None:
        return self._failure if clock.monotonic_s() < self._rests_until_s else None

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """While it is tripped, this raises the last failure again and runs nothing."""
        if failure := self.tripped_by():
            raise failure
        began_s = clock.monotonic_s()
        try:
            yield
        except Failure as failure:
            self._failure = failure
            self._failures_in_a_row += 1
            is_slow = clock.monotonic_s() - began_s >= SLOW_S
            if is_slow or self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                self._rests_until_s = clock.monotonic_s() + REST_S
            raise
        self._failures_in_a_row = 0
