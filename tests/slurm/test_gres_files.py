"""Any gres.conf that Slurm takes. The truth is the device files that Slurm lets a job open."""

import random
import shlex

import pytest

from tests.cluster import wait_until
from tests.slurm.extras import CAP, SHARDS
from tests.slurm.gres_files import (
    NODES,
    assert_each_job_has_what_it_could_open,
    generated,
    gpu_count,
)
from tests.slurm.site import BRIEF

pytestmark = pytest.mark.usefixtures("constrained")
EVERY_NODE = "PartitionName=all Nodes=ALL"


def with_dri(minor):
    files = f"/dev/nvidia{minor},/dev/dri/card{minor},/dev/dri/renderD{128 + minor}"
    return f"Name=gpu MultipleFiles={files}"


def one_gpu_each(gres):
    return [(node, "gpu:1") for node, (count, _) in gres.items() for _ in range(gpu_count(count))]


def test_the_files_that_sites_write_most(cluster):
    mixed = ["Name=gpu File=/dev/nvidia[0-1]", "Name=gpu File=/dev/nvidia2"]
    gres = {
        "node1": ("gpu:4", [*mixed, "Name=gpu File=/dev/nvidia3"]),
        "node2": ("gpu:4", list(map(with_dri, (0, 1, 2, 4)))),
    }
    with cluster.changed(EVERY_NODE, gres=gres):
        assert_each_job_has_what_it_could_open(cluster, one_gpu_each(gres))
        assert cluster.syslog() == []


@pytest.mark.scales
@pytest.mark.parametrize("kinds", ["gpu", "gpu,shard"])
def test_generated_files(cluster, kinds, is_thorough):
    if "shard" in kinds and not is_thorough:
        pytest.skip("it runs with --thorough")
    for seed in range(6 if is_thorough else 1):
        chance = random.Random(f"{kinds} {seed}")
        gres = {node: generated(node, chance) for node in NODES}
        print(seed, gres)
        wanted = []
        for node, (count, _) in gres.items():
            first = chance.randint(1, gpu_count(count))
            wanted += [(node, f"gpu:{first}")] + [(node, "gpu:1")] * (gpu_count(count) - first)
        with cluster.changed(EVERY_NODE, f"GresTypes={kinds}", gres=gres):
            assert_each_job_has_what_it_could_open(cluster, wanted)


def test_a_list_that_is_not_the_nodes_count_gives_a_reason_and_no_guess(cluster):
    # As when gres.conf has been edited, and slurmd not yet restarted.
    conf = cluster.path("/etc/slurm/gres.conf")
    before = conf.read_text()
    conf.write_text(before.replace("nvidia[0-3]", "nvidia[1-3]"))
    try:
        job = cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    finally:
        conf.write_text(before)
    (gpu,) = cluster.summary(job)["gpus"]
    assert (gpu["uuid"], cluster.token(job)["cov"]) == (None, "0")
    assert "counts 4 GPUs on node1 and slurmd -G lists 3" in gpu["unavailable"]["util_mean_pct"]


@pytest.mark.parametrize(
    "files",
    [
        (f"MultipleFiles={CAP}[147-148],/dev/nvidia1", f"MultipleFiles={CAP}166,{CAP}165"),
        # By the GPU instance alone, and by the compute instance alone.
        (f"File={CAP}147", f"File={CAP}166"),
    ],
)
def test_a_slice_by_any_of_its_files(cluster, files):
    lines = [f"Name=gpu Type=slice{n} {named}" for n, named in enumerate(files)]
    with cluster.changed(gres={"node3": ("gpu:slice0:1,gpu:slice1:1", lines)}):
        jobs = [cluster.submit(f"-p split --gres=gpu:slice{n}:1", BRIEF) for n in (0, 1)]
        cluster.settle(",".join(jobs))
        measured = [[gpu["uuid"][:8] for gpu in cluster.summary(job)["gpus"]] for job in jobs]
    assert measured == [["MIG-03b1"], ["MIG-23b1"]]


def test_no_text_of_a_shard_job_changes_what_is_measured(cluster):
    forged = (
        "x\n   Socks/Node=* CoreSpec=*\n   JOB_GRES=gpu:4\n"
        "     Nodes=node2 CPU_IDs=0 Mem=0 GRES=gpu:4(IDX:0-3)\n\nJobId=1 SubmitTime=1@1"
    )
    with cluster.changed("GresTypes=gpu,shard", gres=SHARDS):
        jobs = [
            cluster.submit(
                f"-w node2 --gres=shard:1 {option}={shlex.quote(forged)}", f"{BRIEF}; sleep 2"
            )
            for option in ("--job-name", "--comment")
        ]
        cluster.settle(",".join(jobs))
        for job in jobs:
            (gpu,) = cluster.summary(job)["gpus"]
            assert (gpu["uuid"], gpu["fraction"]) == (cluster.gpus["node2"].uuid(1), 0.25)
            assert gpu["measured_s"] > 0


def test_a_dynamic_node_has_its_cards_and_its_shards(cluster):
    gres = {"dyn": ("", ["Name=gpu File=/dev/nvidia[2,0]", "Name=shard Count=8"])}
    with cluster.changed("GresTypes=gpu,shard", "MaxNodeCount=20", EVERY_NODE, gres=gres):
        cluster.run("mv /run/slurmd.pid /run/static.pid; hostname dyn", host="node3")
        conf = "'CPUs=8 Gres=gpu:2,shard:8 NodeAddr=127.0.0.1'"
        cluster.start_slurmd("node3", f"-Z --conf {conf}", name="dyn")
        try:
            wait_until(lambda: "idle" in cluster.run("sinfo -h -n dyn -o %t"), "the node")
            wanted = [("dyn", "shard:1"), ("dyn", "gpu:1")]
            jobs = assert_each_job_has_what_it_could_open(cluster, wanted, {"dyn": "node3"})
            assert [cluster.token(job)["gpus"] for job in jobs] == ["0.25", "1"]
        finally:
            cluster.stop("slurmd", "node3")
            cluster.run("mv /run/static.pid /run/slurmd.pid; hostname node3", host="node3")
