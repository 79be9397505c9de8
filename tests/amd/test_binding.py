"""From render minors, ROCm's variables and Flux's ids to AMD GPUs."""

from contextlib import nullcontext

import pytest

from gpu_metrics.devices.amd.card import AmdGpu
from gpu_metrics.devices.amd.inventory import usable_devices, uuid_of_render_minor
from gpu_metrics.devices.amd.visibility import visible
from gpu_metrics.devices.discovery import visible_uuids
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia.vendor import Nvidia
from gpu_metrics.devices.vendor import FoundGpu
from gpu_metrics.schedulers.flux import binding
from tests.amd.sysfs import Load


@pytest.fixture
def four(tree):
    """KFD's order is not PCI order."""
    return [tree.add_mi210(bus=bus).gpus[0] for bus in (0xC3, 0x83, 0xA3, 0x03)]


def test_a_uuid_is_the_minor_and_the_unique_id_or_the_address(tree, four):
    assert uuid_of_render_minor(129) == "AMD-129-0a5f0083c0de0000"
    (four[2].card.folder / "unique_id").unlink()
    assert uuid_of_render_minor(130) == "AMD-130-0000:a3:00.0"
    assert AmdGpu("AMD-130-0000:a3:00.0").name == "AMD Instinct MI210"
    tree.write(four[3].card.folder / "vendor", "0x10de")
    assert uuid_of_render_minor(131) is uuid_of_render_minor(140) is None


@pytest.mark.parametrize("uuid", ["AMD-128-0a5f0083c0de0000", "AMD-200-1", "AMD-", "AMD-../x-1"])
def test_another_gpu_at_that_minor_is_not_read(four, uuid):
    with pytest.raises(DriverError):
        AmdGpu(uuid)


def test_a_cgroup_changes_no_uuid(tree):
    whole = tree.add_mi300().gpus[0]
    first, second, third, _ = tree.add_mi300([Load()] * 4).gpus
    for gpu in (whole, first, third):
        gpu.deny()
    found = [uuid_of_render_minor(gpu.minor) for gpu in (whole, first, second, third)]
    assert found == [whole.uuid, first.uuid, second.uuid, None]


@pytest.mark.parametrize(
    ("variables", "numbers"),
    [
        ({}, [0, 1, 2, 3]),
        ({"ROCR": "3, 1"}, [3, 1]),
        ({"ROCR": ""}, []),
        ({"ROCR": "-1"}, []),
        ({"ROCR": "1,4,2"}, [1]),
        ({"ROCR": "1,1,2"}, [1]),
        ({"ROCR": "0x2,01"}, [2, 1]),
        ({"ROCR": "gpu-0A5F00A3,0"}, [2, 0]),
        ({"ROCR": "GPU-0a5f"}, []),
        ({"HIP": "2,0"}, [2, 0]),
        ({"HIP": ""}, []),
        ({"HIP": "1,1,2"}, [1, 2]),
        ({"HIP": "1, 2"}, [1]),
        ({"HIP": "GPU-0a5f0003c0de0000"}, [3]),
        ({"CUDA": "1"}, [1]),
        ({"CUDA": "1", "HIP": "2"}, [2]),
        ({"ROCR": "3,2", "HIP": "1"}, [2]),
        ({"ROCR": "2", "CUDA": "2"}, []),
    ],
    ids=str,
)
def test_the_variables_are_read_as_rocm_reads_them(four, variables, numbers):
    environ = {f"{name}_VISIBLE_DEVICES": value for name, value in variables.items()}
    chosen = [device.uuid for device in visible(usable_devices(), environ)]
    assert chosen == [four[number].uuid for number in numbers]


def test_gpus_that_cannot_be_opened_have_no_number(tree, four):
    four[0].deny()
    (tree.folder / "dri/renderD130").unlink()
    assert [device.uuid for device in usable_devices()] == [four[1].uuid, four[3].uuid]


@pytest.fixture
def bind(four, monkeypatch):
    monkeypatch.setattr(Nvidia, "list_gpus", lambda _: [])
    monkeypatch.delenv("ROCR_VISIBLE_DEVICES", raising=False)
    numbers = {gpu.uuid: number for number, gpu in enumerate(four)}

    def numbers_or_problems(gpu_ids, given=None):
        bound = binding.bind(gpu_ids, given, None).gpus
        return [numbers.get(held["uuid"], held["problem"]) for held in bound]

    return numbers_or_problems


def test_flux_ids_are_positions_in_kfd_order(bind):
    assert bind([0, 3, 4]) == [0, 3, "Flux gave GPU 4, but the driver shows 4"]
    outside, inside = bind([0, 1], given="1,2")
    assert ("is not among those" in outside, inside) == (True, 1)


def test_flux_in_a_device_cgroup(bind, four):
    four[0].deny()
    four[1].deny()
    assert bind([2, 3]) == [2, 3]


def test_flux_ids_that_may_count_within_an_inherited_list_bind_nothing(bind, monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "2,3")
    assert "in doubt" in bind([0])[0]
    assert bind([2, 3]) == [2, 3]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
    assert bind([1]) == [1]


def test_flux_ids_on_a_node_with_both_makes_bind_nothing(bind, monkeypatch):
    monkeypatch.setattr(Nvidia, "list_gpus", lambda _: [FoundGpu("GPU-1")])
    assert "NVIDIA and AMD" in bind([0])[0]


@pytest.mark.parametrize("has_nvidia", [False, True])
def test_a_gpu_that_is_no_instinct_counts_only_without_another_vendors(
    tree, four, monkeypatch, has_nvidia
):
    nvidia = ["GPU-1"] if has_nvidia else []
    monkeypatch.setattr(Nvidia, "started", lambda _: nullcontext())
    monkeypatch.setattr(Nvidia, "list_gpus", lambda _: list(map(FoundGpu, nvidia)))
    (properties,) = (
        file
        for file in tree.kfd.glob("topology/nodes/*/properties")
        if f"drm_render_minor {four[0].minor}\n" in file.read_text()
    )
    properties.write_text(properties.read_text().replace("version 90010", "version 110000"))
    # ROCm's numbers count it in either case.
    expected = ["GPU-1", four[1].uuid] if has_nvidia else [four[0].uuid, four[1].uuid]
    assert visible_uuids({"ROCR_VISIBLE_DEVICES": "0,1"}, 60).uuids == expected
