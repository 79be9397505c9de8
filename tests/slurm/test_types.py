"""A node with two Types of GPU, which Slurm regroups."""

import pytest

from tests.cluster import MINOR_AT_POSITION
from tests.slurm.site import BRIEF
from tests.truth import assert_loads

pytestmark = pytest.mark.usefixtures("with_types")


def uuids(summary):
    return sorted(gpu["uuid"] for gpu in summary["gpus"])


def test_each_type_gets_the_device_files_that_gres_conf_gives_it(cluster):
    a100 = cluster.submit("-w node2 --gres=gpu:a100:2", BRIEF)
    h100 = cluster.submit("-w node2 --gres=gpu:h100:2", BRIEF)
    cluster.settle(f"{a100},{h100}")
    gpus = cluster.gpus["node2"]
    assert uuids(cluster.summary(a100)) == [gpus.uuid(1), gpus.uuid(4)]
    assert uuids(cluster.summary(h100)) == [gpus.uuid(3), gpus.uuid(5)]


def test_a_jobs_gpus_are_those_that_its_device_cgroup_lets_it_open(cluster, constrained):
    script = "for n in 0 1 2 3 4 5; do test -r /dev/nvidia$n && echo $n; done; gpu-await-sampler"
    wanted = [("node1", "1"), ("node1", "2"), ("node2", "h100:1"), ("node2", "a100:2,gpu:h100:1")]
    jobs = {cluster.submit(f"-w {node} --gres=gpu:{gres}", script): node for node, gres in wanted}
    cluster.settle(",".join(jobs))
    for job, node in jobs.items():
        # Slurm denies only the files that it knows.
        opened = set(map(int, cluster.run(f"cat slurm-{job}.out", "alice").split()))
        minors = sorted(opened & set(MINOR_AT_POSITION[node]))
        assert 0 < len(minors) < 4
        assert uuids(cluster.summary(job)) == list(map(cluster.gpus[node].uuid, minors))


def test_a_job_with_two_types_gets_all_its_gpus(cluster):
    # The last task has the array's id, for which scontrol prints every task.
    options = "-w node2 --array=1-2 --gres=gpu:a100:1,gpu:h100:2"
    job = cluster.finish(options, "gpu-load 2 50")
    summary = cluster.summary(job)
    assert sorted(gpu["name"].split()[1][:4] for gpu in summary["gpus"]) == ["A100", "H100", "H100"]
    assert_loads(summary, cluster.gpus, 50)


def test_a_job_with_two_types_that_ends_at_once_gets_them_all_or_a_note(cluster):
    summary = cluster.summary(cluster.finish("-w node2 --gres=gpu:a100:1,gpu:h100:1", "true"))
    assert len(summary["gpus"]) == 2 or "only one Type was measured" in summary["notes"][0]
