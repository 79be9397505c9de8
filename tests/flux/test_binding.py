"""Flux's GPU ids on the stand-in driver."""

import json
import subprocess
import sys

import pytest

from tests.flux.instance import MINOR_AT_POSITION

PROGRAM = """
import json, pathlib, sys
from gpu_metrics.devices.nvidia import procfs
from gpu_metrics.schedulers.flux import binding
*arguments, device_files = json.loads(sys.argv[1])
procfs.device_files = lambda: device_files
print(json.dumps(binding.bind(*arguments).gpus))
"""


@pytest.fixture
def bind(gpus, environ):
    for position, minor in enumerate(MINOR_AT_POSITION):
        gpus.cards[minor].bus = 0x10 + position
    # NVML counts in PCI order.
    gpus.cards = {minor: gpus.cards[minor] for minor in MINOR_AT_POSITION}
    gpus.save()
    minors = {card.uuid: card.minor for card in gpus.cards.values()}

    def minors_or_problems(gpu_ids, given=None, order=None, device_files=(), field=None):
        arguments = json.dumps([gpu_ids, given, order, device_files])
        printed = subprocess.check_output([sys.executable, "-c", PROGRAM, arguments], env=environ)
        if field:
            return [held[field] for held in json.loads(printed)]
        return [minors.get(held["uuid"], held["problem"]) for held in json.loads(printed)]

    return minors_or_problems


def test_ids_are_positions_in_pci_order(bind):
    assert bind([1, 3]) == [3, 2]
    assert bind([1], given="1,2") == [3]
    assert bind([3, 4]) == [2, "Flux gave GPU 4, but the driver shows 4"]


def test_only_the_instances_own_gpus_are_bound(bind, gpus):
    for given in ("1,2", f"{gpus.uuid(3)},{gpus.uuid(1)}"):
        outside, inside = bind([0, 1], given)
        assert ("is not among those" in outside, inside) == (True, 3)


def test_a_device_cgroup_is_told_from_missing_gpus(bind, gpus):
    del gpus.cards[0], gpus.cards[3]
    gpus.save()
    assert bind([2, 3], device_files=["/dev/null", "/cannot/be/opened"]) == [1, 2]
    assert all("the driver shows 2" in problem for problem in bind([2, 3]))


def test_doubt_binds_nothing(bind, gpus):
    gpus.cards[2].name = "NVIDIA H100 80GB HBM3"
    gpus.save()
    assert bind([0]) == [0]
    assert "changed CUDA_DEVICE_ORDER" in bind([0], order="FASTEST_FIRST")[0]
    assert bind([0, 1, 2, 3], order="FASTEST_FIRST") == [0, 3, 1, 2]


def test_a_lost_gpu_costs_only_its_own_id(bind, gpus):
    gpus.set_traits(MINOR_AT_POSITION[1], "lost")
    first, lost, third = bind([0, 1, 2])
    assert (first, third) == (MINOR_AT_POSITION[0], MINOR_AT_POSITION[2])
    assert "not answering" in lost


def test_a_jobs_numbers_count_its_own_ids_from_0(bind, gpus):
    assert bind([1, 3], field="number") == [0, 1]
    del gpus.cards[0], gpus.cards[3]
    gpus.save()
    assert bind([2, 3], device_files=["/dev/null", "/cannot/be/opened"], field="number") == [0, 1]


def test_mixed_models_have_numbers_only_in_pci_order(bind, gpus):
    gpus.cards[2].name = "NVIDIA H100 80GB HBM3"
    gpus.save()
    assert bind([0, 1, 2, 3], field="number") == [0, 1, 2, 3]
    assert bind([0, 1, 2, 3], order="FASTEST_FIRST", field="number") == [None] * 4


def test_a_lost_gpu_puts_the_numbers_after_it_in_doubt(bind, gpus):
    gpus.set_traits(MINOR_AT_POSITION[1], "lost")
    assert bind([0, 1, 2], field="number") == [0, None, None]
