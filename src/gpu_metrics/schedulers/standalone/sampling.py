"""Measuring with no scheduler: a sampler beside one command, as its user."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.config.settings import user_name
from gpu_metrics.devices import slow_start
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation, JobRun, StoreSpec, whole_gpu
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.folder import STOP, SamplerFolder
from gpu_metrics.sampler.unmeasured import unmeasured_part

JOB_ID_VARIABLE = "GPU_METRICS_JOB_ID"
# For a driver that has started. A broken one never answers.
DRIVER_TIMEOUT_S = 15
STOP_TIMEOUT_S = 5
PROBLEM_FILE = "problem"
_LAUNCHER = "gpu_metrics.schedulers.standalone.launcher"


def local_allocation(
    uuids: list[str], interval_s: float, store: StoreSpec | None, *, simulated: bool = False
) -> Allocation:
    host = socket.gethostname()
    job = JobRun(
        scheduler="standalone",
        cluster=host,
        id="demo" if simulated else f"run-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}",
        restart=0,
        user=user_name(os.getuid()),
        uid=os.getuid(),
        gid=os.getgid(),
        partition=None,
        nodes=host,
        report_dir=None,
        work_dir=None,
        array_folder=None,
    )
    return Allocation(
        schema=formats.ALLOCATION.version,
        job=job,
        node=host,
        started_at=clock.epoch_s(),
        simulated=simulated,
        gpus=[whole_gpu(uuid, number) for number, uuid in enumerate(uuids)],
        owner={"root_pid": os.getpid(), "sluid": None},
        notes=[],
        interval_s=interval_s,
        store=store,
        numbered_gpus=None,
        spare_folder=None,
        cpus=None,
        stall_limits=None,
        slurmd=None,
    )


class LocalSampler:
    """A sampler that has taken its first reading. It stops by itself if this process dies."""

    def __init__(self, allocation: Allocation) -> None:
        """An allocation without GPUs gets those that are visible; DriverError if there are none."""
        self._scratch = tempfile.TemporaryDirectory(prefix="gpu-metrics.")
        self._folder = SamplerFolder(Path(self._scratch.name))
        self._folder.write_allocation(allocation)
        self.marks_pipe = self._folder.marks_pipe
        with suppress(OSError):
            os.mkfifo(self.marks_pipe, 0o600)
        launcher = [sys.executable, "-I", "-m", _LAUNCHER, self._scratch.name]
        # In a session of its own, out of reach of the terminal's signals.
        self._process = subprocess.Popen(
            self._folder.command() if allocation["gpus"] else launcher,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        # The launcher's own limits come first.
        deadline_s = clock.monotonic_s() + slow_start.TIMEOUT_S + 2 * DRIVER_TIMEOUT_S
        wait_until(self._has_read_or_ended, deadline_s, max_pause_s=0.005)
        if (problem_file := self._folder.path / PROBLEM_FILE).exists():
            with self._scratch:
                self._process.communicate()
                raise DriverError(problem_file.read_text())

    def _has_read_or_ended(self) -> bool:
        return self._folder.checkpoint_file.exists() or self._process.poll() is not None

    def stop(self) -> NodePart:
        with self._scratch:
            try:
                self._process.communicate(STOP, timeout=STOP_TIMEOUT_S)
            except subprocess.TimeoutExpired:
                self._process.kill()
            part = self._folder.read_checkpoint()
            if part is None:
                return unmeasured_part(self._folder.read_allocation())
        # The command began only after the first reading.
        part["started_at"] = part["measured_from"]
        return part
