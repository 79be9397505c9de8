"""Gives a job's GPUs on one node the numbers by which its program knows them, as in `cuda:1`."""

from collections import Counter
from collections.abc import Callable, Mapping

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.devices.registry import is_slice, vendor_of
from gpu_metrics.devices.vendor import Vendor
from gpu_metrics.model.allocation import HeldGpu

_NO_NUMBER_LEADS_HERE = "none of the program's GPU numbers is known to lead to it"


def numbered(gpus: list[HeldGpu], numbers: Callable[[Vendor], Mapping[str, int]]) -> list[HeldGpu]:
    """`numbers` gives them by UUID, or fails with the reason why they are in doubt."""
    uuids = [gpu["uuid"] for gpu in gpus if gpu["uuid"]]
    makers = set(map(vendor_of, uuids))
    if len(makers) > 1:
        return _unnumbered(gpus, "each make of GPU is numbered from 0, and the job has several")
    if len(gpus) > 1 and any(map(is_slice, uuids)):
        return _unnumbered(gpus, "beside a MIG slice, CUDA may not show a program its other GPUs")
    try:
        by_uuid = numbers(vendor) if makers and (vendor := makers.pop()) else {}
    except (Failure, OSError) as error:
        return _unnumbered(gpus, describe(error))
    # Older releases of Slurm can give a job one card twice.
    once = {uuid for uuid, count in Counter(uuids).items() if count == 1}
    return [
        {**gpu, "number": by_uuid[uuid], "why_unnumbered": None}
        if (uuid := gpu["uuid"]) in once and uuid in by_uuid
        else _without_number(gpu, _NO_NUMBER_LEADS_HERE)
        for gpu in gpus
    ]


def _unnumbered(gpus: list[HeldGpu], why: str) -> list[HeldGpu]:
    return [_without_number(gpu, why) for gpu in gpus]


def _without_number(gpu: HeldGpu, why: str) -> HeldGpu:
    return {**gpu, "number": None, "why_unnumbered": gpu["problem"] or why}
