"""From the device files of one of Slurm's GPUs to the UUIDs behind them."""

import os
import re
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.devices.amd.inventory import render_minor_of, uuid_of_render_minor
from gpu_metrics.devices.nvidia import procfs
from gpu_metrics.devices.nvidia.procfs import SlicePlace
from gpu_metrics.model.allocation import HeldGpu, unidentified_gpu, whole_gpu

if TYPE_CHECKING:
    from gpu_metrics.devices.nvidia.inventory import Card

_DRM_MAJOR = 226
# From here up are nvidia-modeset and nvidiactl, which every GPU shares.
_FIRST_CONTROL_MINOR = 254


def gpus_behind(files: list[str]) -> list[HeldGpu]:
    """One, unless the site has made one of Slurm's GPUs of several cards."""
    try:
        return list(map(whole_gpu, _uuids_behind(files)))
    except (Failure, OSError) as error:
        return [unidentified_gpu(describe(error))]


def gpu_named(name: str) -> HeldGpu:
    """By a UUID in Slurm's variables. Drivers before 470 name a slice by its place on its card."""
    old_form = re.fullmatch(r"MIG-(GPU-[\w-]+)/(\d+)/(\d+)", name)
    if not old_form:
        return whole_gpu(name)
    with suppress(Failure):
        for card in _cards():
            if card.uuid == old_form[1] and (uuid := card.slices_by_name().get(name)):
                return whole_gpu(uuid)
    return unidentified_gpu(f"the driver has no slice {name}")


def nvidia_uuids_in_pci_order() -> list[str]:
    by_minor = _uuids_from_procfs()
    if by_minor and len(by_minor) == procfs.card_count():
        return list(by_minor.values())
    return [card.uuid for card in _cards()]


def _uuids_behind(files: list[str]) -> list[str]:
    """A slice's files come with its card's, and an NVIDIA card's may come with its /dev/dri."""
    if places := list(filter(None, map(_slice_place, files))):
        return _slices_at(places)
    numbers = list(map(_device_numbers, files))
    nvidia_minors = [
        minor
        for major, minor in numbers
        if major == procfs.DEVICE_MAJOR and minor < _FIRST_CONTROL_MINOR
    ]
    drm_minors = [minor for major, minor in numbers if major == _DRM_MAJOR]
    if nvidia_minors:
        uuids = list(map(_uuid_of_nvidia_minor, nvidia_minors))
    elif drm_minors:
        uuids = list(map(uuid_of_render_minor, _render_minors(drm_minors)))
    else:
        raise Failure(f"{files[0]} is neither an NVIDIA nor an AMD GPU")
    if not uuids or None in uuids:
        raise Failure(f"the driver has no GPU at {','.join(files)}")
    return list(dict.fromkeys(filter(None, uuids)))


def _render_minors(drm_minors: list[int]) -> list[int]:
    """A card's own file counts only alone: beside a partition's, it would add partition 0."""
    named = [minor for minor in drm_minors if render_minor_of(minor) == minor]
    return named or list(filter(None, map(render_minor_of, drm_minors)))


def _slice_place(file: str) -> SlicePlace | None:
    if Path(file).resolve().parent.name == "nvidia-caps":
        return procfs.slice_of_capability(_device_numbers(file)[1])
    return procfs.slice_in(file)


def _slices_at(places: list[SlicePlace]) -> list[str]:
    """A GPU instance stands for all its compute instances, unless one of those is named too."""
    exact = [place for place in places if place.compute_instance is not None]
    uuids = [
        uuid
        for place in exact or places
        for card in _cards()
        for (gpu_instance, compute_instance), uuid in zip(
            card.slice_ids, card.slice_uuids, strict=True
        )
        if (card.minor, gpu_instance) == (place.card_minor, place.gpu_instance)
        and place.compute_instance in (None, compute_instance)
    ]
    if not uuids:
        minor, instance, _ = places[0]
        raise Failure(f"the driver has no slice in GPU instance {instance} of /dev/nvidia{minor}")
    return uuids


def _device_numbers(file: str) -> tuple[int, int]:
    status = os.stat(file)
    if not stat.S_ISCHR(status.st_mode):
        raise Failure(f"{file} is not a device file")
    return os.major(status.st_rdev), os.minor(status.st_rdev)


def _uuid_of_nvidia_minor(minor: int) -> str | None:
    if uuid := _uuids_from_procfs().get(minor):
        return uuid
    return next((card.uuid for card in _cards() if card.minor == minor), None)


_uuids_from_procfs = cache(procfs.uuids_by_minor)


@cache
def _cards() -> list["Card"]:
    # Imported only now: it is slow to load, and the first reading is waiting.
    from gpu_metrics.devices.nvidia.inventory import list_cards

    return list(filter(None, list_cards()))
