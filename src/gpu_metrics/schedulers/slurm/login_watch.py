"""Notes the groups and home that Slurm gave the job's tasks, for writing its reports afterwards.

By then the node may not know the user: nss_slurm answers only inside a running step.
"""

import threading
from contextlib import suppress

from gpu_metrics.base import clock, proc
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.login import Login, write_login
from gpu_metrics.schedulers.slurm.job_processes import first_task_of
from gpu_metrics.schedulers.slurm.slurmd_watch import Slurmd, has_steps, slurmd_of

FIRST_PAUSE_S = 0.05
LONGEST_PAUSE_S = 10.0


def watch_for_login(allocation: Allocation, folder: SamplerFolder) -> None:
    if (slurmd := slurmd_of(allocation)) and allocation["job"]["report_dir"]:
        threading.Thread(target=_watch, args=[slurmd, allocation, folder], daemon=True).start()


def _watch(slurmd: Slurmd, allocation: Allocation, folder: SamplerFolder) -> None:
    job, pause_s = allocation["job"], FIRST_PAUSE_S
    while True:
        with suppress(OSError):
            if has_steps(slurmd, allocation) and (pid := first_task_of(job)):
                wants_home = str(job["report_dir"]).startswith("~")
                home = _home_of(pid) if wants_home else None
                write_login(folder, Login(proc.groups_of(pid), home))
                return
        clock.sleep(pause_s)
        pause_s = min(pause_s * 1.3, LONGEST_PAUSE_S)


def _home_of(pid: int) -> str | None:
    """The user's own word, which is safe: only she, and not root, writes there."""
    home = proc.environ_of(pid).get("HOME", "")
    return home if home.startswith("/") else None
