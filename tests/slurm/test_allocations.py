"""Jobs whose GPUs change while they run, and steps that have some of them."""

import json
import re

import pytest

from tests.cluster import GO, wait_until
from tests.slurm.site import Site
from tests.truth import SAMPLE_S, epoch, window

SHRINK_SH = """
srun -J before gpu-load 3 60
until-told shrink
scontrol update job=$SLURM_JOB_ID NumNodes=1
. ./slurm_job_${SLURM_JOB_ID}_resize.sh
srun -J after gpu-load end.$SLURM_JOB_ID 30
"""
SIDE_BY_SIDE_SH = f"""
srun -J fast -n1 --exact --gres=gpu:1 gpu-load {GO} 95 &
srun -J slow -n1 --exact --gpus-per-task=1 gpu-load {GO} 20 &
wait
"""


def accounted_gpu_s(cluster, job):
    printed = cluster.run(
        f"SLURM_TIME_FORMAT=%s sacct -nPXD -j {job} -o AllocTRES,Submit,Start,End"
    )
    gpu_s = 0
    for tres, *times in (line.split("|") for line in printed.splitlines()):
        submit, start, end = map(int, times)
        gpu_s += int(re.search(r"gres/gpu=(\d+)", tres)[1]) * (end - max(submit, start))
    return gpu_s


def assert_all_agree(cluster, job, gpu_s):
    assert cluster.summary(job)["totals"]["gpu_hours"] * 3600 == pytest.approx(gpu_s, abs=0.01)
    tokens = " ".join(cluster.sacct(job, "AdminComment"))
    in_tokens = sum(map(float, re.findall(r"gpu_h=([\d.]+)", tokens)))
    assert in_tokens * 3600 == pytest.approx(gpu_s, rel=0.001)
    for options, key in (("", "id"), ("--by array", "array")):
        rows = json.loads(cluster.run(f"gpu-metrics jobs {options} --format json", "alice"))
        (row,) = (row for row in rows if row[key] == job)
        assert row["gpu_hours"] * 3600 == pytest.approx(gpu_s, abs=0.01)


def samplers_of(cluster, job):
    return re.findall(rf"sampler \S+/{job}\.(\w+)", cluster.our_processes())


def test_a_job_that_shrinks(cluster):
    job = cluster.submit("-N2 --gres=gpu:2", SHRINK_SH)
    cluster.wait_for_loads(60, 4)
    cluster.run("touch shrink", "alice")
    cluster.wait_for_loads(30, 2)
    wait_until(lambda: samplers_of(cluster, job) == ["node1"], "the second node's sampler to end")

    def running_row():
        rows = json.loads(cluster.run("gpu-metrics jobs --running --format json", "alice"))
        return rows and rows[0]["idle_now_s"] is not None and rows[0]

    assert wait_until(running_row, "fresh figures")["gpus"] == 4
    cluster.run(f"sleep 3; touch end.{job}", "alice")
    cluster.settle(job)

    assert_all_agree(cluster, job, accounted_gpu_s(cluster, job))
    summary = cluster.summary(job)
    assert (summary["nodes"]["left"], summary["nodes"]["partial"]) == (["node2"], [])
    assert [step["name"] for step in summary["steps"]] == ["before", "after"]
    for gpu in summary["gpus"]:
        # All from its first reading on is covered. Slurm's times are whole seconds.
        unseen_s = window(gpu)[0] - epoch(summary["job"]["start"])
        assert gpu["measured_s"] > gpu["held_s"] - unseen_s - 1
    assert "node2 left the job after" in cluster.run(f"gpu-metrics show {job}")


@pytest.mark.scales
def test_a_job_that_shrinks_and_ends_while_slurmdbd_is_down(cluster, is_thorough):
    if not is_thorough:
        pytest.skip("it runs with --thorough")
    cluster.stop("slurmdbd")
    try:
        job = cluster.submit("-N2 --gres=gpu:2", SHRINK_SH)
        cluster.wait_for_loads(60, 4)
        cluster.run("touch shrink", "alice")
        cluster.wait_for_loads(30, 2)
        cluster.run(f"touch end.{job}", "alice")
        cluster.wait_ended(job)
        cluster.wait_for_our_processes()
    finally:
        cluster.start_slurmdbd()
    wait_until(lambda: "DBD Agent queue size: 0" in cluster.run("sdiag"), "accounting")
    for node in ("node1", "node2"):
        wait_until(lambda n=node: not cluster.attempt("gpu-metrics sweep", host=n).returncode, node)

    summary = cluster.summary(job)
    assert (summary["job"]["state"], summary["nodes"]["left"]) == ("COMPLETED", ["node2"])
    assert "after" in [step["name"] for step in summary["steps"]]
    times = cluster.run(f"SLURM_TIME_FORMAT=%s sacct -nPXD -j {job} -o Submit,Start,End")
    (_, start, _), (resize, _, end) = (line.split("|") for line in times.splitlines())
    assert_all_agree(cluster, job, 4 * (int(resize) - int(start)) + 2 * (int(end) - int(resize)))
    sent = map(json.loads, cluster.run("gpu-metrics collect gpu_jobs --once").splitlines())
    rows = [record["sacct"] for record in sent if record["summary"]["job"]["id"] == job]
    assert [row["State"] for row in rows] == ["COMPLETED"]


@pytest.mark.parametrize("is_resumed", [True, False])
def test_a_job_that_loses_a_node_under_no_kill(cluster, is_resumed):
    site = Site(cluster)
    job = site.start("-N2 --no-kill --gres=gpu:4", measured_s=4)
    with site:
        change = "scontrol update node=node2 state="
        # Drained too, since this site returns a node to service as soon as it answers.
        site.do(f"{change}down reason=test; {change}drain reason=test", f"{change}resume", "login")
        if is_resumed:
            site.mend()
            other = cluster.submit("-w node2 --gres=gpu:4", f"gpu-load {GO} 100", "bob")
            cluster.wait_for_loads(100, 4)
        wait_until(lambda: samplers_of(cluster, job) == ["node1"], "the lost node's sampler to end")
        cluster.run(f"touch {GO} end.{job}", "alice")
        cluster.settle(f"{job},{other}" if is_resumed else job)

    assert_all_agree(cluster, job, accounted_gpu_s(cluster, job))
    summary = cluster.summary(job)
    assert summary["nodes"]["left"] == ["node2"]
    for gpu in summary["gpus"][4:]:
        assert 0 < gpu["measured_s"] <= gpu["held_s"] < summary["job"]["held_s"]
        assert gpu["util_p95_pct"] == pytest.approx(50, abs=3)


def test_a_job_that_gives_up_its_first_node_is_finished_by_the_other(cluster):
    script = "srun gpu-load 2 60; scontrol update job=$SLURM_JOB_ID NodeList=node2; until-told"
    salloc = cluster.spawn(f"salloc -Q -J moves -N2 --gres=gpu:1 sh -c '{script}'", "alice")
    job = wait_until(lambda: cluster.run("squeue -h -n moves -o %A").strip(), "the job")
    cluster.wait_for_loads(60, 2)
    wait_until(lambda: cluster.our_processes().count("\n") == 1, "the first node to be done")
    assert not cluster.summary(job)["final"]
    cluster.run(f"touch end.{job}", "alice")
    salloc.wait()
    cluster.settle(job)
    assert cluster.summary(job)["nodes"]["left"] == ["node1"]
    assert_all_agree(cluster, job, accounted_gpu_s(cluster, job))


def test_a_suspended_job(cluster):
    site = Site(cluster)
    job = site.start("--gres=gpu:2")
    cluster.run(f"scontrol suspend {job}; sleep 4; scontrol resume {job}")
    site.end(job)
    (elapsed_s,) = map(int, cluster.sacct(job, "ElapsedRaw"))
    assert elapsed_s < cluster.summary(job)["job"]["held_s"] - 3
    assert_all_agree(cluster, job, 2 * elapsed_s)


def test_steps_side_by_side_have_their_own_gpus_figures(cluster):
    cluster.configure(advice_after=0)
    job = cluster.submit("-w node2 -n2 --gres=gpu:2", SIDE_BY_SIDE_SH)
    for util_pct in (95, 20):
        cluster.wait_for_loads(util_pct)
    cluster.run(f"sleep 6; touch {GO}")
    cluster.settle(job)

    summary, stand_in = cluster.summary(job), cluster.gpus["node2"]
    for step in summary["steps"]:
        load_pct, (uuid,) = {"fast": 95, "slow": 20}[step["name"]], step["uuids"]
        start, end = epoch(step["start"]), epoch(step["end"])
        busy_s = stand_in.true_busy_s(stand_in.minor(uuid), start, end + 1)
        assert stand_in.true_util_pct(stand_in.minor(uuid), end - 2, end - 1) == pytest.approx(
            load_pct, abs=1
        )
        least_pct = 100 * (busy_s - load_pct / 100 * (2 + SAMPLE_S)) / (end - start)
        assert least_pct < step["util_mean_pct"] < load_pct + 2
        assert (step["overlaps"], step["energy_j"] < summary["totals"]["energy_j"]) == ([], True)
    assert len(summary["steps"]) == 2
    assert "straggler" not in [advice["rule"] for advice in summary["advice"]]


def test_a_heterogeneous_job_is_shown_by_its_component_with_gpus(cluster):
    cluster.run("printf '#!/bin/sh\\nsrun --het-group=1 gpu-await-sampler\\n' >het.sh", "alice")
    components = "-p mixed -w cpu : -w node2 --gres=gpu:2"
    leader = cluster.run(f"sbatch --parsable {components} het.sh", "alice").strip()
    cluster.settle(leader)
    assert cluster.summary(leader)["job"]["display_id"] == f"{leader}+1"
