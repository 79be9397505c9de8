"""Each way in which a job starts and ends."""

import re
import subprocess

import pytest

from tests.cluster import STORE, wait_until
from tests.slurm.site import BRIEF, BRIEF_ON_EACH_NODE, Site, raw_id
from tests.truth import assert_load, assert_loads, true_times_s


def true_unused_s(cluster, job):
    (gpu,) = cluster.summary(job)["gpus"]
    busy_s, all_s = true_times_s(gpu, cluster.gpus[gpu["node"]])
    return all_s - busy_s


def test_a_job_without_gpus_starts_no_python_and_leaves_nothing(cluster):
    trace = "strace -f -e trace=execve -o /tmp/trace -p $(cat /run/slurmd.pid)"
    tracer = cluster.spawn(trace, host="node1", stderr=subprocess.PIPE)
    assert "attached" in tracer.stderr.readline()
    job = cluster.finish("-w node1 --gpu-metrics", "true")
    client = "strace -f -e trace=execve -o /tmp/trace.srun srun -w node1 --gpu-metrics true"
    assert cluster.attempt(client, "alice").stderr == ""
    cluster.run("pkill -x strace")
    tracer.communicate()

    started = cluster.run("cat /tmp/trace /tmp/trace.srun")
    for hook in ("prolog", "epilog", "closing"):
        assert f'execve("/etc/gpu-metrics/{hook}"' in started
    assert "python" not in started
    assert cluster.run(f"cat slurm-{job}.out; ls | grep gpu-metrics-{job}[.]; true", "alice") == ""
    ours = f"find {STORE} /run/gpu-metrics /var/lib/gpu-metrics -name '{job}' -o -name '{job}.*'"
    assert cluster.attempt(ours, host="node1").stdout == ""
    assert cluster.sacct(job, "AdminComment") == [""]
    shown = cluster.attempt(f"gpu-metrics show {job}", "alice")
    assert (shown.returncode, shown.stderr.count("\n")) == (1, 1)


def test_a_one_second_job_and_an_instant_one_get_reports(cluster):
    second = cluster.submit("--gres=gpu:1 --gpu-metrics", "gpu-load 1 80 0.01 2048")
    instant = cluster.submit("--gres=gpu:1 --gpu-metrics", "exit 3")
    cluster.settle(f"{second},{instant}")
    (gpu,) = cluster.summary(second)["gpus"]
    assert gpu["mem_peak_mib"] == 2048
    assert_load(gpu, cluster.gpus[gpu["node"]], 80)
    assert cluster.sacct(instant, "State,ExitCode") == ["FAILED|3:0"]
    for job in (second, instant):
        assert cluster.token(job)["gpus"] == "1"
        assert f"job {job}" in cluster.run(f"cat gpu-metrics-{job}.txt", "alice")


@pytest.mark.parametrize(
    "command",
    [
        "srun -N2 -n4 --gres=gpu:1 --gpu-metrics gpu-load 2 60",
        "salloc -N2 --gres=gpu:1 --gpu-metrics sh -c 'srun gpu-load 5 60; srun true'",
    ],
)
def test_srun_and_salloc_close_once_with_all_nodes(cluster, command):
    done = cluster.attempt(command, "alice")
    assert done.returncode == 0
    closing = [line for line in done.stderr.splitlines() if line.startswith("gpu-metrics:")]
    assert done.stderr.splitlines()[-3:] == closing
    assert "on node1, node2 (2 of 2 nodes): 2 GPUs" in closing[0]
    job = re.search(r"gpu-metrics show (\d+)$", closing[2])[1]
    cluster.settle(job)
    assert_loads(cluster.summary(job), cluster.gpus, 60, 60)
    assert cluster.token(job)["nodes_seen"] == "2"
    cluster.run(f"test -O gpu-metrics-{job}.txt", "alice")


def test_a_node_that_runs_no_step_is_measured_as_idle(cluster):
    job = cluster.submit("-N2 --gres=gpu:1", "gpu-load 2 90; until-told")
    cluster.wait_running(job)
    Site(cluster).wait_until_measured(job, 1.1)
    Site(cluster).end(job)
    first, second = cluster.summary(job)["gpus"]
    assert (first["idle_s"], second["util_mean_pct"]) == (0, 0)
    assert second["idle_s"] == second["measured_s"] > 1


def test_array_tasks_get_a_record_each_and_one_report_together(cluster):
    array = cluster.finish(
        "--array=1-4 --gres=gpu:1 --gpu-metrics", "gpu-load 2 $((SLURM_ARRAY_TASK_ID * 20))"
    )
    rows = [row.split("|") for row in cluster.sacct(array, "JobID,JobIDRaw,AdminComment")]
    assert len(rows) == 4
    assert array in [raw for _, raw, _ in rows]
    for display_id, raw, comment in rows:
        summary = cluster.summary(display_id)
        assert summary.items() <= cluster.summary(raw).items()
        assert_loads(summary, cluster.gpus, 20 * int(display_id[-1]))
        assert [summary["job"][key] for key in ("id", "display_id", "array_id")] == [
            *(raw, display_id, array)
        ]
        assert f",util={round(summary['totals']['util_mean_pct'])}," in comment
        cluster.run(f"test -O gpu-metrics-{array}/gpu-metrics-{display_id}.txt", "alice")
    assert cluster.run(f"stat -c '%U %n' gpu-metrics-{array}*", "alice") == (
        f"alice gpu-metrics-{array}\n"
    )

    whole = cluster.summary(array, options="--array")
    assert (
        whole == cluster.summary(array)["array"] == cluster.summary(f"{array}_2", options="--array")
    )
    assert (whole["task_count"], whole["states"], whole["final"]) == (4, {"COMPLETED": 4}, True)
    # The order is not always that of the loads: one task may hold its GPU a second longer.
    unused_s = [true_unused_s(cluster, task["id"]) for task in whole["worst"]]
    assert len(unused_s) == 4
    assert unused_s == pytest.approx(sorted(unused_s, reverse=True), abs=0.25)
    assert "4 tasks" in cluster.run(f"gpu-metrics show {array}", "alice")
    assert not cluster.attempt(f"gpu-metrics show {array}", "bob").stdout


def test_heterogeneous_components_get_a_record_each(cluster):
    script = "srun --het-group=0 gpu-load 3 20 & srun --het-group=1 gpu-load 3 80; wait"
    cluster.run(f"printf '#!/bin/sh\\n%s\\n' '{script}' >het.sh", "alice")
    components = "--gpu-metrics -w node1 --gres=gpu:1 : -w node2 --gres=gpu:2"
    leader = cluster.run(f"sbatch --parsable {components} het.sh", "alice").strip()
    cluster.settle(leader)
    for offset, (gpus, load) in enumerate([("1", 20), ("2", 80)]):
        assert_loads(cluster.summary(f"{leader}+{offset}"), cluster.gpus, load)
        assert cluster.token(f"{leader}+{offset}")["gpus"] == gpus
        cluster.run(f"test -O gpu-metrics-{leader}+{offset}.txt", "alice")
    output = cluster.run(f"cat slurm-{leader}.out", "alice")
    assert len(re.findall(f"gpu-metrics show {leader}$", output, re.MULTILINE)) == 1
    assert f"gpu-metrics show {leader}+1" in output


def test_a_requeued_job_has_two_runs_and_only_the_last_has_a_token(cluster):
    script = 'if [ "$SLURM_RESTART_COUNT" ]; then gpu-load 2 10; else gpu-load 999 90; fi'
    job = cluster.submit("--gres=gpu:1 --gpu-metrics --requeue", script)
    cluster.wait_running(job)
    cluster.wait_for_loads(90)
    cluster.run(f"sleep 2; scontrol requeue {job}")
    cluster.settle(job)

    first, last = cluster.summary(job, options="--restart 0"), cluster.summary(job)
    assert (first["job"]["restart"], first["job"]["state"]) == (0, "REQUEUED")
    assert (last["job"]["restart"], last["job"]["state"]) == (1, "COMPLETED")
    assert_loads(first, cluster.gpus, 90)
    assert_loads(last, cluster.gpus, 10)
    (elapsed_s,) = cluster.sacct(job, "ElapsedRaw")
    assert last["job"]["held_s"] == pytest.approx(int(elapsed_s), abs=2)
    first_row, last_row = cluster.sacct(job, "AdminComment", "--duplicates")
    assert first_row == ""
    assert int(re.search(r"util=(\d+)", last_row)[1]) == round(last["totals"]["util_mean_pct"])
    assert "restart 1" in cluster.run(f"cat gpu-metrics-{job}.txt", "alice")
    assert "REQUEUED" in cluster.run(f"cat gpu-metrics-{job}.restart0.txt", "alice")


def test_cancelled_timed_out_and_suspended_jobs_keep_their_figures(cluster):
    cluster.configure(advice_after=0)
    options = "--gres=gpu:1 --gpu-metrics --time=10"
    cancelled, timed_out = (cluster.submit(options, "gpu-load 999 70") for _ in range(2))
    suspended = cluster.submit(options, f"{BRIEF}; until-told")
    cluster.wait_running(f"{cancelled},{timed_out},{suspended}")
    cluster.wait_for_loads(70, count=2)
    cluster.run(f"scontrol suspend {suspended}; sleep 3; scontrol resume {suspended}")
    cluster.run(f"touch end.{suspended}", "alice")
    cluster.run(f"scancel {cancelled}; scontrol update job={timed_out} EndTime=now+1")
    cluster.settle(f"{cancelled},{timed_out},{suspended}")

    for job, state in ((cancelled, "CANCELLED"), (timed_out, "TIMEOUT")):
        summary = cluster.summary(job)
        assert summary["job"]["state"] == state
        assert_loads(summary, cluster.gpus, 70)
        assert cluster.token(job)["gpus"] == "1"
        assert cluster.run(f"tail -1 slurm-{job}.out", "alice").endswith(f"show {job}\n")
    summary = cluster.summary(suspended)
    assert summary["job"]["suspended_s"] >= 2
    assert "whatever other jobs did" in summary["notes"][0]
    assert summary["advice"] == []


def test_show_works_while_a_job_runs_and_from_inside_it(cluster):
    cluster.configure(interval="10s", array_reports="beside")
    script = "gpu-load 999 40 & until-told look; gpu-metrics show >inside.txt; sleep 999"
    job = cluster.submit("--gres=gpu:1 --array=7-9%1 -J live --gpu-metrics", script)
    cluster.wait_for_loads(40)
    Site(cluster).wait_until_measured(raw_id(cluster, f"{job}_7"), 3, in_store=True)
    cluster.run("touch look", "alice")
    wait_until(lambda: cluster.attempt("test -s inside.txt", "alice").returncode == 0, "the job")
    summary = cluster.summary(f"{job}_7")
    assert (summary["final"], summary["job"]["end"]) == (False, None)
    assert_loads(summary, cluster.gpus, 40)
    assert (summary["job"]["name"], summary["job"]["state"]) == ("live", "RUNNING")
    assert f'job {job}_7 "live"' in cluster.run("cat inside.txt", "alice")
    whole = cluster.summary(job)["array"]
    assert (whole["final"], whole["states"]) == (False, {"RUNNING": 1, "PENDING": 2})

    cluster.run(f"scancel {job}")
    cluster.settle(job)
    cluster.run(f"test -O gpu-metrics-{job}_7.txt", "alice")


def test_a_first_node_without_gpus_holds_nobody_up(cluster):
    job = cluster.finish("-p mixed -w cpu,node1 --exclusive --gpu-metrics", BRIEF_ON_EACH_NODE)
    assert cluster.sacct(job, "NodeList") == ["cpu,node1"]
    summary = cluster.summary(job)
    assert summary["nodes"] == {
        "expected": 1,
        "reported": 1,
        "missing": [],
        "partial": [],
        "left": [],
    }
    assert cluster.token(job)["gpus"] == "4"


@pytest.fixture
def with_unused_ids(cluster):
    with cluster.changed("FirstJobId=5000"):
        yield


@pytest.mark.usefixtures("with_unused_ids")
def test_a_reused_id_neither_shows_nor_changes_the_old_job(cluster):
    def restart_ids():
        cluster.stop("slurmctld")
        cluster.run("rm /srv/slurmctld/job_state*; slurmctld -i")
        cluster.restart_slurmds()

    restart_ids()
    old = [cluster.submit("--gres=gpu:1", "gpu-load 2 90", user) for user in ("bob", "alice")]
    cluster.settle(",".join(old))
    before = [cluster.sacct(job, "AdminComment") for job in old]
    restart_ids()
    new = [cluster.submit("--gres=gpu:1", "gpu-load 2 10") for _ in old]
    cluster.settle(",".join(new))

    assert new == old
    for job, old_row in zip(new, before, strict=True):
        assert_loads(cluster.summary(job), cluster.gpus, 10)
        assert cluster.summary(job, "root") == cluster.summary(job)
        assert cluster.sacct(job, "AdminComment", "--duplicates")[:1] == old_row
        mean_pct = cluster.summary(job)["totals"]["util_mean_pct"]
        assert int(cluster.token(job)["util"]) == round(mean_pct)
    assert_loads(cluster.summary(old[0], "bob"), cluster.gpus, 90)
    assert len(cluster.run(f"ls {STORE}/testing/$(id -u alice)/{old[1]}").split()) == 2
