"""`install flux` as root, from a wheel, and Flux inside a Slurm job: on the test cluster."""

import json
import re
import shutil

import pytest

from tests.cluster import Cluster
from tests.flux.instance import HERE
from tests.truth import assert_load


@pytest.fixture(scope="module")
def cluster(real_flux, cluster_image):
    prefix = real_flux.parent.parent
    # In a device cgroup there would be no doubt which GPUs are meant.
    with Cluster(may_constrain_devices=False, image=cluster_image) as cluster:
        # The cluster has its own /opt and /home.
        if not cluster.path(str(real_flux)).exists():
            shutil.copytree(prefix, cluster.path(str(prefix)), symlinks=True)
        shutil.copy(HERE / "gpu-load", cluster.path("/usr/local/bin/flux-load"))
        cluster.run(f"command -v flux || ln -s {real_flux} /usr/local/bin/flux")
        cluster.install()
        yield cluster


@pytest.mark.parametrize(("gpu_ids", "bound"), [("1-2", [1, 2]), ("0-1", [None, 1])])
def test_flux_inside_a_slurm_job_binds_its_gpus_or_says_that_it_cannot(cluster, gpu_ids, bound):
    """Slurm gives GPUs 1 and 2. Flux has been told those numbers, or counts its own from 0."""
    cluster.reset()
    cluster.run("gpu-metrics install flux")
    gpus = cluster.gpus["node1"]
    for card in gpus.cards.values():
        card.bus = 0x10 + card.minor
    gpus.save()
    neighbour = cluster.submit("-w node1 --gres=gpu:1", "sleep 999", "bob")
    cluster.wait_running(neighbour)
    config = json.dumps([{"hosts": "node1", "cores": "0", "gpus": gpu_ids}])
    job = cluster.submit(
        "-w node1 --gres=gpu:2",
        f"flux start --conf=resource.noverify=true --conf='resource.config={config}' "
        "flux run -N1 --gpu-metrics flux-load 2 70",
    )
    cluster.wait_ended(job)
    cluster.run(f"scancel {neighbour}")
    cluster.settle(f"{job},{neighbour}")

    output = cluster.run(f"cat slurm-{job}.out", "alice")
    inner = cluster.summary(re.search(r"gpu-metrics show (\w+)", output)[1])
    assert [gpu["uuid"] for gpu in inner["gpus"]] == [minor and gpus.uuid(minor) for minor in bound]
    assert_load(inner["gpus"][1], gpus, 70)
    assert inner["job"]["parent_id"] == job
    rows = json.loads(cluster.run("gpu-metrics jobs --format json", "alice"))
    assert {row["scheduler"] for row in rows} == {"slurm"}


def test_a_site_and_a_user_install_check_and_uninstall(cluster):
    cluster.run("gpu-metrics install flux --housekeeping")
    assert "wrote " not in cluster.run("gpu-metrics install flux")
    for user in ("root", "alice"):
        assert "fail" not in cluster.run("gpu-metrics doctor", user, "node1")
    cluster.run("gpu-metrics sweep")

    conf_dir = cluster.run("flux config builtin confdir").strip()
    toml = f"{conf_dir}/system/conf.d/ours.toml"
    cluster.run(f"mkdir -p {conf_dir}/system/conf.d; echo 'load = \"gpu-metrics.so\"' >{toml}")
    refused = cluster.attempt("gpu-metrics uninstall flux")
    assert (refused.returncode, refused.stdout, toml in refused.stderr) == (1, "", True)
    assert cluster.run(f"rm {toml}; gpu-metrics uninstall flux").count("removed ") == 4
    assert cluster.attempt("gpu-metrics doctor flux").returncode == 1
    cluster.run("gpu-metrics doctor slurm", host="node1")

    assert "for your own jobs" in cluster.run("gpu-metrics install flux", "alice")
    cluster.run("gpu-metrics uninstall", "alice")
    assert cluster.run("find .local/share/gpu-metrics -mindepth 1", "alice") == ""
