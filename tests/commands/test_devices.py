"""The sampler as a process of its own, in real time. tests/sampler has the awkward cases."""

import json
import time

import pytest

from tests.cluster import REPOSITORY
from tests.truth import assert_exact


@pytest.fixture
def measured(gpu_metrics, tmp_path):
    def run(*command, **variables):
        done = gpu_metrics("run", "--output", "out", *command, **variables)
        assert done.returncode == 0, done.stderr
        assert max(map(len, done.stderr.splitlines())) <= 80
        return json.loads((tmp_path / "out/summary.json").read_text())

    return run


def minors_by_number(summary, gpus):
    return {gpu["number"]: gpus.minor(gpu["uuid"]) for gpu in summary["gpus"]}


def test_loads_that_switch_faster_than_the_sampler_wakes_are_measured_exactly(measured, gpus):
    for minor, (util_pct, period_s) in enumerate([(30, 1), (50, 2.5), (73, 0.043)]):
        gpus.set_load(minor, util_pct, period_s, start=time.time() - 3)
    summary = measured("sleep", 15)
    assert minors_by_number(summary, gpus) == {0: 2, 1: 3, 2: 0, 3: 1}
    for gpu in summary["gpus"]:
        assert_exact(gpu, gpus)
        assert gpu["measured_s"] > 0.98 * 15


def test_the_commands_process_is_found_on_its_gpu(measured, gpus):
    process = REPOSITORY / "tests/cluster/gpu-process"
    summary = measured(process, 2, 5, 700, GPU="0", CUDA_VISIBLE_DEVICES=gpus.uuid(0))
    held = [(process["name"], process["mem_peak_mib"]) for process in summary["processes"]]
    assert held == [("gpu-process", 700)]


def test_slices_are_named_by_the_start_of_their_uuids(measured, gpus):
    gpus.set_traits(1, "mig", "hopper")
    summary = measured("sleep", 1, CUDA_VISIBLE_DEVICES=f"{gpus.uuid(0)},MIG-00b1,MIG-20b1")
    assert [gpu["sharing"] for gpu in summary["gpus"]] == ["none", "mig", "mig"]
    assert [gpu["number"] for gpu in summary["gpus"]] == [None] * 3


def test_numbers_follow_the_order_of_the_variable(measured, gpus):
    # In PCI order the minors are 2, 3, 0 and 1.
    summary = measured("true", CUDA_VISIBLE_DEVICES=f"3,{gpus.uuid(2)},1")
    assert minors_by_number(summary, gpus) == {0: 1, 1: 2, 2: 3}


def test_mixed_models_have_numbers_only_where_their_order_is_fixed(measured, gpus):
    gpus.cards[0].name = "NVIDIA H100 80GB HBM3"
    gpus.save()
    for gpu in measured("true")["gpus"]:
        assert (gpu["number"], "different models" in gpu["unavailable"]["number"]) == (None, True)
    by_uuid = measured("true", CUDA_VISIBLE_DEVICES=f"{gpus.uuid(1)},{gpus.uuid(0)}")
    assert minors_by_number(by_uuid, gpus) == {0: 1, 1: 0}
