"""The job's CPUs and memory, and the causes that they show, under real Slurm."""

import pytest

from tests.cluster import wait_until
from tests.scenes import rules
from tests.slurm.site import checkpoints


def fed_slowly(cluster, site, options, loader_count):
    """It has run for long enough, and is ended by the caller."""
    cluster.configure(advice_after=0)
    # On a crowded machine the sampler's own start is much of so short a job.
    cluster.path("/etc/gpu-metrics/advice.yaml").write_text("min_coverage_pct: 20\n")
    job = cluster.submit(options, f"srun gpu-fed-slowly {loader_count}")
    cluster.wait_running(job)

    def has_waited():
        parts = checkpoints(cluster, job, in_store=True)
        return parts and all(sum(part["gpus"][0]["waits_s"].values()) > 2 for part in parts)

    wait_until(has_waited, "a cause on each node")
    return job


def test_a_running_job_is_told_of_its_loader(cluster, site):
    job = fed_slowly(cluster, site, "-w node1 --gres=gpu:1 -c4", 1)
    summary = cluster.summary(job)
    site.end(job)
    assert (summary["final"], summary["verdict"]["kind"]) == (False, "poor")
    assert rules(summary)[0] == "few-workers"
    (node,) = summary["host"]["nodes"]
    assert (node["cpus"], node["threads"][0]["name"]) == (4, "python3")
    assert node["mem_peak_mib"] == pytest.approx(110, abs=15)
    unused_hours = cluster.summary(job)["totals"]["unused_gpu_hours"]
    assert float(cluster.token(job)["unused_h"]) == pytest.approx(unused_hours, rel=0.001)


def test_pinned_loaders_are_told_from_a_neighbours_load(cluster, site):
    neighbour = cluster.submit(
        "-w node1",
        "exec python3 -c 'held = b\"x\" * (300 << 20); import time; time.sleep(999)'",
        "bob",
    )
    cluster.wait_running(neighbour)
    job = fed_slowly(cluster, site, "-w node1 --gres=gpu:1 -c4", 2)
    site.end(job)
    summary = cluster.summary(job)
    assert rules(summary)[0] == "cpu-pinned"
    assert summary["host"]["nodes"][0]["mem_peak_mib"] == pytest.approx(215, abs=25)
