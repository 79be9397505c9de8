"""The product's main job, from sbatch to sacct: two nodes, beside another user's job."""

import json
import re
from statistics import mean

import pytest

from tests.cluster import STORE
from tests.truth import assert_exact, true_mean_pct, window

TRAIN_SH = "#!/bin/sh\necho begin\nsrun gpu-load 16 71,30 0.37 40960\necho end\n"


@pytest.fixture(scope="module")
def cluster(installed_cluster):
    """These tests only look at what one pair of jobs has left, so it is not reset between them."""
    installed_cluster.reset()
    yield installed_cluster
    installed_cluster.reset()


@pytest.fixture(scope="module")
def neighbour(cluster):
    job = cluster.submit("-N2 --gres=gpu:2", "srun gpu-load done 100 1 80000", "bob")
    cluster.wait_running(job)
    return job


@pytest.fixture(scope="module", autouse=True)
def job(cluster, neighbour):
    cluster.run(f"mkdir scene; cat >scene/train.sh <<'END'\n{TRAIN_SH}END", "alice")
    submitted = cluster.run("cd scene; sbatch -N2 --gres=gpu:2 --gpu-metrics train.sh", "alice")
    job = submitted.split()[-1]
    cluster.wait_ended(job)
    cluster.run("touch done", "bob")
    cluster.settle(f"{job},{neighbour}")
    return job


@pytest.fixture(scope="module")
def summary(cluster, job):
    return cluster.summary(job)


@pytest.fixture(scope="module")
def token(cluster, job):
    return cluster.token(job)


@pytest.fixture
def her_gpus(cluster):
    """The ones on which her program ran."""
    return sorted(
        (node, card.uuid)
        for node, gpus in cluster.gpus.items()
        for card in gpus.cards.values()
        if " 40960\n" in (gpus.folder / f"load.{card.minor}").read_text()
    )


@pytest.fixture
def output(cluster, job):
    return cluster.run(f"cat scene/slurm-{job}.out", "alice").splitlines()


def test_the_summary_has_her_gpus_and_no_others(summary, her_gpus):
    assert len(her_gpus) == 4
    assert sorted((gpu["node"], gpu["uuid"]) for gpu in summary["gpus"]) == her_gpus


def test_utilization_and_energy_are_exact(cluster, summary):
    for gpu in summary["gpus"]:
        assert_exact(gpu, cluster.gpus[gpu["node"]])


def test_the_memory_peak_is_hers(summary):
    assert [gpu["mem_peak_mib"] for gpu in summary["gpus"]] == [40960] * 4


def test_the_whole_load_is_measured_and_only_the_video_engines_are_polled(summary):
    assert min(gpu["measured_s"] for gpu in summary["gpus"]) > 15.5
    engines = dict.fromkeys(
        ("encoder_pct", "decoder_pct", "jpeg_pct", "optical_flow_pct"), "polled"
    )
    assert [gpu["estimated"] for gpu in summary["gpus"]] == [engines] * 4


def test_both_nodes_have_reported_and_the_summary_is_final(summary):
    assert summary["nodes"] == {
        "expected": 2,
        "reported": 2,
        "missing": [],
        "partial": [],
        "left": [],
    }
    assert (summary["schema"], summary["final"], summary["simulated"]) == (1, True, False)


def test_the_jobs_facts_are_accountings(cluster, job, summary):
    facts = [summary["job"][key] for key in ("name", "user", "partition", "state")]
    assert ["|".join(facts)] == cluster.sacct(job, "JobName,User,Partition,State")


def test_the_record_holds_the_token_alone(cluster, job):
    (comment,) = cluster.sacct(job, "AdminComment")
    assert re.fullmatch(r"gm1:\S+", comment)


def test_the_token_counts_what_was_held(cluster, job, token):
    assert [token[key] for key in ("gpus", "nodes", "nodes_seen")] == ["4", "2", "2"]
    (elapsed_s,) = cluster.sacct(job, "ElapsedRaw")
    assert float(token["gpu_h"]) * 3600 / 4 == pytest.approx(int(elapsed_s), abs=1.5)


def test_the_token_has_the_true_load(cluster, summary, token):
    assert int(token["util"]) == pytest.approx(true_mean_pct(summary["gpus"], cluster.gpus), abs=1)
    assert int(token["mem_peak"]) == 50
    assert float(token["wh"]) * 3600 == pytest.approx(summary["totals"]["energy_j"], rel=0.001)


def test_the_tokens_coverage_is_the_share_of_the_job_that_was_seen(summary, token):
    seen_s = mean(end - start for start, end in map(window, summary["gpus"]))
    true_pct = min(100 * seen_s / summary["job"]["held_s"], 100)
    assert int(token["cov"]) == pytest.approx(true_pct, abs=1.5)


def test_she_owns_three_report_files(cluster, job):
    files = cluster.run("cd scene; stat -c '%U %G %n' gpu-metrics-*", "alice").splitlines()
    assert files == [f"alice alice gpu-metrics-{job}.{form}" for form in ("html", "json", "txt")]


def test_her_files_say_what_show_says(cluster, job, summary):
    assert json.loads(cluster.run(f"cat scene/gpu-metrics-{job}.json", "alice")) == summary
    shown = cluster.run(f"gpu-metrics show {job}", "alice")
    assert shown == cluster.run(f"cat scene/gpu-metrics-{job}.txt", "alice")


def test_the_report_names_each_of_her_gpus(cluster, job, her_gpus):
    report = cluster.run(f"cat scene/gpu-metrics-{job}.txt", "alice")
    # node2 has GPUs of two models, which CUDA numbers in an order that cannot be known.
    names = ["node1 GPU 0", "node1 GPU 1"] + [uuid[:12] for _, uuid in her_gpus[2:]]
    assert sorted(re.findall(r"^  (node1 GPU \d|GPU-\w{8}) .*Wh", report, re.M)) == sorted(names)
    assert "named by UUID" in " ".join(report.split())
    asked = cluster.run(f"gpu-metrics show {job} --uuids", "alice")
    assert sorted(re.findall(r"^  (node\d) .* (GPU-\S{36})$", asked, re.M)) == her_gpus


def test_three_closing_lines_follow_her_own_output(job, output):
    assert output[:-3] == ["begin", "end", ""]
    assert "on node1 (1 of 2 nodes): 2 GPUs" in output[-3]
    assert output[-1].endswith(f"gpu-metrics show {job}")


def test_the_closing_lines_have_the_first_nodes_true_load(cluster, summary, output):
    """They are of some moment between the end of the load and the Epilog."""
    gpus, stand_in = summary["gpus"][:2], cluster.gpus["node1"]
    minors = [stand_in.minor(gpu["uuid"]) for gpu in gpus]
    last_change = (stand_in.folder / f"load.{minors[0]}").read_text().splitlines()[-1]
    start, end = window(gpus[0])
    highest_pct, lowest_pct = (
        mean(stand_in.true_util_pct(minor, start, moment) for minor in minors)
        for moment in (float(last_change.split()[0]), end)
    )
    assert lowest_pct - 1.5 <= int(re.search(r"(\d+)% mean", output[-2])[1]) <= highest_pct + 1.5


def test_the_neighbour_has_his_own_token(cluster, neighbour):
    true_pct = true_mean_pct(cluster.summary(neighbour, "bob")["gpus"], cluster.gpus)
    assert int(cluster.token(neighbour)["util"]) == pytest.approx(true_pct, abs=1)


def test_without_the_flag_he_gets_no_files_and_no_lines(cluster, neighbour):
    assert "gpu-metrics" not in cluster.run(f"ls; cat slurm-{neighbour}.out", "bob")


def test_the_store_keeps_three_files(cluster, job):
    kept = cluster.run(f"find {STORE} ! -type d -path '*/{job}[/.]*' -printf '%f\\n' | sort")
    assert kept.split() == ["parts.json.gz", "report.txt", "summary.json"]


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_nothing_is_left_on_the_node(cluster, node):
    left = "find /run/gpu-metrics /var/lib/gpu-metrics/state -name '[0-9]*'"
    assert cluster.run(left, host=node) == ""


def test_nothing_is_logged(cluster):
    assert cluster.syslog() == []
