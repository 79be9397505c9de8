"""The real sampler beside program.py, both on a clock that runs faster. Usage: PLAN_JSON

The kernel's counters keep to the real clock, and the sampler takes only their rates from it.
"""

import ctypes
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.host.reader import HostReader
from gpu_metrics.host.watch import HostWatch
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.link import ProcessTreeLink
from gpu_metrics.sampler.loop import sample
from gpu_metrics.schedulers.standalone.sampling import local_allocation

PLAN = json.loads(sys.argv[1])
skip_driver = ctypes.CDLL("libnvidia-ml.so.1").standin_skip


class FastClock:
    """It catches up at each sleep's end, so that a reading takes no longer than it really does."""

    def __init__(self):
        self._skipped_s = 0
        self.sleep(0)

    def time(self):
        return time.time() + self._skipped_s

    def monotonic(self):
        return time.monotonic() + self._skipped_s

    def sleep(self, duration_s):
        time.sleep(duration_s / PLAN["speed"])
        skipped_s = (PLAN["speed"] - 1) * (time.time() - PLAN["origin"])
        skip_driver(ctypes.c_double(skipped_s - self._skipped_s))
        self._skipped_s = skipped_s


class Job:
    """The sampler's input: it starts the program after the first reading, and stops at its end."""

    _program = None

    def sleep(self, timeout_s):
        command = [sys.executable, "-S", Path(__file__).with_name("program.py"), sys.argv[1]]
        self._program = self._program or subprocess.Popen(command)
        clock.sleep(timeout_s)
        assert not self._program.poll()
        return "timer" if self._program.returncode is None else "stop"

    def release(self):
        pass


os.sched_setaffinity(0, PLAN["cores"])
clock.source = FastClock()
clock.sleep(max(PLAN["begins"] - clock.epoch_s(), 0))
allocation = local_allocation(PLAN["uuids"], 5.0, store=None)
allocation["node"] = f"n{PLAN['node']}"
allocation["job"] |= {"id": "1", "nodes": PLAN["nodes"]}
link = ProcessTreeLink(allocation)
host = HostWatch(HostReader(link).look, "1")
sample(SamplerFolder(Path(PLAN["folder"])), allocation, link, Job(), host)
