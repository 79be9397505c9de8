"""Which AMD GPU each /dev/dri/renderDN is, from sysfs and without opening it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.devices.amd import kfd, sysfs
from gpu_metrics.devices.gpu import DriverError

_VENDOR = "0x1002"
_FIRST_RENDER_MINOR = 128
MI250_MODELS = ("0x7408", "0x740c")
MI200_MODELS = (*MI250_MODELS, "0x740f", "0x7410")
MI300A_MODEL = "0x74a0"
# Only some boards tell their own name.
_NAMES = {
    "0x7408": "AMD Instinct MI250X",
    "0x740c": "AMD Instinct MI250X/MI250",
    "0x740f": "AMD Instinct MI210",
    MI300A_MODEL: "AMD Instinct MI300A",
    "0x74a1": "AMD Instinct MI300X",
    "0x74a2": "AMD Instinct MI308X",
    "0x74a5": "AMD Instinct MI325X",
    "0x75a0": "AMD Instinct MI350X",
}
_PARTITIONED_MODES = ("DPX", "TPX", "QPX", "CPX")


class Device(NamedTuple):
    uuid: str
    name: str
    render_minor: int
    card: Path  # the PCI device's folder, which partitions share
    model: str
    node: kfd.KfdNode | None  # None where KFD hides it
    partition: int | None

    @property
    def may_be_for_display(self) -> bool:
        """Any that is no Instinct."""
        version = self.node.gfx_version if self.node else 0
        return not (version in (90008, 90010) or 90400 <= version < 90600)


def render_minor_of(drm_minor: int) -> int | None:
    """The minor itself if it is a render node's, else that of its card's render node."""
    if drm_minor >= _FIRST_RENDER_MINOR:
        return drm_minor
    card = (sysfs.DRM / f"card{drm_minor}/device").resolve()
    return next((minor for minor, other in cards().items() if other == card), None)


def uuid_of_render_minor(minor: int) -> str | None:
    device = _device(minor, cards(), kfd.nodes())
    return device.uuid if device else None


def find(uuid: str) -> Device:
    match = re.match("AMD-([0-9]{1,9})-", uuid)
    device = _device(int(match[1]), cards(), kfd.nodes()) if match else None
    if device is None or device.uuid != uuid:
        raise DriverError("the driver does not have this GPU")
    return device


def list_devices() -> list[Device]:
    """Those that KFD shows this process, in ROCm's order."""
    by_minor, nodes = cards(), kfd.nodes()
    devices = (_device(node.render_minor, by_minor, nodes) for node in nodes)
    return [device for device in devices if device]


def usable_devices() -> list[Device]:
    """Those that ROCm numbers: it passes over a GPU whose device file it cannot have."""
    return [device for device in list_devices() if os.access(device_file(device), os.R_OK)]


def is_confined() -> bool:
    """Whether a device cgroup or a container keeps some GPUs from this process."""
    return kfd.hides_nodes() or len(usable_devices()) < len(list_devices())


def device_file(device: Device) -> str:
    return f"/dev/dri/renderD{device.render_minor}"


def cards() -> dict[int, Path]:
    """The PCI devices by render minor. No cgroup hides these."""
    minors = sysfs.numbered(sysfs.DRM, "renderD")
    links = {minor: sysfs.DRM / f"renderD{minor}/device" for minor in minors}
    return {
        minor: link.resolve()
        for minor, link in links.items()
        if sysfs.text(link / "vendor") == _VENDOR
    }


def _device(minor: int, by_minor: dict[int, Path], nodes: list[kfd.KfdNode]) -> Device | None:
    node = next((node for node in nodes if node.render_minor == minor), None)
    card = by_minor.get(minor)
    partition: int | None = 0
    if card is None and node:
        # Only a card's first partition has the card's render node. KFD alone places the others.
        card = next((c for c in by_minor.values() if c.name == f"{node.pci_slot}.0"), None)
        partition = node.function
    if card is None:
        return None
    model = sysfs.text(card / "device")
    name = sysfs.text(card / "product_name") or _NAMES.get(model, f"AMD GPU {model}")
    if partition or _is_partitioned(card, by_minor, nodes):
        name += f" partition {partition}"
    else:
        partition = None
    unique_id = sysfs.text(card / "unique_id")
    is_known = re.fullmatch("[0-9a-f]{1,16}", unique_id) and int(unique_id, 16)
    uuid = f"AMD-{minor}-{unique_id if is_known else card.name}"
    return Device(uuid, name, minor, card, model, node, partition)


def _is_partitioned(card: Path, by_minor: dict[int, Path], nodes: list[kfd.KfdNode]) -> bool:
    # The mode tells even where a cgroup hides the other partitions.
    return sysfs.text(card / "current_compute_partition") in _PARTITIONED_MODES or any(
        card.name == f"{node.pci_slot}.0" and node.render_minor not in by_minor for node in nodes
    )
