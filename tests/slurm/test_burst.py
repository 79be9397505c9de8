"""Many jobs that end at one moment."""

import time

import pytest

from tests.cluster import WIDE_MINORS, wait_until
from tests.slurm.site import (
    BRIEF,
    Site,
    start_array,
)
from tests.standin import TOTAL_MIB


@pytest.mark.scales
def test_an_arrays_tasks_that_end_together_each_get_their_own_record(
    cluster, accounting, is_thorough
):
    tasks = 200 if is_thorough else 16
    # No two GPUs have the same load and memory.
    loads = {}
    for node, base_pct in (("wide1", 10), ("wide2", 60)):
        for position, minor in enumerate(WIDE_MINORS):
            util_pct, mem_pct = loads[node, position] = base_pct + position % 2 * 20, position // 2
            cluster.gpus[node].set_load(minor, util_pct, mem_mib=TOTAL_MIB * mem_pct / 100)
    # So that the finishers' calls are sure to overlap.
    cluster.run("touch /srv/slow-accounting")
    script = "echo $SLURM_ARRAY_TASK_ID $SLURMD_NODENAME $SLURM_JOB_GPUS >>held.$SLURM_ARRAY_JOB_ID"
    options = f"-p wide --gres=gpu:1 -c{256 // tasks} -o /dev/null"
    array = start_array(cluster, options, f"{BRIEF}; sleep 2; {script}; exec sleep 999", tasks)
    held_file = cluster.path(f"/home/alice/held.{array}")
    wait_until(lambda: held_file.exists() and held_file.read_text().count("\n") == tasks, "figures")

    cluster.run(f"scancel {array}")
    slowest_s, deadline_s = 0, time.monotonic() + 120 + 2 * tasks
    while cluster.run(f"squeue -h -j {array}") or cluster.our_processes():
        assert time.monotonic() < deadline_s
        asked_s = time.monotonic()
        cluster.run("/usr/libexec/sacctmgr -n list cluster")
        slowest_s = max(slowest_s, time.monotonic() - asked_s)
        time.sleep(1)
    for node in ("wide1", "wide2"):
        cluster.run("gpu-metrics sweep", host=node)
    print(f"slurmdbd's slowest answer took {slowest_s:.1f} s")
    assert 1 < accounting.most_in_accounting() <= 4
    assert sorted(accounting.written_jobs()) == sorted(f"{array}_{n + 1}" for n in range(tasks))

    records = dict(row.split("|") for row in cluster.sacct(array, "JobID,AdminComment"))
    held = [line.split() for line in cluster.run(f"cat held.{array}", "alice").splitlines()]
    assert len(held) == len(records) == tasks
    for task, node, position in held:
        pairs = dict(pair.split("=") for pair in records[f"{array}_{task}"][4:].split(","))
        util_pct, mem_pct = loads[node, int(position)]
        assert int(pairs["util"]) == pytest.approx(util_pct, abs=2)
        assert int(pairs["mem_peak"]) == mem_pct


def test_only_the_first_node_of_a_job_calls_slurm_and_only_once_it_has_ended(cluster, accounting):
    job = cluster.submit("-p plain -N3 --gres=gpu:2", "until-told")
    cluster.wait_running(job)
    Site(cluster).wait_until_measured(job, 5)
    assert accounting.of_ours() == (0, 0)
    Site(cluster).end(job)
    assert cluster.token(job)["nodes_seen"] == "3"
    assert (accounting.of_ours()[0], accounting.written_jobs()) == (1, [job])
