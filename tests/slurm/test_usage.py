"""What only Slurm knows of a job: its steps, its CPU use, and why it has no report."""

import re

import pytest

from tests.cluster import wait_until

STEPS_SH = """
srun -J first gpu-load 5 90
srun -J left -N1 -n1 -w node1 --overlap gpu-load 5 20 &
srun -J beside -N1 -n1 -w node1 --overlap sleep 5 &
srun -J right -N1 -n1 -w node2 --overlap gpu-load 5 50
wait
"""


def rules(summary):
    return [advice["rule"] for advice in summary["advice"]]


def test_steps_have_their_own_figures_and_name_those_they_overlap(cluster):
    job = cluster.finish("-N2 -n4 --gres=gpu:1 --gpu-metrics=interval=1s", STEPS_SH)
    steps = {step["name"]: step for step in cluster.summary(job)["steps"]}
    utils = {name: step["util_mean_pct"] for name, step in steps.items()}
    assert utils == pytest.approx({"first": 90, "left": 20, "beside": 20, "right": 50}, abs=5)
    assert {name: step["overlaps"] for name, step in steps.items()} == {
        "first": [],
        "left": [steps["beside"]["id"]],
        "beside": [steps["left"]["id"]],
        "right": [],
    }
    assert all(name in cluster.run(f"cat gpu-metrics-{job}.txt", "alice") for name in steps)


def test_cpu_use_tells_a_starved_gpu_from_a_waiting_one_and_a_session_from_both(cluster):
    cluster.configure(advice_after=0)
    # The job uses 4 s of CPU, and on a crowded machine that can take up to the 40 s that we wait.
    cluster.path("/etc/gpu-metrics/advice.yaml").write_text(
        "min_coverage_pct: 20\n"
        "rules:\n"
        "  cpu-starved: {job: {cpu_util_pct: at least 8}}\n"
        "  interactive-idle: {job: {idle_s: at least 1s}}\n"
    )
    burn = "import time\nheld = b'x' * (200 << 20)\nwhile time.process_time() < 4: pass"
    cluster.path("/home/alice/burn.py").write_text(burn)
    try:
        starved = cluster.submit("--gres=gpu:1 -c1", "gpu-load 4 15 & python3 burn.py; wait")
        waiting = cluster.submit("--gres=gpu:1 -c1", "gpu-load 4 15")
        allocated = cluster.attempt("salloc --gres=gpu:1 sleep 4", "alice").stderr
        session = re.search(r"allocation (\d+)", allocated)[1]
        cluster.settle(f"{starved},{waiting},{session}")
    finally:
        cluster.run("rm /etc/gpu-metrics/advice.yaml")

    summary = cluster.summary(starved)
    assert summary["host"]["cpus"] == 1
    assert summary["host"]["cpu_used_s"] == pytest.approx(4, abs=0.5)
    assert summary["host"]["mem_peak_mib"] == pytest.approx(200, abs=40)
    assert rules(summary) == ["cpu-starved"]
    assert summary["advice"][0]["change"] == "--cpus-per-gpu=2"
    assert rules(cluster.summary(waiting))[0] == "low-utilization"
    assert rules(cluster.summary(session)) == ["interactive-idle"]


def test_a_job_without_a_report_says_where_it_was_sought_and_why(cluster):
    pending = cluster.submit("--gres=gpu:1 --hold", "true")
    ended = {
        "it had no GPUs": cluster.submit("", "true"),
        "it opted out": cluster.submit("--gres=gpu:1 --gpu-metrics=off", "true"),
        "it is bob's": cluster.submit("--gres=gpu:1", "true", "bob"),
    }
    cluster.settle(",".join(ended.values()))
    wait_until(lambda: cluster.sacct(ended["it had no GPUs"], "State") == ["COMPLETED"], "sacct")
    for reason, job in (ended | {"still pending": pending, "no such job": "999999"}).items():
        shown = cluster.attempt(f"gpu-metrics show {job}", "alice")
        assert (shown.returncode, shown.stdout, shown.stderr.count("\n")) == (1, "", 1)
        assert "in /srv/store or in sacct" in shown.stderr
        assert reason in shown.stderr
