"""Measuring with no scheduler: a sampler beside one command, as its user."""

import os
import socket
import subprocess
import tempfile
import time
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.config.settings import user_name
from gpu_metrics.devices.discovery import visible_uuids
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import Allocation, JobRun, StoreSpec, whole_gpu
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.folder import STOP, SamplerFolder
from gpu_metrics.sampler.unmeasured import unmeasured_part

JOB_ID_VARIABLE = "GPU_METRICS_JOB_ID"
# A driver without persistence mode takes seconds to start, and a broken one never answers.
DRIVER_TIMEOUT_S = 15
STOP_TIMEOUT_S = 5


def find_visible_gpus() -> list[str]:
    """The UUIDs that a command started from here can use; DriverError if there are none."""
    uuids = visible_uuids(os.environ, DRIVER_TIMEOUT_S)
    if not uuids:
        raise DriverError("no GPU is visible here")
    return uuids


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
        gpus=[whole_gpu(uuid) for uuid in uuids],
        owner={"root_pid": os.getpid(), "sluid": None},
        notes=[],
        interval_s=interval_s,
        store=store,
        numbered_gpus=None,
        spare_folder=None,
        slurmd=None,
    )


class LocalSampler:
    """A sampler that has taken its first reading. It stops by itself if this process dies."""

    def __init__(self, allocation: Allocation) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="gpu-metrics.")
        self._folder = SamplerFolder(Path(self._scratch.name))
        self._folder.write_allocation(allocation)
        # In a session of its own, out of reach of the terminal's signals.
        self._process = subprocess.Popen(
            self._folder.command(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._folder.wait_for_checkpoint(DRIVER_TIMEOUT_S)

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
