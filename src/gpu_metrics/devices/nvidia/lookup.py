"""From device files and names to UUIDs. The driver is asked only what /proc does not tell."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from gpu_metrics.base.errors import Failure
from gpu_metrics.devices.device_files import device_numbers, minors_of
from gpu_metrics.devices.nvidia import procfs
from gpu_metrics.devices.nvidia.procfs import SlicePlace
from gpu_metrics.devices.vendor import FoundGpu, FoundGpus

if TYPE_CHECKING:
    from gpu_metrics.devices.nvidia.inventory import Card

# From here up are nvidia-modeset and nvidiactl, which every GPU shares.
_FIRST_CONTROL_MINOR = 254


def uuid_named(name: str) -> str | None:
    """Drivers before 470 name a slice by its place on its card."""
    if not re.fullmatch(r"MIG-GPU-[\w-]+/\d+/\d+", name):
        return name
    with suppress(Failure):
        return next(filter(None, (card.slices_by_name().get(name) for card in _cards())), None)
    return None


def uuids_in_pci_order() -> list[str]:
    by_minor = _uuids_from_procfs()
    if by_minor and len(by_minor) == procfs.card_count():
        return list(by_minor.values())
    return [card.uuid for card in _cards()]


def cards_without(denied_files: list[str]) -> FoundGpus:
    """In PCI order, with a None for each that the driver counts but cannot open."""
    denied = minors_of(denied_files, procfs.DEVICE_MAJOR)
    named = [card for card in procfs.cards() if card.minor not in denied]
    if named and all(card.uuid and not procfs.has_slices(card.minor) for card in named):
        return [FoundGpu(card.uuid or "", card.model, card.bus_id) for card in named]
    return [
        card.as_found() if card else None
        for card in _listed_cards()
        if not (card and card.minor in denied)
    ]


def uuids_behind(files: list[str]) -> Sequence[str | None] | None:
    """A slice's files may come with its card's."""
    if places := list(filter(None, map(_slice_place, files))):
        return _slices_at(places)
    minors = minors_of(files, procfs.DEVICE_MAJOR)
    return [_uuid_of_minor(minor) for minor in minors if minor < _FIRST_CONTROL_MINOR] or None


def _slice_place(file: str) -> SlicePlace | None:
    if Path(file).resolve().parent.name == "nvidia-caps":
        return procfs.slice_of_capability(device_numbers(file)[1])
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


def _uuid_of_minor(minor: int) -> str | None:
    if uuid := _uuids_from_procfs().get(minor):
        return uuid
    return next((card.uuid for card in _cards() if card.minor == minor), None)


_uuids_from_procfs = cache(procfs.uuids_by_minor)


def _cards() -> list["Card"]:
    return list(filter(None, _listed_cards()))


@cache
def _listed_cards() -> list["Card | None"]:
    # Imported only now: it is slow to load, and the first reading is waiting.
    from gpu_metrics.devices.nvidia.inventory import list_cards

    return list_cards()
