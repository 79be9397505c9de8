"""Phases and progress on real Slurm."""

import pytest

from tests.slurm.site import BRIEF

PYTHON = "/opt/gpu-metrics/bin/python3"
RANK = """
import os, subprocess, time, gpu_metrics
began = time.time()
with gpu_metrics.phase("train"):
    subprocess.run(["gpu-load", "3", "80"], check=True)
    gpu_metrics.log_progress(samples=100 + int(os.environ["SLURM_PROCID"]))
print(os.environ["SLURMD_NODENAME"], began, time.time())
"""


@pytest.fixture
def rank(cluster):
    cluster.path("/home/alice/rank.py").write_text(RANK)
    return f"{PYTHON} rank.py"


def test_a_scripts_marks_and_its_ranks_phases_cover_both_nodes(cluster, rank):
    script = f"gpu-metrics mark stage; srun {BRIEF}; sleep 2; gpu-metrics mark compute; srun {rank}"
    job = cluster.finish("-w node1,node2 --gres=gpu:1", script)
    summary = cluster.summary(job)
    stage, compute, train = summary["phases"]
    assert [phase["name"] for phase in summary["phases"]] == ["stage", "compute", "train"]
    assert [phase["node_count"] for phase in summary["phases"]] == [2, 2, 2]
    assert (stage["util_mean_pct"], train["parent"]) == (pytest.approx(0, abs=1), "compute")
    assert summary["totals"]["unused_by_cause"]["phase:stage"] > 0
    assert [phase["progress"]["samples"]["count"] for phase in (compute, train)] == [201, 201]

    busy_s = 0
    printed = cluster.run(f"cat slurm-{job}.out", "alice")
    for node, began, ended in map(str.split, printed.splitlines()):
        (uuid,) = (gpu["uuid"] for gpu in summary["gpus"] if gpu["node"] == node)
        gpus = cluster.gpus[node]
        busy_s += gpus.true_busy_s(gpus.minor(uuid), float(began), float(ended))
    used_s = 3600 * (train["measured_gpu_hours"] - train["unused_gpu_hours"])
    # On each node a sample straddles the phase's two ends.
    assert used_s == pytest.approx(busy_s, abs=0.4)
    for node in ("node1", "node2"):
        assert cluster.run("ls -A /run/gpu-metrics-marks", host=node) == ""


def test_only_its_owner_can_name_a_jobs_phases(cluster, site):
    job = site.start()
    for user in ("bob", "alice"):
        cluster.run(f"SLURM_JOB_ID={job} gpu-metrics mark by-{user}", user, host="node1")
    site.end(job)
    assert [phase["name"] for phase in cluster.summary(job)["phases"]] == ["by-alice"]


def test_each_component_of_a_heterogeneous_job_gets_its_own_ranks_progress(cluster, rank):
    program = "import gpu_metrics; gpu_metrics.log_progress(samples=5)"
    cluster.path("/home/alice/rank.py").write_text(program)
    cluster.path("/home/alice/het.sh").write_text(
        "#!/bin/sh\n#SBATCH -w node1 --gres=gpu:1\n#SBATCH hetjob\n#SBATCH -w node2 --gres=gpu:1\n"
        f"srun --het-group=0,1 {rank}\n"
    )
    job = cluster.run("sbatch --parsable het.sh", "alice").strip()
    cluster.settle(job)
    for component in (0, 1):
        assert cluster.summary(f"{job}+{component}")["progress"]["samples"]["count"] == 5
