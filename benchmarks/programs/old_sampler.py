"""The real sampler, whose sleeps take no time until it is old. Usage: FOLDER [DAYS...]

At each of those ages it prints a line and waits for one. After the last it runs in real time.
"""

import ctypes
import os
import sys
import time
from pathlib import Path

from gpu_metrics.base import proc
from gpu_metrics.sampler.__main__ import main
from gpu_metrics.sampler.control import ControlPipe
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.schedulers.slurm.sampler_link import SlurmLink

# The longest interval, to halve the wait. No sample is lost at it.
SKIP_S = 10.0
ages_s = [float(days) * 86400 for days in sys.argv[2:]]
skipped_s = 0.0
true_time, true_monotonic, true_sleep = time.time, time.monotonic, ControlPipe.sleep
# A real driver's clock cannot skip, so its days are filled by polling.
skip_driver = getattr(ctypes.CDLL("libnvidia-ml.so.1"), "standin_skip", lambda _: None)


def skip(control, timeout_s):
    global skipped_s
    if skipped_s >= ages_s[0]:
        if profile:
            profile.dump_stats(os.environ["PROFILE"])
        print(ages_s.pop(0), flush=True)
        os.read(0, 1)
        if not ages_s:
            ControlPipe.sleep = true_sleep
    skipped_s += SKIP_S
    os.sched_yield()  # to the thread that looks at the host
    skip_driver(ctypes.c_double(SKIP_S))
    return "timer"


time.time = lambda: true_time() + skipped_s
time.monotonic = lambda: true_monotonic() + skipped_s
if ages_s:
    ControlPipe.sleep = skip
# No Slurm started the job, or the processes on its GPUs.
keeper_pid = int(os.environ.get("KEEPER_PID", 0))
SlurmLink.is_keeper = lambda _link, pid, _name: pid == keeper_pid
SlurmLink.whose = lambda _link, pid: (
    "job" if pid == keeper_pid or proc.usage_of(pid).name == "sleep" else "other"
)
profile = None
if "PROFILE" in os.environ:
    import cProfile

    profile = cProfile.Profile()
    profile.enable()
main(SamplerFolder(Path(sys.argv[1])))
