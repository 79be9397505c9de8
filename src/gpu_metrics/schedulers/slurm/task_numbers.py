"""The numbers by which a task that has all of a job's GPUs on this node knows them.

They follow from the variable that Slurm gives the task, and from the GPUs that it can open.
"""

from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.devices.vendor import Vendor
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.schedulers.slurm.device_files import is_gpu_name


class TaskView(NamedTuple):
    """What Slurm shows such a task."""

    gpus: list[HeldGpu]  # those that Slurm gave, in its order
    positions: list[int]
    denied_files: list[str] | None  # None without a device cgroup
    hook_environ: Mapping[str, str]

    def numbers(self, vendor: Vendor) -> dict[str, int]:
        entries = self.hook_environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
        uuids = [gpu["uuid"] or "" for gpu in self.gpus]
        is_by_uuid = all(map(is_gpu_name, entries))
        is_lone_slice = len(uuids) == 1 and vendor.is_slice(uuids[0])
        is_through_mps = len(uuids) == 1 and self.gpus[0]["sharing"] == "mps"
        # UUIDs count in the order given. MPS's server, or a slice in a cgroup, hides all others.
        if is_by_uuid or is_through_mps or (is_lone_slice and self.denied_files is not None):
            return {uuid: number for number, uuid in enumerate(uuids)}
        if is_lone_slice or any(map(is_gpu_name, entries)):
            raise Failure("CUDA's numbers are in doubt beside a card that is split by MIG")
        return vendor.numbers(vendor.gpus_without(self.denied_files or []), self._environ(vendor))

    def _environ(self, vendor: Vendor) -> dict[str, str]:
        """A task gets the same variables as the hook. In a device cgroup they count from 0."""
        names = [name for name in vendor.visibility_variables if self.hook_environ.get(name)]
        if not (names or self.hook_environ.get("SLURM_JOB_GPUS")):
            # A hook that was told nothing says nothing of the tasks.
            names = [vendor.visibility_variables[0]]
        numbers = self.positions if self.denied_files is None else range(len(self.positions))
        return dict.fromkeys(names, ",".join(map(str, numbers)))
