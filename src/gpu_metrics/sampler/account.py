"""One node's running account of a job's GPUs."""

import time
from collections.abc import Mapping

from gpu_metrics.devices.gpu import Gpu
from gpu_metrics.files import SCHEMA
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.part import NodePart
from gpu_metrics.sampler.figures import gpu_part
from gpu_metrics.sampler.totals import GpuTotals


class Account:
    """Times are seconds since the first reading, so a step of the wall clock changes nothing."""

    def __init__(self, allocation: Allocation, gpus_by_uuid: Mapping[str | None, Gpu]) -> None:
        self._allocation = allocation
        self._gpus = [
            (held, gpus_by_uuid.get(held["uuid"]), GpuTotals()) for held in allocation["gpus"]
        ]
        self._measured_from = time.time()
        self._last_reading_s = 0.0

    def read(self, now_s: float) -> None:
        self._last_reading_s = now_s
        for _, gpu, totals in self._gpus:
            if gpu:
                totals.add(gpu.read(now_s))

    def needs_polling(self) -> bool:
        return any(gpu.needs_polling for _, gpu, _ in self._gpus if gpu)

    def part(self, *, final: bool) -> NodePart:
        allocation = self._allocation
        faults = [
            f"{held['uuid']}: {gpu.fault}" for held, gpu, _ in self._gpus if gpu and gpu.fault
        ]
        return NodePart(
            schema=SCHEMA,
            job=allocation["job"],
            node=allocation["node"],
            simulated=allocation["simulated"],
            final=final,
            started_at=allocation["started_at"],
            measured_from=self._measured_from,
            updated_at=self._measured_from + self._last_reading_s,
            gpus=[gpu_part(*gpu) for gpu in self._gpus],
            notes=allocation["notes"] + faults,
        )


def unmeasured_part(allocation: Allocation) -> NodePart:
    """The part of a node whose sampler left no checkpoint."""
    problem = "the sampler hung or died before its first reading"
    for held in allocation["gpus"]:
        held["problem"] = held["problem"] or problem
    part = Account(allocation, {}).part(final=False)
    part["measured_from"] = part["updated_at"] = allocation["started_at"]
    if not part["gpus"]:
        part["notes"].append(problem)
    return part
