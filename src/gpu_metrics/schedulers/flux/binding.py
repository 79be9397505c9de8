"""From the GPU ids in a resource set to UUIDs.

Flux hands the ids to the GPUs' runtime as they are. So they mean what the runtime makes of them,
whichever order Flux counted them in: positions among the GPUs that a process here can open.
"""

import os

from gpu_metrics.devices.discovery import gpus_by_vendor
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.model.allocation import HeldGpu, unidentified_gpu, whole_gpu


def bind(gpu_ids: list[int], given_gpus: str | None, order: str | None) -> list[HeldGpu]:
    """With the broker's CUDA_VISIBLE_DEVICES, and the job's CUDA_DEVICE_ORDER.

    Flux sets those two for the GPUs of any vendor.
    """
    try:
        return _bind(gpu_ids, given_gpus, {"CUDA_DEVICE_ORDER": order or "PCI_BUS_ID"})
    except DriverError as error:
        return [unidentified_gpu(str(error)) for _ in gpu_ids]


def _bind(gpu_ids: list[int], given_gpus: str | None, order: dict[str, str]) -> list[HeldGpu]:
    found = gpus_by_vendor()
    if not found:
        return [_not_shown(gpu_id, 0) for gpu_id in gpu_ids]
    if len(found) > 1:
        names = " and ".join(vendor.name for vendor in found)
        raise DriverError(f"this node has {names} GPUs, so Flux's GPU ids are in doubt")
    ((vendor, listed),) = found.items()
    gpus = [gpu for gpu in listed if gpu]
    if len(gpus) < len(listed):
        raise DriverError("a GPU is not answering, so Flux's GPU ids are in doubt")
    # A device cgroup numbers its GPUs from 0, whatever the resource set calls them.
    if len(gpus) == len(gpu_ids) and vendor.is_confined():
        return [whole_gpu(gpu.uuid) for gpu in gpus]
    if doubt := vendor.doubt_about_ids(gpus, gpu_ids, {**os.environ, **order}, "Flux"):
        raise DriverError(doubt)
    given = {} if given_gpus is None else vendor.variables_choosing(given_gpus)
    of_instance = set(vendor.visible_uuids(gpus, given | order))

    def held(gpu_id: int) -> HeldGpu:
        if gpu_id >= len(gpus):
            return _not_shown(gpu_id, len(gpus))
        gpu = gpus[gpu_id]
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
