"""The sampler's sleep, which a command on standard input or a signal cuts short."""

import os
import select
import signal
from typing import Literal

from gpu_metrics.sampler.folder import STOP

STDIN = 0


class Control:
    def __init__(self) -> None:
        self._signal_pipe, write_end = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(write_end)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: None)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def sleep(self, timeout_s: float) -> Literal["timer", "request", "stop"]:
        ready, _, _ = select.select([STDIN, self._signal_pipe], [], [], timeout_s)
        if not ready:
            return "timer"
        if self._signal_pipe in ready:
            return "stop"
        lines = os.read(STDIN, 65536)
        return "stop" if not lines or STOP in lines else "request"

    def release(self) -> None:
        """Slurm's Epilog waits for the lock on this input, which otherwise goes as we exit."""
        os.close(STDIN)
