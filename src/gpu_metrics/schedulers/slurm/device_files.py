"""From the device files or the name of one of Slurm's GPUs to the UUIDs behind them."""

import re

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.devices.registry import vendor_of, vendors
from gpu_metrics.model.allocation import HeldGpu, unidentified_gpu, whole_gpu


def gpus_behind(files: list[str]) -> list[HeldGpu]:
    """One, unless the site has made one of Slurm's GPUs of several cards."""
    try:
        return list(map(whole_gpu, _uuids_behind(files)))
    except (Failure, OSError) as error:
        return [unidentified_gpu(describe(error))]


def is_gpu_name(word: str) -> bool:
    """In Slurm's variables, where the rest are numbers."""
    vendor = vendor_of(word)
    return bool(vendor and vendor.runtime_takes_uuids and re.fullmatch(r"\w+-[\w/-]+", word))


def gpu_named(name: str) -> HeldGpu:
    vendor = vendor_of(name)
    uuid = vendor.uuid_named(name) if vendor else None
    return whole_gpu(uuid) if uuid else unidentified_gpu(f"the driver has no slice {name}")


def _uuids_behind(files: list[str]) -> list[str]:
    """The first vendor to own a file has the say: a card's file may come with its /dev/dri."""
    is_of_a_gpu = False
    for vendor in vendors():
        uuids = vendor.uuids_behind(files)
        is_of_a_gpu |= uuids is not None
        if uuids and all(uuids):
            return list(dict.fromkeys(filter(None, uuids)))
        if uuids:
            break
    if is_of_a_gpu:
        raise Failure(f"the driver has no GPU at {','.join(files)}")
    makes = " nor ".join(f"{vendor.article} {vendor.name}" for vendor in vendors())
    raise Failure(f"{files[0]} is neither {makes} GPU")
