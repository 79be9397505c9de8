"""How often a sampler fetches the driver's samples, which takes a lock that all jobs need."""

import subprocess
import sys
import time

from benchmarks.measuring import Row
from tests.standin import StandIn, build_library

GPUS = 8
FETCH = "nvmlDeviceGetSamples"
SHORT_S, MAX_IN_SHORT_RUN = 30, 30
# The long job's first minute is left out.
LONG_S, MAX_A_MINUTE = 180, 24


def _start(folder, length_s):
    home = folder / str(length_s)
    home.mkdir()
    gpus = StandIn(home / "gpus", range(GPUS))
    for minor in gpus.cards:
        gpus.set_load(minor, 60, start=time.time() - 20)
    environ = {"LD_LIBRARY_PATH": folder, "NVML_STANDIN_DIR": gpus.folder, "HOME": home}
    environ["NVML_STANDIN_TRACE"] = "1"
    job = ["/bin/sh", "-c", f"echo; /bin/sleep {length_s}"]
    command = [sys.executable, "-m", "gpu_metrics", "run", *job]
    run = subprocess.Popen(command, env=environ, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    run.stdout.readline()
    return gpus, run


def _counts(gpus):
    return [gpus.calls(FETCH, minor) for minor in gpus.cards]


def rows(folder):
    build_library(folder)
    short_gpus, short_run = _start(folder, SHORT_S)
    long_gpus, long_run = _start(folder, LONG_S + 5)
    time.sleep(60)
    before = _counts(long_gpus)
    time.sleep(LONG_S - 60)
    minutes = LONG_S / 60 - 1
    a_minute = (
        max(now - then for now, then in zip(_counts(long_gpus), before, strict=True)) / minutes
    )
    assert (short_run.wait(), long_run.wait()) == (0, 0)
    in_short = max(_counts(short_gpus))
    what = f"Fetches of one GPU's samples in a run of {SHORT_S} s, the most of {GPUS}"
    yield Row(what, str(in_short), "", "", f"≤ {MAX_IN_SHORT_RUN}", in_short <= MAX_IN_SHORT_RUN)
    what = "The same for a minute of a long job"
    yield Row(what, f"{a_minute:g}", "", "", f"≤ {MAX_A_MINUTE}", a_minute <= MAX_A_MINUTE)
