"""The live views inside and beside real jobs."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.cluster import MINOR_AT_POSITION, wait_until

SCRAPE = """python3 -c 'from urllib.request import urlopen as u
print(u("http://127.0.0.1:5000/metrics").read().decode())'"""


def test_in_a_device_cgroup_the_snapshot_shows_the_jobs_own_gpus(cluster):
    neighbour = cluster.submit("-w node1 --gres=gpu:2", "sleep 999", "bob")
    cluster.wait_running(neighbour)
    script = "echo $SLURM_STEP_GPUS; gpu-metrics -format json"
    printed = cluster.run(f"srun -w node1 --gres=gpu:2 sh -c '{script}'", "alice")
    positions, _, document = printed.partition("\n")
    snapshot = json.loads(document)
    assert (positions, snapshot["environment"]["node"]) == ("2,3", "node1")
    assert {gpu["UUID"] for gpu in snapshot["devices"]} == {
        cluster.gpus["node1"].uuid(MINOR_AT_POSITION["node1"][position]) for position in (2, 3)
    }


@pytest.mark.usefixtures("with_shared_gpus")
def test_jobs_that_share_a_gpu_each_have_their_labels_until_they_end(cluster):
    cluster.install_exporter()
    server = cluster.spawn("exec gpu-metrics exporter 2>/dev/null", host="node2")
    shard = "-w node2 --gres=shard:1 --export=ALL,GPU=1"
    idle = cluster.submit(shard, "sleep 999")
    busy = cluster.submit(shard, "gpu-process 999 40 700", "bob")
    unmeasured = cluster.submit(f"{shard} --gpu-metrics=off", "gpu-process 999 10 300")

    def labels():
        families = text_string_to_metric_families(cluster.attempt(SCRAPE, host="node2").stdout)
        samples = [s for family in families for s in family.samples if s.name == "gpu_gfx_activity"]
        return {
            (
                s.labels["gpu_id"],
                s.labels["job_id"],
                s.labels["job_user"],
                s.labels["job_partition"],
            )
            for s in samples
            if s.labels["job_id"]
        }

    def on_the_gpu(user):
        row = json.loads(cluster.run("gpu-metrics top --once -o json", user, "node2"))[4]
        return set(row["job"].split(",")), set(row["user"].split(","))

    try:
        wait_until(lambda: len(labels()) == 3, "three jobs")
        (partition,) = cluster.run(f"squeue -h -j {idle} -o %P").split()
        wait_until(lambda: ("4", busy, "bob", partition) in labels(), "the Prolog's word")
        others = {("4", idle, "alice", partition), ("4", unmeasured, "alice", "")}
        assert labels() == {("4", busy, "bob", partition), *others}
        assert on_the_gpu("root") == ({idle, busy, unmeasured}, {"alice", "bob"})
        assert on_the_gpu("alice") == ({busy, unmeasured}, {"alice", "bob"})
        cluster.run(f"scancel {busy}")
        wait_until(lambda: labels() == others, "bob's labels to go")
    finally:
        cluster.run("pkill -f 'gpu-metrics [e]xporter'")
        server.wait()
