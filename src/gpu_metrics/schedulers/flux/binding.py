"""From the GPU ids in a resource set to UUIDs.

Flux hands the ids to the GPUs' runtime as they are. So they mean what the runtime makes of them,
whichever order Flux counted them in: positions among the GPUs that a process here can open.
"""

import os
from functools import partial
from typing import NamedTuple

from gpu_metrics.devices.discovery import gpus_by_vendor
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.numbering import numbered
from gpu_metrics.devices.vendor import FoundGpus, Vendor
from gpu_metrics.model.allocation import HeldGpu, unidentified_gpu, whole_gpu

_MUTE = "the GPU is not answering"


class BoundGpus(NamedTuple):
    gpus: list[HeldGpu]
    # Where the ids lead if the runtime passes over a GPU that does not answer, and that differs.
    numbered_gpus: list[HeldGpu] | None = None


def bind(gpu_ids: list[int], given_gpus: str | None, order: str | None) -> BoundGpus:
    """With the broker's CUDA_VISIBLE_DEVICES, and the job's CUDA_DEVICE_ORDER.

    Flux sets those two for the GPUs of any vendor.
    """
    environ = {"CUDA_DEVICE_ORDER": order or "PCI_BUS_ID"}
    try:
        found = gpus_by_vendor()
        if not found:
            return BoundGpus([_not_shown(gpu_id, 0) for gpu_id in gpu_ids])
        if len(found) > 1:
            names = " and ".join(vendor.name for vendor in found)
            raise DriverError(f"this node has {names} GPUs, so Flux's GPU ids are in doubt")
        ((vendor, listed),) = found.items()
        numbers = partial(_numbers, listed=listed, gpu_ids=gpu_ids, order=environ)
        gpus = numbered(_bind(vendor, listed, gpu_ids, given_gpus, environ), numbers)
        if all(listed):
            return BoundGpus(gpus)
        renumbered = _bind(vendor, list(filter(None, listed)), gpu_ids, given_gpus, environ)
    except DriverError as error:
        return BoundGpus([unidentified_gpu(str(error)) for _ in gpu_ids])
    uuids = [gpu["uuid"] for gpu in renumbered]
    is_another_choice = uuids != [gpu["uuid"] for gpu in gpus] and all(uuids)
    return BoundGpus(gpus, numbered(renumbered, numbers) if is_another_choice else None)


def _is_confined(vendor: Vendor, listed: FoundGpus, gpu_ids: list[int]) -> bool:
    """A device cgroup numbers its GPUs from 0, whatever the resource set calls them."""
    return len(listed) == len(gpu_ids) and vendor.is_confined()


def _numbers(
    vendor: Vendor, listed: FoundGpus, gpu_ids: list[int], order: dict[str, str]
) -> dict[str, int]:
    ids = range(len(listed)) if _is_confined(vendor, listed, gpu_ids) else gpu_ids
    return vendor.numbers(listed, vendor.variables_choosing(",".join(map(str, ids))) | order)


def _bind(
    vendor: Vendor,
    listed: FoundGpus,
    gpu_ids: list[int],
    given_gpus: str | None,
    order: dict[str, str],
) -> list[HeldGpu]:
    gpus = [gpu for gpu in listed if gpu]
    if _is_confined(vendor, listed, gpu_ids):
        return [whole_gpu(gpu.uuid) if gpu else unidentified_gpu(_MUTE) for gpu in listed]
    if doubt := vendor.doubt_about_ids(gpus, gpu_ids, {**os.environ, **order}, "Flux"):
        raise DriverError(doubt)
    given = {} if given_gpus is None else vendor.variables_choosing(given_gpus)
    of_instance = set(vendor.visible_uuids(listed, given | order))

    def held(gpu_id: int) -> HeldGpu:
        if gpu_id >= len(listed):
            return _not_shown(gpu_id, len(listed))
        gpu = listed[gpu_id]
        if gpu is None:
            return unidentified_gpu(_MUTE)
        # An instance that found its GPUs by itself, as in a Slurm job, numbers them from 0.
        if of_instance.isdisjoint([gpu.uuid, *gpu.slice_uuids]):
            return _not_given(gpu_id, given_gpus)
        return whole_gpu(gpu.uuid)

    return list(map(held, gpu_ids))


def _not_shown(gpu_id: int, count: int) -> HeldGpu:
    return unidentified_gpu(f"Flux gave GPU {gpu_id}, but the driver shows {count}")


def _not_given(gpu_id: int, given_gpus: str | None) -> HeldGpu:
    return unidentified_gpu(
        f"Flux's GPU {gpu_id} is not among those that this Flux instance was given "
        f"(CUDA_VISIBLE_DEVICES={given_gpus:.80})"
    )
