"""Runs the real sampler in this process, on a clock that it shares with the stand-in driver."""

import ctypes
import os
import time

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.allocation import whole_gpu
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.report.render import render
from gpu_metrics.sampler import mps
from gpu_metrics.sampler.__main__ import link_for
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.loop import sample

# In step with none of the driver's periods.
BEGAN_AT = 1_800_000_000.037
# No real sleep ends on the dot.
OVERSLEEP_S = 0.0001
SETTINGS = Settings(advice_after_s=0)


class SharedClock:
    """Time passes when the sampler sleeps, and in the stand-in's slow calls."""

    def __init__(self):
        self._epoch_s = ctypes.c_double(BEGAN_AT)
        self._events = []
        self.wall_step_s = 0
        self.after_sleep = lambda: None

    def share_with(self, library):
        epoch_s = ctypes.c_double.in_dll(library, "standin_test_time")
        epoch_s.value, self._epoch_s = self._epoch_s.value, epoch_s

    def at(self, age_s, action, *arguments):
        self._events.append((age_s, action, arguments))
        self._events.sort(key=lambda event: event[0])

    def time(self):
        return self._epoch_s.value + self.wall_step_s

    def monotonic(self):
        return self._epoch_s.value - BEGAN_AT

    def sleep(self, duration_s):
        self._epoch_s.value += duration_s + OVERSLEEP_S
        while self._events and self._events[0][0] <= self.monotonic():
            _, action, arguments = self._events.pop(0)
            action(*arguments)
        self.after_sleep()


class ScriptedControl:
    """Stands in for the sampler's input. Each line of the script is an age and what wakes it."""

    def __init__(self, clock, script):
        self._clock, self._script = clock, list(script)

    def sleep(self, timeout_s):
        # These threads read real processes, and in real life have the whole sleep for it.
        while mps.is_any_reader_stuck():
            time.sleep(0.001)
        left_s = max(self._script[0][0] - self._clock.monotonic(), 0)
        self._clock.sleep(min(timeout_s, left_s))
        return "timer" if timeout_s < left_s else self._script.pop(0)[1]


class SampledRun:
    """A job whose processes are this one's children. It has ended when this returns.

    `held` says how it holds each GPU, if not whole.
    """

    def __init__(
        self,
        clock,
        folder,
        uuids,
        length_s,
        *,
        script=(),
        ended_by="stop",
        scheduler="standalone",
        interval_s=5.0,
        host=None,
        **held,
    ):
        self.folder = SamplerFolder(folder)
        allocation = _allocation(scheduler, interval_s)
        allocation["gpus"] = [whole_gpu(uuid, n) | held for n, uuid in enumerate(uuids)]
        control = ScriptedControl(clock, [*script, (length_s, ended_by)])
        sample(self.folder, allocation, link_for(allocation), control, host)
        self.part = self.folder.read_checkpoint()
        facts = JobFacts(start=BEGAN_AT, end=BEGAN_AT + length_s)
        self.summary = summarize([self.part], facts, SETTINGS, final=True).summary
        self.gpus = self.summary["gpus"]

    def report(self, form="text"):
        """With its lines joined."""
        return " ".join(render(form, self.summary, [self.part], SETTINGS).split())


def _allocation(scheduler, interval_s):
    job = {"scheduler": scheduler, "cluster": "c", "id": "7", "restart": 0, "nodes": "n0"}
    job |= {"user": "user", "uid": os.getuid(), "gid": os.getgid()}
    job |= dict.fromkeys(("partition", "report_dir", "work_dir", "array_folder"))
    return {
        "schema": 1,
        "job": job,
        "node": "n0",
        "started_at": BEGAN_AT,
        "simulated": False,
        "owner": {"root_pid": os.getpid(), "sluid": None},
        "notes": [],
        "interval_s": interval_s,
        **dict.fromkeys(("numbered_gpus", "store", "spare_folder", "slurmd")),
        **dict.fromkeys(("cpus", "stall_limits")),
    }
