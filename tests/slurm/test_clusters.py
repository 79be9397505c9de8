"""Two clusters on one slurmdbd and one store, and what slurmdbd lets a user ask."""

import json

import pytest

from tests.cluster import wait_until
from tests.slurm.site import BRIEF, Site

OTHER = "SLURM_CONF=/srv/other/slurm.conf"


@pytest.fixture(scope="module")
def with_other_cluster(installed_cluster):
    """Its one node is node3, with a second slurmd."""
    cluster = installed_cluster
    with cluster.changed("FederationParameters=fed_display"), Site(cluster) as site:
        site.do(
            "mkdir -p /srv/other/state; cp /etc/slurm/* /srv/other", "rm -r /srv/other", "login"
        )
        with cluster.path("/srv/other/slurm.conf").open("a") as conf:
            conf.write(
                "ClusterName=other\nSlurmctldPort=6827\nStateSaveLocation=/srv/other/state\n"
                "SlurmctldPidFile=/run/other-ctld.pid\nSlurmctldLogFile=/srv/log/other\n"
                "SlurmdPidFile=/run/other-d.pid\nSlurmdSpoolDir=/var/spool/slurmd/other\n"
            )
        cluster.path("/srv/other/gres.conf").write_text("Name=gpu File=/dev/nvidia[0,2]\n")
        cluster.path("/srv/other/nodes.conf").write_text(
            "NodeName=far NodeHostname=node3 Port=7100 CPUs=16 Gres=gpu:2 Features=far\n"
            "PartitionName=gpu Nodes=far Default=YES\n"
        )
        cluster.run(f"sacctmgr -i add cluster other; {OTHER} slurmctld")
        site.callback(cluster.run, "sacctmgr -i delete cluster other")
        site.callback(cluster.stop, "other-ctld")
        cluster.start_slurmd("node3", prefix=OTHER, name="far")
        site.callback(cluster.stop, "other-d", "node3")
        wait_until(lambda: "idle" in cluster.attempt("sinfo -M other").stdout, "the other cluster")
        yield


def finish_there(cluster, command):
    printed = cluster.run(f"{command} 2>&1", "alice")
    wait_until(lambda: not cluster.run("squeue -h -M other"), "the job")
    cluster.wait_for_our_processes()
    return printed


def shown(cluster, command):
    return json.loads(cluster.run(f"{command} --format json", "alice"))


@pytest.mark.usefixtures("with_other_cluster")
def test_a_job_on_another_cluster_is_asked_of_that_one(cluster):
    cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    printed = finish_there(cluster, "srun -M other --gres=gpu:2 --gpu-metrics gpu-load 2 50")
    assert "gpu-metrics: job 1 on far (1 of 1 node): 2 GPUs" in printed
    for command in ("gpu-metrics show -M other 1", "SLURM_CLUSTERS=other gpu-metrics show 1"):
        assert shown(cluster, command)["job"]["cluster"] == "other"
    (row,) = shown(cluster, "gpu-metrics jobs -M other")
    assert (row["id"], row["gpus"]) == ("1", 2)


@pytest.mark.usefixtures("with_other_cluster")
def test_roots_own_choice_of_cluster_does_not_make_sweep_end_a_running_job(cluster):
    job = cluster.submit("-w node1 --gres=gpu:1", "sleep 999")
    Site(cluster).wait_until_measured(job, in_store=True)
    cluster.configure(merge_wait=0)
    assert cluster.run("SLURM_CLUSTERS=other gpu-metrics sweep") == ""
    assert not cluster.summary(job)["final"]


@pytest.mark.usefixtures("with_other_cluster")
def test_a_federations_job_is_found_where_it_ran_and_counts_once(cluster):
    with Site(cluster) as site:
        add = "sacctmgr -i add federation both clusters=testing,other"
        site.do(add, "sacctmgr -i delete federation both", "login")
        wait_until(lambda: "Yes/Yes" in cluster.run("scontrol show federation"), "the federation")
        cluster.run("scontrol update partition=gpu state=down")
        site.callback(cluster.run, "scontrol update partition=gpu state=up")
        job = cluster.submit("--gres=gpu:1 --gpu-metrics", "gpu-load 2 50")
        wait_until(lambda: cluster.attempt(f"ls gpu-metrics-{job}.txt", "alice").stdout, "the job")
        cluster.wait_for_our_processes()
        assert cluster.summary(job)["job"]["cluster"] == "other"
        assert "gm1:gpus=1" in cluster.sacct(job, "AdminComment", "-M other")[0]
        listed = [shown(cluster, f"gpu-metrics jobs {where}") for where in ("", "-M other")]
        assert [[row["id"] for row in rows].count(job) for rows in listed] == [0, 1]


def test_jobs_lists_a_week_where_a_user_may_ask_for_six_hours(cluster):
    def restart_slurmdbd(edit):
        cluster.stop("slurmdbd")
        cluster.run(f"sed -i '{edit}' /etc/slurm/slurmdbd.conf")
        cluster.start_slurmdbd()

    # Only accounting knows of it.
    job = cluster.finish("-w node1 --gres=gpu:1 --gpu-metrics=off", BRIEF)
    restart_slurmdbd("$a MaxQueryTimeRange=06:00:00")
    try:
        assert "Too wide" in cluster.attempt("sacct -S now-1days", "alice").stderr
        done = cluster.attempt("gpu-metrics jobs --format json", "alice")
    finally:
        restart_slurmdbd("/MaxQueryTimeRange/d")
    assert done.stderr == ""
    assert [row["id"] for row in json.loads(done.stdout)].count(job) == 1


def test_a_misspelt_cluster_does_not_pass_for_one_without_jobs(cluster):
    assert (
        "no cluster named tseting" in cluster.attempt("gpu-metrics jobs -M tseting", "alice").stderr
    )
