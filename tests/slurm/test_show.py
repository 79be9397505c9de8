"""Naming and watching a job, on real Slurm."""

import re
import subprocess

from tests.cluster.slurm_user import PATIENCE_S


def test_last_is_followed_from_the_queue_to_its_final_report(cluster):
    job = cluster.submit("--gres=gpu:1 --hold", "gpu-load 999 50 & until-told")
    cluster.submit("--hold", "true")
    cluster.submit("--gres=gpu:1 --hold", "true", "bob")
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with cluster.spawn("exec gpu-metrics show last --watch", "alice", **streams) as watch:
        try:
            assert watch.stderr.readline() == f"gpu-metrics: job {job}: it is still pending\n"
            cluster.run(f"scontrol release {job}")
            assert any(re.search("it has started|so far", line) for line in watch.stderr)
            cluster.run(f"touch end.{job}", "alice")
            report, _ = watch.communicate(timeout=PATIENCE_S)
        finally:
            cluster.run(f"touch end.{job}; scancel --me --state=pending", "alice")
    cluster.settle(job)
    assert (watch.returncode, "COMPLETED" in report) == (0, True)
    assert report == cluster.run(f"gpu-metrics show slurm-{job}.out", "alice")


def test_an_id_that_matches_nothing_gets_our_own_line(cluster):
    names = "0 0_1 999999_[1-4] 67108864 2147483648 4294967293 4294967295 999999_4000000"
    names += " 999999_4294967295 999999+127 999999+9999999999"
    script = (
        "import sys, gpu_metrics\n"
        "for name in sys.argv[1:]:\n"
        "    try: gpu_metrics.load(name)\n"
        "    except gpu_metrics.LoadError as error: print(error)"
    )
    python = "$(sed -n '1s/^#!//p' $(which gpu-metrics))"
    lines = cluster.run(f"set -f; {python} -c '{script}' {names}", "alice").splitlines()
    reasons = [line.partition("in sacct: ")[2] for line in lines]
    assert reasons == ["Slurm knows no such job, or does not let you see it"] * len(names.split())
