"""What KFD, the compute side of amdgpu, tells of its GPUs and their processes."""

import os
from typing import NamedTuple

from gpu_metrics.devices.amd import sysfs

_NODES = sysfs.KFD / "topology/nodes"
_PROCESSES = sysfs.KFD / "proc"


class KfdNode(NamedTuple):
    """What ROCm calls a GPU: a card, a die or a partition."""

    number: int
    gpu_id: int
    render_minor: int
    pci_slot: str  # the address without its function
    function: int  # on a partitioned card, the partition's number instead
    unique_id: int
    gfx_version: int
    compute_dies: int


def nodes() -> list[KfdNode]:
    """In ROCm's order. KFD hides those that the caller's device cgroup denies."""
    return [node for node in map(_node, sysfs.numbered(_NODES)) if node]


def hides_nodes() -> bool:
    ids = (sysfs.number(_NODES / f"{number}/gpu_id") for number in sysfs.numbered(_NODES))
    return None in ids


def _node(number: int) -> KfdNode | None:
    gpu_id = sysfs.number(_NODES / f"{number}/gpu_id")
    facts = sysfs.properties(_NODES / f"{number}/properties")
    # A CPU's node has the id 0.
    if not gpu_id or not facts.get("drm_render_minor") or "location_id" not in facts:
        return None
    location = facts["location_id"]
    return KfdNode(
        number=number,
        gpu_id=gpu_id,
        render_minor=facts["drm_render_minor"],
        pci_slot=f"{facts.get('domain', 0):04x}:{location >> 8:02x}:{location >> 3 & 31:02x}",
        function=location & 7,
        unique_id=facts.get("unique_id", 0),
        gfx_version=facts.get("gfx_target_version", 0),
        compute_dies=facts.get("num_xcc", 1),
    )


def memory_bytes(node: KfdNode) -> int | None:
    bank = sysfs.properties(_NODES / f"{node.number}/mem_banks/0/properties")
    return bank.get("size_in_bytes")


def vram_bytes_by_pid(node: KfdNode) -> dict[int, int] | None:
    """A process has a file for each GPU that it could use, so only those with memory count."""
    if not os.access(_PROCESSES, os.R_OK):
        return None
    return {
        pid: size_bytes
        for pid in sysfs.numbered(_PROCESSES)
        if (size_bytes := sysfs.number(_PROCESSES / f"{pid}/vram_{node.gpu_id}"))
    }


def compute_units(node: KfdNode, pid: int) -> int | None:
    """How many the process occupies now."""
    return sysfs.number(_PROCESSES / f"{pid}/stats_{node.gpu_id}/cu_occupancy")
