"""The KFD trees of real AMD nodes, through `gpu-metrics doctor`. Their drm side is made up."""

import json
import os
import re
import subprocess
import tarfile

import pytest

from tests.amd.conftest import mount_namespace, mountable  # noqa: F401
from tests.conftest import GPU_METRICS

NODES = {
    "topo-mi210-xgmi-pcie": ("AMD Instinct MI210", 8),
    "topo-mi300-cpx": ("AMD Instinct MI300X partition", 63),
    "topology-parsing-mi308": ("AMD Instinct MI308X partition", 32),
}


def unpack(archive, name, tree):
    slots_seen = set()
    with tarfile.open(archive) as files:
        found = (
            re.fullmatch(rf"testdata/{name}/.*nodes/(\d+)/properties", n) for n in files.getnames()
        )
        for member in sorted(filter(None, found), key=lambda member: int(member[1])):
            text = files.extractfile(member[0]).read().decode()
            facts = {key: int(value) for key, value in map(str.split, text.strip().splitlines())}
            node = tree.kfd / f"topology/nodes/{member[1]}"
            tree.write(node / "properties", text)
            tree.write(node / "gpu_id", facts["simd_count"] and 1000 + int(member[1]))
            if facts["simd_count"]:
                _add_render_node(tree, facts, slots_seen)


def _add_render_node(tree, facts, slots_seen):
    """A card's first partition has its PCI device, and the others have platform devices."""
    minor, location = facts["drm_render_minor"], facts["location_id"]
    slot = f"{facts['domain']:04x}:{location >> 8:02x}:{location >> 3 & 31:02x}"
    device = (
        tree.folder / "devices" / (f"amdgpu_xcp_{minor}" if slot in slots_seen else f"{slot}.0")
    )
    render_node = device / f"drm/renderD{minor}"
    render_node.mkdir(parents=True)
    (render_node / "device").symlink_to("../..")
    (tree.drm / render_node.name).symlink_to(os.path.relpath(render_node, tree.drm))
    (tree.folder / "dri" / render_node.name).touch()
    if slot not in slots_seen:
        tree.write(device / "vendor", hex(facts["vendor_id"]))
        tree.write(device / "device", hex(facts["device_id"]))
    slots_seen.add(slot)


@pytest.mark.parametrize("name", NODES)
def test_every_gpu_and_partition_is_found(recordings_folder, mountable, environ, name):  # noqa: F811
    unpack(recordings_folder / "kfd-topologies/topologies.tar.gz", name, mountable)
    command = [*mountable.entered(), GPU_METRICS, "doctor", "--node", "--format", "json"]
    findings = json.loads(subprocess.run(command, env=environ, capture_output=True).stdout)
    listed = re.findall(r"in ROCm's order: (\S+), ([^']+?)(?: \d)?['\"]", repr(findings))
    model, count = NODES[name]
    assert [found for _, found in listed] == [model] * count
    assert len({uuid for uuid, _ in listed}) == count
