"""The pace of a command that runs until it is told to stop."""

import os
import select
import signal
import time
from collections.abc import Iterator

_LONGEST_WAIT_S = 86400


class Ticker:
    """TERM and Ctrl-C end its sleep, and never the work in hand. A second Ctrl-C does."""

    def __init__(self) -> None:
        self.is_stopped = False
        self._is_woken = False
        self._alarm, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)

    def tick_on(self, number: signal.Signals) -> None:
        def wake(*_: object) -> None:
            self._is_woken = True

        signal.signal(number, wake)

    def sleep(self, duration_s: float) -> bool:
        """Whether to go on."""
        until_s = time.monotonic() + duration_s
        while (
            not (self.is_stopped or self._is_woken) and (left_s := until_s - time.monotonic()) > 0
        ):
            if select.select([self._alarm], [], [], min(left_s, _LONGEST_WAIT_S))[0]:
                os.read(self._alarm, 256)
        self._is_woken = False
        return not self.is_stopped

    def wait_for_input(self, descriptor: int) -> bool:
        """Whether to go on."""
        while not self.is_stopped:
            if descriptor in select.select([self._alarm, descriptor], [], [])[0]:
                return True
            os.read(self._alarm, 256)
        return False

    def ticks(self, interval_s: float) -> Iterator[None]:
        """At once, and then without drift. Ticks that slow work has missed are left out."""
        began_s = time.monotonic()
        yield
        while self.sleep(interval_s - (time.monotonic() - began_s) % interval_s):
            yield

    def _stop(self, *_: object) -> None:
        self.is_stopped = True
        signal.signal(signal.SIGINT, signal.SIG_DFL)
