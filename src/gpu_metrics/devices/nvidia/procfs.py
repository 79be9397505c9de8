"""Which UUID each /dev/nvidiaN has, from the kernel module and without waking a GPU."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

DEVICE_MAJOR = 195
_CARDS = Path("/proc/driver/nvidia/gpus")
_CAPABILITIES = Path("/proc/driver/nvidia/capabilities")


class SlicePlace(NamedTuple):
    card_minor: int
    gpu_instance: int
    compute_instance: int | None


class NamedCard(NamedTuple):
    bus_id: str
    minor: int
    uuid: str | None  # a GPU that nothing has opened yet shows question marks
    model: str | None


def device_files() -> list[Path]:
    return sorted(Path("/dev").glob("nvidia[0-9]*"))


def slice_files() -> list[Path]:
    capabilities = _CAPABILITIES.glob("gpu*/mig/gi*/ci*")
    return [*Path("/dev").glob("nvidia-caps/*"), *capabilities]


def card_count() -> int:
    return len(list(_CARDS.glob("*/information")))


def uuids_by_minor() -> dict[int, str]:
    """In PCI order."""
    return {minor: uuid for _, minor, uuid, _ in cards() if uuid}


def bus_ids_by_uuid() -> dict[str, str]:
    return {uuid: bus_id for bus_id, _, uuid, _ in cards() if uuid}


def has_slices(minor: int) -> bool:
    return any(_CAPABILITIES.glob(f"gpu{minor}/mig/gi*"))


def cards() -> Iterator[NamedCard]:
    """In PCI order."""
    for file in sorted(_CARDS.glob("*/information")):
        try:
            information = file.read_text(errors="replace")
        except OSError:
            continue
        minor = re.search(r"^Device Minor:\s*(\d+)", information, re.MULTILINE)
        uuid = re.search(r"^GPU UUID:\s*(GPU-[\w-]+)\s*$", information, re.MULTILINE)
        model = re.search(r"^Model:\s*(.*\S)", information, re.MULTILINE)
        if minor:
            yield NamedCard(file.parent.name, int(minor[1]), uuid and uuid[1], model and model[1])


def slice_of_capability(minor: int) -> SlicePlace | None:
    """What a file in /dev/nvidia-caps gives access to. None for MIG's config and monitor."""
    listed = Path("/proc/driver/nvidia-caps/mig-minors").read_text()
    found = re.search(rf"^(\S+) {minor}$", listed, re.MULTILINE)
    return slice_in(found[1]) if found else None


def slice_in(capability: str) -> SlicePlace | None:
    """From a capability's name, or its path in /proc."""
    found = re.search(r"gpu(\d+)/(?:mig/)?gi(\d+)/(?:ci(\d+)/)?access$", capability)
    if not found:
        return None
    return SlicePlace(int(found[1]), int(found[2]), None if found[3] is None else int(found[3]))
