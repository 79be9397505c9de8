"""The one source of time for the sampler and the finisher. Tests replace `source`."""

import time
from typing import Protocol


class TimeSource(Protocol):
    def time(self) -> float: ...
    def monotonic(self) -> float: ...
    def sleep(self, duration_s: float, /) -> None: ...


source: TimeSource = time


def epoch_s() -> float:
    return source.time()


def monotonic_s() -> float:
    return source.monotonic()


def sleep(duration_s: float) -> None:
    source.sleep(duration_s)
