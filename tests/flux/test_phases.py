"""Phases and progress on real Flux."""

import json

import pytest

from tests.truth import window

RANK = """
import os, subprocess, gpu_metrics
with gpu_metrics.phase("train"):
    subprocess.run(["gpu-load", "3", "80"], check=True)
    gpu_metrics.log_progress(samples=100 + int(os.environ["FLUX_TASK_RANK"]))
"""


def test_each_nodes_ranks_tell_their_job_and_the_allocation_around_it(flux):
    user = flux.user
    (user.home / "rank.py").write_text(RANK)
    script = (
        "gpu-metrics mark compute; flux run -N2 -n2 -g1 python rank.py; "
        "gpu-metrics show $(flux job last) --format json >inner.json"
    )
    flux.run(f"flux alloc -N2 -n2 -g1 {user.job_shell_option} sh -c '{script}'")
    outer, inner = flux.summary(flux.last()), json.loads((user.home / "inner.json").read_text())
    assert [phase["name"] for phase in outer["phases"]] == ["compute", "train"]
    for summary in (inner, outer):
        train = summary["phases"][-1]
        assert (train["node_count"], train["progress"]["samples"]["count"]) == (2, 201)
        used_s = 3600 * (train["measured_gpu_hours"] - train["unused_gpu_hours"])
        busy_s = sum(
            gpus.true_busy_s(minor, *window(outer["gpus"][0]))
            for gpus in user.gpus.values()
            for minor in gpus.cards
        )
        # On each node a sample straddles the phase's two ends.
        assert used_s == pytest.approx(busy_s, abs=0.4)
