"""The product's main job, from sbatch to sacct."""

import json
import re
from statistics import mean

import pytest

from tests.cluster import STORE
from tests.truth import assert_exact, true_times_s, window

TRAIN_SH = "#!/bin/sh\necho begin\nsrun gpu-load 16 71,30 0.37 40960\necho end\n"


def true_util_pct(cluster, gpus):
    """Over the time that was measured, which includes the wait for srun."""
    times_s = [true_times_s(gpu, cluster.gpus[gpu["node"]]) for gpu in gpus]
    return 100 * sum(busy_s for busy_s, _ in times_s) / sum(all_s for _, all_s in times_s)


def test_a_two_node_job_is_accounted_for_exactly_beside_another(cluster):
    neighbour = cluster.submit("-N2 --gres=gpu:2", "srun gpu-load 16 100 1 80000", "bob")
    cluster.wait_running(neighbour)
    cluster.run(f"mkdir scene; cat >scene/train.sh <<'END'\n{TRAIN_SH}END", "alice")
    submitted = cluster.run("cd scene; sbatch -N2 --gres=gpu:2 --gpu-metrics train.sh", "alice")
    job = submitted.split()[-1]
    cluster.settle(job)

    # Alice's GPUs are the ones on which her program ran.
    hers = {
        (node, card.uuid)
        for node, gpus in cluster.gpus.items()
        for card in gpus.cards.values()
        if " 40960\n" in (gpus.folder / f"load.{card.minor}").read_text()
    }
    summary = cluster.summary(job)
    assert len(hers) == len(summary["gpus"]) == 4
    assert {(gpu["node"], gpu["uuid"]) for gpu in summary["gpus"]} == hers
    for gpu in summary["gpus"]:
        assert_exact(gpu, cluster.gpus[gpu["node"]])
        assert gpu["mem_peak_mib"] == 40960
        assert gpu["estimated"] == {}
        assert gpu["measured_s"] > 15.5
    assert summary["nodes"] == {"expected": 2, "reported": 2, "missing": [], "partial": []}
    assert (summary["schema"], summary["final"], summary["simulated"]) == (1, True, False)

    (row,) = cluster.sacct(job, "JobName,User,Partition,State,ElapsedRaw,AdminComment")
    *facts, elapsed_s, comment = row.split("|")
    assert [summary["job"][key] for key in ("name", "user", "partition", "state")] == facts
    assert re.fullmatch(r"gm1:\S+", comment)
    token = cluster.token(job)
    assert [token[key] for key in ("gpus", "nodes", "nodes_seen")] == ["4", "2", "2"]
    assert float(token["gpu_h"]) * 3600 / 4 == pytest.approx(int(elapsed_s), abs=1.5)
    assert int(token["util"]) == pytest.approx(true_util_pct(cluster, summary["gpus"]), abs=1)
    assert int(token["mem_peak"]) == 50
    assert float(token["wh"]) * 3600 == pytest.approx(summary["totals"]["energy_j"], rel=0.001)
    seen_s = mean(end - start for start, end in map(window, summary["gpus"]))
    assert int(token["cov"]) == pytest.approx(100 * seen_s / summary["job"]["held_s"], abs=1.5)

    files = cluster.run("cd scene; stat -c '%U %G %n' gpu-metrics-*", "alice").splitlines()
    assert files == [f"alice alice gpu-metrics-{job}.{form}" for form in ("html", "json", "txt")]
    assert json.loads(cluster.run(f"cat scene/gpu-metrics-{job}.json", "alice")) == summary
    shown = cluster.run(f"gpu-metrics show {job}", "alice")
    assert shown == cluster.run(f"cat scene/gpu-metrics-{job}.txt", "alice")
    assert sorted(re.findall(r"GPU-\w{8}", shown)) == sorted(uuid[:12] for _, uuid in hers)

    begin, end, gap, *closing = cluster.run(f"cat scene/slurm-{job}.out", "alice").splitlines()
    assert (begin, end, gap, len(closing)) == ("begin", "end", "", 3)
    assert "on node1 (1 of 2 nodes): 2 GPUs" in closing[0]
    on_node1_pct = true_util_pct(cluster, summary["gpus"][:2])
    assert int(re.search(r"(\d+)% mean", closing[1])[1]) == pytest.approx(on_node1_pct, abs=4)
    assert closing[2].endswith(f"gpu-metrics show {job}")

    his_pct = true_util_pct(cluster, cluster.summary(neighbour, "bob")["gpus"])
    assert int(cluster.token(neighbour)["util"]) == pytest.approx(his_pct, abs=1)
    assert cluster.run(f"ls | grep -c gpu-metrics-{neighbour} || true", "bob") == "0\n"
    assert "gpu-metrics" not in cluster.run(f"cat slurm-{neighbour}.out", "bob")

    kept = cluster.run(f"find {STORE} ! -type d -path '*/{job}[/.]*' -printf '%f\\n' | sort")
    assert kept.split() == ["parts.json.gz", "report.txt", "summary.json"]
    for node in ("node1", "node2"):
        left = "find /run/gpu-metrics /var/lib/gpu-metrics/state -name '[0-9]*'"
        assert cluster.run(left, host=node) == ""
    assert cluster.syslog() == []
