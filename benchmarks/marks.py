"""What `phase` and `log_progress` cost a job's program, and what a flood of them costs root."""

import os
import statistics
import subprocess
import sys
import time

from benchmarks.measuring import Row
from gpu_metrics.marks import wire
from gpu_metrics.sampler.marks_pipe import MAX_LINES_PER_S, MarksPipe
from gpu_metrics.sampler.phases import PhaseTracker

MAX_IMPORT_MS, MAX_CALL_US = 20, 50
IMPORT = """
import time
began = time.perf_counter()
import gpu_metrics
print(time.perf_counter() - began)
"""
# Fewer calls than a process may send at once, so that each is written in the pipe.
CALLS = """
import time, gpu_metrics
began = time.perf_counter()
for _ in range(150):
    gpu_metrics.log_progress(samples=512)
logged = time.perf_counter()
for _ in range(150):
    with gpu_metrics.phase("train"):
        pass
print((logged - began) / 150, (time.perf_counter() - logged) / 150)
"""


def _medians(program, environ):
    command = [sys.executable, "-c", program]
    runs = [subprocess.check_output(command, env=environ).split() for _ in range(21)]
    return [statistics.median(map(float, column)) for column in zip(*runs, strict=True)]


def _flood_share(pipe_path):
    """The dearest lines: each moves its sender to 8 other phases."""
    names = [b"%d" % n for n in range(wire.MAX_PHASES)]
    tracker, writer = PhaseTracker(MarksPipe(pipe_path), 0, 0), os.open(pipe_path, os.O_WRONLY)
    spent_s = 0
    for now_s in range(1, 31):
        times_s = (now_s - 1 + n / MAX_LINES_PER_S for n in range(MAX_LINES_PER_S))
        for n, time_s in enumerate(times_s):
            os.write(writer, wire.line(1, time_s, wire.IN, *names[n % 8 :: 8]))
        began_s = time.process_time()
        tracker.read(now_s)
        spent_s += time.process_time() - began_s
    return spent_s / 30


def rows(folder):
    os.mkfifo(pipe := folder / "marks")
    environ = {wire.PIPES_VARIABLE: pipe}
    import_ms = 1000 * _medians(IMPORT, environ)[0]
    target = f"< {MAX_IMPORT_MS} ms"
    yield Row(
        "`import gpu_metrics`", f"{import_ms:.1f} ms", "", "", target, import_ms < MAX_IMPORT_MS
    )
    calls = ("A call of `log_progress`", "A `with phase`, both ends")
    for what, call_s in zip(calls, _medians(CALLS, environ), strict=True):
        call_us = 1e6 * call_s
        yield Row(what, f"{call_us:.1f} µs", "", "", f"< {MAX_CALL_US} µs", call_us < MAX_CALL_US)
    what = "Reading phases that come as fast as the sampler takes them"
    yield Row(what, f"{100 * _flood_share(pipe):.1f}% of a core", "", "", "", None)
