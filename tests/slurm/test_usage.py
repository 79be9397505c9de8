"""What only Slurm knows of a job: its steps, its CPU use, and why it has no report."""

import itertools

import pytest

from tests.cluster import wait_until
from tests.slurm.site import BRIEF, Site
from tests.truth import SAMPLE_S, epoch, window

STEPS_SH = """
srun -J first gpu-load 5 90
srun -J left -N1 -n1 -w node1 --overlap sh -c 'until-told begun; gpu-load 5 20; touch done' &
srun -J beside -N1 -n1 -w node1 --overlap sh -c 'touch begun; until-told done' &
srun -J right -N1 -n1 -w node2 --overlap gpu-load 5 50
wait
"""
LOADS = {"first": 90, "left": 20, "beside": 20, "right": 50}
NODES = {"first": ["node1", "node2"], "left": ["node1"], "beside": ["node1"], "right": ["node2"]}
# Of the timeline of a job of up to two minutes.
SLICE_S = 0.5


def rules(summary):
    return [advice["rule"] for advice in summary["advice"]]


def true_range_pct(cluster, summary, step):
    """Slurm gives a step's times in whole seconds, so its first second is left out.

    So is a slice of the timeline that straddles either edge, wherever the slices begin, and the
    time before a node's first reading.
    """
    gpus = [gpu for gpu in summary["gpus"] if gpu["node"] in NODES[step["name"]]]
    start, end = epoch(step["start"]) + 1, epoch(step["end"])

    def true_pct(late_s, early_s):
        busy_s = all_s = 0
        for gpu in gpus:
            host, (first, last) = cluster.gpus[gpu["node"]], window(gpu)
            first, last = max(start + late_s, first), min(end - early_s, last)
            busy_s += host.true_busy_s(host.minor(gpu["uuid"]), first, last)
            all_s += last - first
        return 100 * busy_s / all_s

    means_pct = [true_pct(*edges) for edges in itertools.product((0, SLICE_S), repeat=2)]
    error_pct = 1 + LOADS[step["name"]] * SAMPLE_S / (end - start)
    return min(means_pct) - error_pct, max(means_pct) + error_pct


def test_steps_have_their_own_figures_and_name_those_they_overlap(cluster):
    job = cluster.finish("-N2 -n4 --gres=gpu:1 --gpu-metrics=interval=1s", STEPS_SH)
    summary = cluster.summary(job)
    steps = {step["name"]: step for step in summary["steps"]}
    for name, step in steps.items():
        lowest_pct, highest_pct = true_range_pct(cluster, summary, step)
        assert 0 < lowest_pct <= step["util_mean_pct"] <= highest_pct, name
    assert {name: step["overlaps"] for name, step in steps.items()} == {
        "first": [],
        "left": [steps["beside"]["id"]],
        "beside": [steps["left"]["id"]],
        "right": [],
    }
    assert all(name in cluster.run(f"cat gpu-metrics-{job}.txt", "alice") for name in steps)


def test_cpu_use_tells_a_starved_gpu_from_a_waiting_one_and_a_session_from_both(cluster):
    cluster.configure(advice_after=0)
    # The job uses 4 s of CPU, however long that takes on a crowded machine.
    cluster.path("/etc/gpu-metrics/advice.yaml").write_text(
        "min_coverage_pct: 20\nrules:\n  interactive-idle: {job: {idle_s: at least 1s}}\n"
    )
    burn = "import time\nheld = b'x' * (200 << 20)\nwhile time.process_time() < 4: pass"
    cluster.path("/home/alice/burn.py").write_text(burn)
    script = "gpu-load burnt 15 & gpu-await-sampler; python3 burn.py; touch burnt; wait"
    starved = cluster.submit("--gres=gpu:1 -c1", script)
    waiting = cluster.submit("--gres=gpu:1 -c1", "gpu-load 4 15")
    salloc = cluster.spawn("salloc -Q -J session --gres=gpu:1 until-told", "alice")
    session = wait_until(lambda: cluster.run("squeue -h -n session -o %A").strip(), "the session")
    Site(cluster).wait_until_measured(session, 4)
    cluster.run(f"touch end.{session}", "alice")
    salloc.wait()
    cluster.settle(f"{starved},{waiting},{session}")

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
        "it opted out": cluster.submit("--gres=gpu:1 --gpu-metrics=off", BRIEF),
        "it is bob's": cluster.submit("--gres=gpu:1", BRIEF, "bob"),
    }
    cluster.settle(",".join(ended.values()))
    for reason, job in (ended | {"still pending": pending, "no such job": "999999"}).items():
        shown = cluster.attempt(f"gpu-metrics show {job}", "alice")
        assert (shown.returncode, shown.stdout, shown.stderr.count("\n")) == (1, "", 1)
        assert "in /srv/store or in sacct" in shown.stderr
        assert reason in shown.stderr
