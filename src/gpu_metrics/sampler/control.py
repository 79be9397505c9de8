"""The sampler's sleep, which a command on standard input or a signal cuts short."""

import fcntl
import os
import select
import signal
import threading
from typing import Literal

from gpu_metrics.base import clock
from gpu_metrics.sampler.folder import STOP

STDIN = 0
DEADLINE_S = 5.0


def exit_soon_after_hangup() -> None:
    """Even from a driver call that never returns, once nobody is left to write to our input."""

    def exit_after_hangup() -> None:
        hangup = select.poll()
        hangup.register(STDIN, select.POLLHUP)
        hangup.poll()
        clock.sleep(DEADLINE_S)
        os._exit(1)

    # A pipe that is open both ways never hangs up. There the finisher is the deadline.
    if fcntl.fcntl(STDIN, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
        threading.Thread(target=exit_after_hangup, daemon=True).start()


class ControlPipe:
    def __init__(self) -> None:
        self._signal_pipe, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        exit_soon_after_hangup()

    def sleep(self, timeout_s: float) -> Literal["timer", "request", "stop", "signal"]:
        ready, _, _ = select.select([STDIN, self._signal_pipe], [], [], timeout_s)
        if not ready:
            return "timer"
        if self._signal_pipe in ready:
            return "signal"
        lines = os.read(STDIN, 65536)
        return "stop" if not lines or STOP in lines else "request"

    def release(self) -> None:
        """A hook may be waiting for the lock on this input, which otherwise goes as we exit."""
        # First whatever the driver's library has left open.
        signal.set_wakeup_fd(-1)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.close(STDIN)
