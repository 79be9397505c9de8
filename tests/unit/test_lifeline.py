"""The sampler's child, which the Epilog's kill does not reach."""

import os
import time

from gpu_metrics.schedulers.slurm.slurmd_watch import watch_for_job_end
from tests.cluster import wait_until


def test_the_command_that_asks_starts_without_the_drivers_files(tmp_path):
    device, seen = tmp_path / "nvidia0", tmp_path / "seen"
    device.touch()
    command = ["/bin/sh", "-c", f"ls -l /proc/$$/fd/ >{seen}.new && mv {seen}.new {seen}"]
    # With no pid file, slurmd seems to have gone.
    slurmd = {"pid": 1, "pid_file": "", "spool_dir": str(tmp_path), "orphan_command": command}
    with open(device) as file:
        os.set_inheritable(file.fileno(), True)
        watch_for_job_end(
            {"slurmd": slurmd, "node": "n", "job": {"id": "1"}, "started_at": time.time()}
        )
        wait_until(seen.exists, "the command")
    assert "0 -> /dev/null" in seen.read_text()
    assert str(device) not in seen.read_text()
