"""A node with busy GPUs, and a sampler on it that is set up as a Slurm job's is."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

from benchmarks.measuring import PROGRAMS
from gpu_metrics.config.settings import personal_store
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia.vendor import VENDOR as NVIDIA
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.schedulers.standalone.sampling import local_allocation
from tests.cluster import REPOSITORY
from tests.standin import StandIn, build_library


def real_uuids():
    with suppress(DriverError):
        return [card.uuid for card in NVIDIA.list_gpus() if card and not card.slice_uuids]
    return []


class Node(ExitStack):
    def __init__(self, folder, gpu_count, *, may_be_real=False):
        super().__init__()
        self.folder, self._sampler_count = folder, 0
        self.environ = {"PATH": os.environ["PATH"], "HOME": str(folder), "TERM": "xterm"}
        self.uuids = real_uuids()[:gpu_count] if may_be_real else []
        self.label = f"{len(self.uuids)} real GPUs" if self.uuids else f"{gpu_count} GPUs"
        for uuid in self.uuids:
            load = REPOSITORY / "tests/hardware/load.py"
            self.start(sys.executable, load, 3600, 0.7, 1024, CUDA_VISIBLE_DEVICES=uuid)
        if not self.uuids:
            self._stand_in(gpu_count)

    def _stand_in(self, gpu_count):
        """Hoppers, which give the most figures, with loads under which no two samples are alike."""
        build_library(self.folder, "-DFROZEN")
        gpus = StandIn(self.folder / "gpus", range(gpu_count))
        for minor in gpus.cards:
            gpus.set_traits(minor, "hopper")
            pid = self.start("sleep", "infinity").pid
            gpus.add_process(minor, pid, 60 + 3 * minor, 40_000, period_s=0.23 + minor / 31)
        self.uuids = [card.uuid for card in gpus.cards.values()]
        self.environ |= {"LD_LIBRARY_PATH": str(self.folder), "NVML_STANDIN_DIR": str(gpus.folder)}

    def start(self, *command, stdout=subprocess.PIPE, **variables):
        process = subprocess.Popen(
            list(map(str, command)),
            env=self.environ | variables,
            stdin=subprocess.PIPE,
            stdout=stdout,
            text=True,
        )
        self.callback(process.wait)
        self.callback(process.kill)
        return process

    def start_job(self, processes, threads=1):
        """Its programs are what the samplers that start later take for their job's."""
        command = [sys.executable, "-S", PROGRAMS / "crowd.py", str(processes), str(threads)]
        job = subprocess.Popen(
            ["sh", "-c", '"$@"; exit', "sh", *command],
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self.callback(job.wait)
        self.callback(os.killpg, job.pid, signal.SIGKILL)
        job.stdout.readline()
        self.environ["KEEPER_PID"] = str(job.pid)

    def start_sampler(self, *days, **variables):
        """It prints a line at each of those ages, and waits for one. Then it runs in real time."""
        self._sampler_count += 1
        job_id = str(self._sampler_count)
        folder = SamplerFolder(self.folder / f"run{job_id}")
        spool = self.folder / f"spool{job_id}"
        for path in (folder.path, spool):
            path.mkdir()
        allocation = local_allocation(
            self.uuids, 5.0, personal_store() | {"root": str(self.folder)}
        )
        (spool / "cred_state").write_bytes(bytes(500))
        (spool / "pid").write_text(str(os.getpid()))
        allocation["job"] |= {"scheduler": "slurm", "id": job_id}
        allocation["spare_folder"] = str(self.folder / "state/runs" / job_id)
        # With no step on the node, which is the most work for the thread that watches slurmd.
        allocation["slurmd"] = {"spool_dir": str(spool), "pid_file": str(spool / "pid")}
        allocation["slurmd"] |= {"pid": os.getpid(), "orphan_command": ["/bin/false"]}
        folder.write_allocation(allocation)
        return self.start(
            sys.executable, "-I", PROGRAMS / "old_sampler.py", folder.path, *days, **variables
        ), folder
