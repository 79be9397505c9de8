"""Report files for an owner whom the node cannot look up, or after the node has gone."""

import pytest

from tests.cluster import wait_until
from tests.slurm.site import Site


@pytest.fixture
def stranger(cluster):
    """As under nss_slurm, node1's own files have no carol."""
    with cluster.changed("LaunchParameters=enable_nss_slurm"), Site(cluster) as site:
        site.do(
            "grep -v ^carol: /etc/passwd >/run/passwd; grep -v carol /etc/group >/run/group; "
            "mount --bind /run/passwd /etc/passwd; mount --bind /run/group /etc/group",
            "umount /etc/passwd /etc/group",
        )
        yield "carol"


def test_her_groups_and_her_home_are_those_that_her_tasks_had(cluster, stranger):
    cluster.run("install -d -g helpdesk -m 770 /srv/team")
    jobs = [
        cluster.submit(
            f"-w node1 --gres=gpu:1 --gpu-metrics=report={place}", "gpu-load 1 50", stranger
        )
        for place in ("/srv/team", "~/reports")
    ]
    cluster.settle(",".join(jobs))
    files = f"/srv/team/gpu-metrics-{jobs[0]}.txt /home/carol/reports/gpu-metrics-{jobs[1]}.txt"
    assert cluster.run(f"stat -c %U {files}").split() == ["carol", "carol"]
    assert cluster.summary(jobs[0], stranger)["job"]["user"] == "carol"


def test_another_host_completes_a_run_whose_node_was_powered_down_under_its_finisher(cluster):
    with Site(cluster) as site:
        site.do(
            "printf '#!/bin/sh\\nexec sleep 60\\n' >/run/slow; chmod +x /run/slow; "
            "mount --bind /run/slow /usr/bin/sacct",
            "umount -l /usr/bin/sacct",
        )
        job = cluster.submit("-w node1 --gres=gpu:1 --gpu-metrics", "gpu-load 1 50")
        cluster.wait_ended(job)
        wait_until(lambda: cluster.attempt("pgrep -fx 'sleep 60'").stdout, "the finisher's sacct")
        with site.node_down("node1"):
            cluster.run("rm -r /var/lib/gpu-metrics/state/runs", host="node1")
            assert cluster.run("gpu-metrics sweep") == f"finished job {job}\n"
    assert cluster.token(job)["gpus"] == "1"
    cluster.run(f"test -O gpu-metrics-{job}.html", "alice")
