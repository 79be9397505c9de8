"""A job that holds a quarter of a GPU."""

import os
from pathlib import Path

import pytest

from gpu_metrics.sampler.share import WINDOW_S
from tests.sampler.rig import BEGAN_AT

NEIGHBOUR = 1
# No process has this pid, so nobody can tell whose it is.
UNTIED = int(Path("/proc/sys/kernel/pid_max").read_text())


@pytest.fixture
def sampled(node):
    """The job is busy a fifth of the time, and holds 3,000 MiB."""
    node.add_process(node.add(util_pct=0, mem_mib=0), os.getpid(), 20, 3000, start=BEGAN_AT - 3)
    return lambda: node.run(sharing="shard", fraction=0.25).gpus[0]


def test_the_job_gets_its_own_work_and_its_share_of_the_idle_power(node, sampled):
    node.add_process(0, NEIGHBOUR, 60, 9000, start=BEGAN_AT - 3)
    gpu = sampled()
    assert (gpu["util_mean_pct"], gpu["util_p50_pct"]) == pytest.approx((20, 20), abs=0.5)
    assert gpu["device_util_mean_pct"] == pytest.approx(80, abs=0.5)
    assert (gpu["mem_peak_mib"], gpu["device_mem_peak_mib"]) == (3000, 12_000)
    assert gpu["power_mean_w"] == pytest.approx(340 * (0.2 + 0.25 * 0.2), rel=0.02)
    assert "the GPU is shared" in gpu["unavailable"]["power_max_w"]


def test_beside_an_untied_process_the_jobs_own_figures_are_unknown(node, sampled):
    node.add_process(0, UNTIED, 60, 9000, start=BEGAN_AT - 3)
    reasons = sampled()["unavailable"]
    assert "could not be tied to a job" in reasons["util_mean_pct"]
    assert "could not be tied to a job" in reasons["mem_peak_mib"]


def test_a_memory_peak_from_before_an_untied_process_came_may_be_too_low(node, sampled, clock):
    clock.at(7, lambda: node.add_process(0, UNTIED, 60, 9000, start=BEGAN_AT + 7))
    gpu = sampled()
    assert gpu["mem_peak_mib"] == 3000
    assert "too low" in gpu["estimated"]["mem_peak_mib"]
    assert gpu["measured_s"] == pytest.approx(WINDOW_S, abs=0.2)
