"""Who is on a GPU: the jobs that our hooks know of, and those of its processes."""

import re
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.base import proc
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.config.settings import user_name
from gpu_metrics.devices.meter import GpuNow
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.schedulers.flux import ids
from gpu_metrics.schedulers.slurm.job_processes import slurm_job_of
from gpu_metrics.schedulers.slurm.node_state import hook_folders


class Holder(NamedTuple):
    user: str
    job_id: str | None = None
    allocation: Allocation | None = None  # where our Prolog has measured the job

    @property
    def partition(self) -> str | None:
        return self.allocation["job"]["partition"] if self.allocation else None

    @property
    def cluster(self) -> str | None:
        return self.allocation["job"]["cluster"] if self.allocation else None


class Holders:
    """At one moment. Only root can read the hooks' state; anybody, the processes'."""

    def __init__(self) -> None:
        self.problem: str | None = None
        self._by_uuid: dict[str | None, list[Holder]] = {}
        try:
            hooks = hook_folders()
        except OSError as error:
            hooks, self.problem = [], describe(error)
        for hook in sorted(hooks, key=lambda hook: int(hook.job_id)):
            try:
                if run := hook.run():
                    self._add(run.read_allocation())
            except FileNotFoundError:
                # The job is just starting or ending.
                continue
            except (OSError, Failure, KeyError) as error:
                self.problem = describe(error)

    def _add(self, allocation: Allocation) -> None:
        holder = Holder(allocation["job"]["user"], allocation["job"]["id"], allocation)
        for uuid in {gpu["uuid"] for gpu in allocation["gpus"]} - {None}:
            self._by_uuid.setdefault(uuid, []).append(holder)

    def on(self, gpu: GpuNow) -> list[Holder]:
        """Each once, with those of its slices."""
        known = [
            holder
            for part in (gpu, *gpu.slices)
            for holder in self._by_uuid.get(part.identity.uuid, ())
        ]
        holders: dict[str | None, Holder] = {}
        for holder in (*known, *(holder_of(process.pid) for process in gpu.processes or ())):
            if holder:
                holders.setdefault(holder.job_id or f"user {holder.user}", holder)
        return list(holders.values())

    def jobs_on(self, gpu: GpuNow) -> list[Holder]:
        return [holder for holder in self.on(gpu) if holder.job_id]


def holder_of(pid: int) -> Holder | None:
    """None if the process is gone, hidden, or in another pid namespace."""
    with suppress(OSError):
        user = user_name(proc.uid_of(pid))
        return Holder(user, slurm_job_of(pid) or _flux_job_of(pid))
    return None


def _flux_job_of(pid: int) -> str | None:
    """The outermost, which is the one that the site's own instance knows."""
    for ancestor, status in reversed(proc.ancestry_of(pid).items()):
        if status.name == "flux-shell" and ancestor != pid:
            words = proc.arguments_of(ancestor)
            if words and re.fullmatch("[0-9]{1,19}", words[-1]):
                return ids.as_f58(int(words[-1]))
    return None
