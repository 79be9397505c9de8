"""`gpu-metrics`, where the pause before each live reading lasts 1000 s for it and the stand-in.

A rate is then exact, however long the process waits for a core between a counter and the clock.
"""

import ctypes
import time

from gpu_metrics.base import clock
from gpu_metrics.cli.main import main
from gpu_metrics.live import poller

LEAP_S = 1000


class LeapingClock:
    leapt_s = 0

    def time(self):
        return time.time() + self.leapt_s

    def monotonic(self):
        return time.monotonic() + self.leapt_s

    def sleep(self, _duration_s):
        ctypes.CDLL("libnvidia-ml.so.1").standin_skip(ctypes.c_double(LEAP_S))
        self.leapt_s += LEAP_S


clock.source = LeapingClock()
poller.MAX_GAP_S = -1
main()
