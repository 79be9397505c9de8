"""Cgroups for the tests: to share out the cores, and for Slurm to show which GPUs a job has."""

import os
import re
import time
from contextlib import contextmanager, suppress
from pathlib import Path


class Cgroups:
    """A folder of our own in each version 1 hierarchy, where this machine mounts them."""

    def __init__(self, name, controllers):
        lines = re.findall(r"(?m)^\d+:([\w,]+):(.*)", Path("/proc/self/cgroup").read_text())
        own = {controller: path for names, path in lines for controller in names.split(",")}
        self.folders = []
        try:
            for controller in controllers:
                folder = Path(f"/sys/fs/cgroup/{controller}{own[controller]}", name)
                folder.mkdir()
                self.folders.append(folder)
        except (KeyError, OSError):
            self.remove()

    def remove(self):
        deadline = time.monotonic() + 5
        while any(top.exists() for top in self.folders) and time.monotonic() < deadline:
            for top in self.folders:
                for folder in sorted(top.glob("**/"), reverse=True):
                    with suppress(OSError):
                        folder.rmdir()
        self.folders = []


@contextmanager
def equal_share_of_cores():
    """For this process and all that it starts, so that one worker's burst cannot starve another."""
    pid = str(os.getpid())
    cgroups = Cgroups(f"gpu-metrics-tests.{pid}", ["cpu"])
    for folder in cgroups.folders:
        (folder / "cgroup.procs").write_text(pid)
    try:
        yield
    finally:
        for folder in cgroups.folders:
            (folder.parent / "cgroup.procs").write_text(pid)
        cgroups.remove()
