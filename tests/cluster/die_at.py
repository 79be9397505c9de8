"""The finisher, killed just before its Nth act that others can see. It prints that act.

Usage: die_at.py N RUN_FOLDER
"""

import itertools
import os
import runpy
import signal
import sys

import gpu_metrics.finish.queue  # noqa: F401

ACTS = ("os.rename", "os.mkdir", "os.remove", "os.rmdir", "os.symlink", "subprocess.Popen")
acts_left, own_pid = itertools.count(int(sys.argv.pop(1)), -1), os.getpid()


def count(event, arguments):
    if event in ACTS and os.getpid() == own_pid and next(acts_left) == 0:
        print(event, *arguments[:1], flush=True)
        os.kill(own_pid, signal.SIGKILL)


os.setsid()
sys.addaudithook(count)
runpy.run_module("gpu_metrics.schedulers.slurm.finisher", run_name="__main__")
