"""The video engines' work is use, though no kernel runs."""

import os

import pytest

from tests.sampler.rig import BEGAN_AT

ENGINES = {"encoder": "encoder_pct", "decoder": "decoder_pct", "jpeg": "jpeg_pct"}
ENGINES["optical-flow"] = "optical_flow_pct"


@pytest.mark.parametrize("engine", ENGINES)
def test_a_job_that_keeps_one_busy_is_idle_nowhere(node, engine):
    node.add(f"{engine}=90", util_pct=0, mem_mib=40_000)
    run = node.run(400)
    (gpu,) = run.gpus
    assert (gpu["util_mean_pct"], gpu[ENGINES[engine]], gpu["busy_pct"]) == (0, 90, 90)
    assert [gpu[field] for field in ("idle_s", "idle_start_s", "idle_tail_s")] == [0, 0, 0]
    assert (run.summary["totals"]["idle_gpu_hours"], run.summary["advice"]) == (0, [])
    assert "0% mean utilization, or 90% with the video engines" in run.report()


def test_the_time_after_the_video_has_ended_is_idle(node):
    minor = node.add("encoder=90", util_pct=0)
    node.set_load(minor, 0, start=BEGAN_AT + 100)
    assert node.run(300).gpus[0]["idle_tail_s"] == pytest.approx(200, abs=10)


def test_a_slice_has_its_engines_from_gpm(node):
    minor = node.add("mig", "hopper", "decoder=70", util_pct=0)
    (gpu,) = node.run(uuids=[f"MIG-0{node.uuid(minor)[5:]}"]).gpus
    assert (gpu["decoder_pct"], gpu["idle_s"]) == (70, 0)


@pytest.mark.parametrize(
    ("pid", "is_idle"), [(os.getpid(), False), (None, True)], ids=["on", "off"]
)
def test_video_on_a_shared_card_saves_only_a_job_that_is_on_it(node, pid, is_idle):
    minor = node.add("encoder=90", util_pct=0, mem_mib=0)
    node.add_process(minor, pid or 1, 0, 900, start=BEGAN_AT - 1)
    (gpu,) = node.run(sharing="shard", fraction=0.25).gpus
    assert gpu["idle_s"] == (gpu["measured_s"] if is_idle else 0)


def test_they_are_seldom_polled_while_kernels_keep_the_gpu_busy(node, traced):
    minor = node.add(util_pct=90)
    node.run(600)
    assert node.calls("nvmlDeviceGetEncoderUtilization", minor) <= 25
