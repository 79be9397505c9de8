"""JS1: records in real accounting, read by us, by reportseff and by Job Defense Shield."""

import json
import os
import re
import subprocess
import sys
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from gpu_metrics.model.jobstats.writing import MAX_WRITTEN_BYTES
from tests.cluster import STORE
from tests.js1 import node, packed, record, unpacked
from tests.slurm.test_doctor import doctor

# Every GPU job counts, however short it was.
SHIELD_CONFIG = """
violation-logs-path: violations
email-files-path: .
email-domain-name: "@example.org"
sender: hpc@example.org
reply-to: hpc@example.org
report-emails: [hpc@example.org]
zero-util-gpu-hours-1:
  cluster: testing
  partitions: [gpu]
  min_run_time: 0
  gpu_hours_threshold_user: 0
  gpu_hours_threshold_admin: 0
low-gpu-efficiency-1:
  cluster: testing
  partitions: [gpu]
  min_run_time: 0
  eff_thres_pct: 100
  eff_target_pct: 100
  absolute_thres_hours: 0
  proportion_thres_pct: 0
  num_top_users: 5
"""


@pytest.fixture
def put_on_record(cluster):
    """Straight into slurmdbd's database: sacctmgr before 23.02 would lose the capitals."""
    jobs = set()

    def put(job, text):
        jobs.add(job)
        change = f"update testing_job_table set admin_comment='{text}' where id_job={job}"
        cluster.path("/root/change.sql").write_text(change)
        cluster.run("mariadb --no-defaults slurm_acct_db </root/change.sql")

    yield put
    for job in set(jobs):
        put(job, "")


@pytest.fixture
def tool(cluster, tmp_path):
    """Runs a program of the tests' own environment, with the cluster's Slurm on its PATH."""
    login_pid = cluster.path("").parent.name
    for name in ("sacct", "scontrol"):
        enter = f"nsenter --target {login_pid} --mount --net --pid --uts --ipc"
        (tmp_path / name).write_text(f'#!/bin/sh\nexec {enter} /usr/bin/{name} "$@"\n')
        (tmp_path / name).chmod(0o755)

    def run(program, *arguments):
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *arguments],
            env={"PATH": f"{tmp_path}:{os.environ['PATH']}", "TZ": "UTC0"},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


def test_a_switch_keeps_the_sites_tools_and_its_history(cluster, put_on_record, tool, tmp_path):
    cluster.configure(record_format="jobstats", record_field="SystemComment")
    old, damaged = (
        cluster.submit("-w node2 --gres=gpu:2 --gpu-metrics=off", "sleep 1") for _ in "12"
    )
    job = cluster.submit("-w node1 --gres=gpu:2", "gpu-load 3 80,0 0.01 20480", "bob")
    cluster.settle(f"{old},{damaged},{job}")
    summary = cluster.summary(job, "bob")
    text = cluster.run(f"gpu-metrics show {job} --format jobstats", "bob").strip()
    if cluster.release < (23, 2):
        assert cluster.sacct(job, "AdminComment") == [""]
        (line,) = cluster.syslog()
        assert "lower case" in line
        assert "pyslurm" in doctor(cluster)["fail capitals"]
    else:
        assert (cluster.sacct(job, "AdminComment"), cluster.syslog()) == ([text], [])
    # For the older Slurm, and so that it is taken away again.
    put_on_record(job, text)
    put_on_record(old, packed(record(1, node2=node({"1": 90, "4": 30}, 1))))
    assert int(cluster.token(job, "SystemComment")["util"]) == unpacked(text)["gm1"]["util"]

    busy_pct = round(summary["gpus"][0]["util_mean_pct"], 1)
    assert 20 < busy_pct < 85
    table = tool("reportseff", "--parsable", "--node-and-gpu", "--format=JobID,GPUEff,GPUMem", job)
    figures = [[float(cell) for cell in line.split("|")[-2:]] for line in table.splitlines()[1:]]
    assert [util for util, _ in figures[-2:]] == [busy_pct, 0]
    assert figures[-2][1] == pytest.approx(25, abs=1)

    # From a time at which the jobs of other tests, with their gm1: tokens, had ended.
    (tmp_path / "shield.yaml").write_text(SHIELD_CONFIG)
    start = datetime.fromisoformat(summary["job"]["start"].removesuffix("Z"))
    report = tool(
        "job_defense_shield",
        *("--config-file=shield.yaml", "--zero-util-gpu-hours", "--low-gpu-efficiency"),
        f"--starttime={start + timedelta(seconds=1):%FT%T}",
        f"--endtime={start + timedelta(hours=1):%FT%T}",
    )
    unused, inefficient = report.split("Low GPU Efficienc")
    assert re.search(rf"\bbob +0 +1 +{job}\b", unused)
    (efficiency_pct,) = re.findall(r"\bbob +\d+ +\d+ +(\d+) ", inefficient)
    assert int(efficiency_pct) == pytest.approx(busy_pct / 2, abs=0.6)

    put_on_record(damaged, packed(b" " * (40 << 20)))
    done = cluster.attempt("gpu-metrics jobs --format json", "alice")
    rows = {row["id"]: (row["source"], row["util_mean_pct"]) for row in json.loads(done.stdout)}
    assert (rows[old], rows[damaged]) == (("jobstats", 60), ("scheduler", None))
    assert done.stderr.count(f"job {damaged}: its jobstats record cannot be read") == 1

    cluster.run(f"rm -r {STORE}/testing/*/{job}")
    from_record = cluster.summary(job, "bob")
    assert from_record["source"] == "record"
    assert [gpu["util_mean_pct"] for gpu in from_record["gpus"]] == [busy_pct, 0]


def test_the_finisher_writes_it_for_tasks_and_resized_jobs(cluster, put_on_record):
    if cluster.release < (23, 2):
        pytest.skip("this release of sacctmgr cannot write capitals")
    cluster.configure(record_format="jobstats")
    load = "gpu-load 1 0 1 ${SLURM_ARRAY_TASK_ID}0000"
    array = cluster.submit("-w node1 --gres=gpu:1 --array=1-2", load)
    shrink = (
        "srun gpu-await-sampler; sleep 2; scontrol update job=$SLURM_JOB_ID NumNodes=1; sleep 3"
    )
    resized = cluster.submit("-p wide -N2 --gres=gpu:2", shrink)
    cluster.settle(f"{array},{resized}")
    tasks = [unpacked(cluster.sacct(f"{array}_{n}", "AdminComment")[0]) for n in (1, 2)]
    assert [task["gm1"]["mem_peak"] for task in tasks] == [12, 24]
    first, last = cluster.sacct(resized, "AdminComment", "--duplicates")
    assert first == last
    assert (unpacked(last)["gm1"]["rows"], list(unpacked(last)["nodes"])) == (2, ["wide1", "wide2"])
    totals = cluster.summary(resized)["totals"]
    cluster.run(f"rm -r {STORE}/testing/*/{resized}")
    assert cluster.summary(resized)["totals"]["gpu_hours"] == pytest.approx(
        totals["gpu_hours"], rel=0.01
    )
    assert cluster.syslog() == []

    longest = "JS1:" + "Aa+/" * (MAX_WRITTEN_BYTES // 4 - 2) + "AA=="
    cluster.run(f"sacctmgr -i modify job where jobid={array}_1 set 'AdminComment=\"{longest}\"'")
    assert cluster.sacct(f"{array}_1", "AdminComment") == [longest]
    for raw_id in cluster.sacct(f"{array},{resized}", "JobIDRaw"):
        put_on_record(raw_id, "")

    found = doctor(cluster, "--job --sbatch='-w node1'")
    assert "has a JS1: record with the job's GPU totals" in found["ok job-jobstats"]
    put_on_record(re.search(r"job (\d+)", found["ok job-submit"])[1], "")
