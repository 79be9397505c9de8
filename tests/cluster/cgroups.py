"""Device cgroups for the test cluster, under which Slurm itself shows which GPUs a job has."""

import re
import time
from contextlib import suppress
from pathlib import Path

CONTROLLERS = ("devices", "freezer")


class Cgroups:
    """A folder of our own in each version 1 hierarchy, where this machine mounts them."""

    def __init__(self, name):
        own = dict(re.findall(r"(?m)^\d+:(\w+):(.*)", Path("/proc/self/cgroup").read_text()))
        self.folders = []
        try:
            for controller in CONTROLLERS:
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
