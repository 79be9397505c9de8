"""`install flux` as root, from a wheel, and Flux inside a Slurm job: on the test cluster."""

import json
import re
import shutil

import pytest

from tests.cluster import Cluster, wait_until
from tests.controls import RemoteControl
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


def test_root_reads_tells_and_cancels_another_users_job(cluster):
    cluster.reset()
    cluster.run("gpu-metrics install flux")
    config = json.dumps([{"hosts": "node1", "cores": "0", "gpus": "0"}])
    instance = cluster.spawn(
        f"flux start --conf=resource.noverify=true --conf='resource.config={config}' "
        "--conf=access.allow-root-owner=true --conf=access.allow-guest-user=true "
        "sh -c 'echo $FLUX_URI >uri; XDG_STATE_HOME=$HOME/mine flux run -g1 sleep 300' >seen 2>&1",
        "alice",
        "node1",
    )
    home = cluster.path("/home/alice")
    wait_until(lambda: list(home.glob("mine/*/*/*/open/*/*.checkpoint")), "its checkpoint")
    control = RemoteControl(
        lambda command: cluster.run(command, host="node1"),
        "FLUX_URI=$(cat /home/alice/uri) /opt/gpu-metrics/bin/python /srv/setup/control.py flux",
    )
    (job,) = control.jobs().values()
    (part,) = control.call("parts_of", job)
    assert (job["user"], part["job"]["id"]) == ("alice", job["id"])
    control.call("tell", job, "a warning")
    wait_until(lambda: "a warning" in (home / "seen").read_text(), "the warning")
    control.cancel(job)
    instance.wait(120)
    assert "The site's policy cancelled the job." in (home / "seen").read_text()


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
