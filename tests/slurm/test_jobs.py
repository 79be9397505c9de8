"""`gpu-metrics jobs`, against sacct's own arithmetic."""

import csv
import json
import re
import sys
import time
from datetime import datetime

import pytest

from tests.cluster import STORE
from tests.slurm.site import BRIEF, Site, raw_id


def listed(cluster, options, user="root"):
    return json.loads(cluster.run(f"gpu-metrics jobs --format json {options}", user))


def now(cluster):
    time.sleep(1.01 - time.time() % 1)
    return cluster.run("date +%FT%T").strip()


def test_every_run_counts_once_and_periods_add_up(cluster):
    since = now(cluster)
    script = 'if [ "$SLURM_RESTART_COUNT" ]; then gpu-load 1 10; else gpu-load 999 90; fi'
    requeued = cluster.submit("--gres=gpu:1 --requeue -A vision", script)
    shrink = f"srun {BRIEF}; sleep 2; scontrol update job=$SLURM_JOB_ID NumNodes=1; sleep 3"
    resized = cluster.submit("-N2 --gres=gpu:1 -A vision", shrink)
    unmeasured = cluster.submit("--gres=gpu:2 --gpu-metrics=off -A speech", "sleep 2", "bob")
    measured = cluster.submit("--gres=gpu:1 -A speech", "gpu-load 2 50", "bob")
    without_gpus = cluster.submit("-A speech", "sleep 2", "bob")
    cluster.wait_ended(f"{unmeasured},{measured}")
    cluster.wait_for_loads(90)
    cluster.run(f"scontrol requeue {requeued}")
    middle = now(cluster)
    jobs = f"{requeued},{resized},{unmeasured},{measured},{without_gpus}"
    cluster.settle(jobs)

    rows = listed(cluster, f"--all-users --since {since} --sort id")
    assert [row["id"] for row in rows] == [requeued, requeued, resized, unmeasured, measured]
    assert [row["state"] for row in rows[:2]] == ["REQUEUED", "COMPLETED"]
    assert (rows[3]["source"], rows[3]["util_mean_pct"]) == ("scheduler", None)
    assert rows[3]["unmeasured_gpu_hours"] == rows[3]["gpu_hours"] > 0

    # The cluster's own installation lacks the `fleet` extra.
    with_extra = f"{sys.executable} -m gpu_metrics"
    cluster.run(f"{with_extra} sweep")
    indexed = cluster.run(f"{with_extra} jobs --format json --all-users --since {since} --sort id")
    assert json.loads(indexed) == rows
    manifest = json.loads(cluster.run(f"cat {STORE}/*/.index/manifest.json"))
    assert len(manifest["asked_at"]) > 365
    assert sum(day["runs"] - day["stored_runs"] for day in manifest["days"].values()) > 0
    cluster.run(f"rm -r {STORE}/*/.index")

    gpu_s = {"vision": 0, "speech": 0}
    for row in cluster.sacct(jobs, "Account,AllocTRES,Submit,Start,End", "--duplicates"):
        account, tres, *times = row.split("|")
        submit, start, end = map(datetime.fromisoformat, times)
        # The row that a resize begins keeps the job's start, and has the resize as its submit time.
        held_s = (end - max(submit, start)).total_seconds()
        gpu_s[account] += held_s * sum(map(int, re.findall(r"gres/gpu=(\d+)", tres)))

    def by_account(period):
        printed = cluster.run(f"gpu-metrics jobs --all-users --by account --format csv {period}")
        return {row["account"]: row for row in csv.DictReader(printed.splitlines())}

    whole = by_account(f"--since {since}")
    halves = by_account(f"--since {since} --until {middle}"), by_account(f"--since {middle}")
    assert all(halves)
    for account, row in whole.items():
        assert float(row["gpu_hours"]) * 3600 == pytest.approx(gpu_s[account], abs=0.01)
        assert row["all_jobs_seen"].lower() == "true"
        for field in ("jobs", "gpu_hours", "measured_gpu_hours", "energy_kwh"):
            in_halves = sum(float(half[account][field] or 0) for half in halves if account in half)
            assert in_halves == pytest.approx(float(row[field]), abs=2e-8)  # Rows have 8 places.

    as_bob = cluster.attempt(f"gpu-metrics jobs --all-users --since {since} --format json", "bob")
    seen = [(row["id"], row["all_jobs_seen"]) for row in json.loads(as_bob.stdout)]
    assert sorted(seen) == [(unmeasured, False), (measured, False)]
    assert "only your own jobs" in as_bob.stderr

    damaged = cluster.run(f"ls {STORE}/testing/*/{measured}/*/summary.json").strip()
    cluster.run(f"cp -p {damaged} /tmp/kept; truncate -s 100 {damaged}")
    after = cluster.attempt(f"gpu-metrics jobs --all-users --since {since} --format json")
    cluster.run(f"cp -p /tmp/kept {damaged}")
    assert damaged in after.stderr
    assert len(json.loads(after.stdout)) == len(rows)


def test_idle_lists_the_jobs_whose_every_gpu_is_idle_now(cluster):
    idle = cluster.submit("-N2 --gres=gpu:1 --array=3", "sleep 999")
    half_busy = cluster.submit("-N2 --gres=gpu:1", "gpu-load 999 80")
    unmeasured = cluster.submit("--gres=gpu:1 --gpu-metrics=off", "sleep 999", "bob")
    cluster.wait_running(f"{idle},{half_busy},{unmeasured}")
    for job in (raw_id(cluster, f"{idle}_3"), half_busy):
        parts = Site(cluster).wait_until_measured(job, 4, in_store=True)
        # By the samplers' own time, the first such copies come long before the regular ones.
        assert max(part["updated_at"] - part["measured_from"] for part in parts) < 15
    idle_now = {row["id"]: row["idle_now_s"] for row in listed(cluster, "--all-users --running")}
    assert (idle_now[half_busy], idle_now[unmeasured]) == (0, None)
    assert listed(cluster, "--all-users --running --idle 30m") == []
    (row,) = listed(cluster, "--all-users --running --idle 4s")
    assert row["id"] == f"{idle}_3"
    cluster.run(f"scancel {row['id']}")
    cluster.wait_ended(idle)
    assert listed(cluster, "--all-users --running --idle 4s") == []
