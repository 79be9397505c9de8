"""Who can read and write the store."""

import pytest

from tests.cluster import CONFIG, STORE
from tests.slurm.site import BRIEF, BRIEF_ON_EACH_NODE


def can_show(cluster, job, user):
    return cluster.attempt(f"gpu-metrics show {job}", user).returncode == 0


def readable_files(cluster, user, store=STORE):
    return cluster.attempt(f"find {store} -type f -readable", user).stdout.split()


def assert_private_and_read_only(cluster, job, store):
    alices = f"{store}/testing/{cluster.run('id -u alice').strip()}/"
    assert len(cluster.summary(job)["gpus"]) == 2
    assert [file for file in readable_files(cluster, "alice", store) if f"/{job}/" in file]
    assert not [file for file in readable_files(cluster, "bob", store) if file.startswith(alices)]
    refused = cluster.attempt(f"gpu-metrics show {job}", "bob")
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "is alice's" in refused.stderr
    for user in ("alice", "bob"):
        assert cluster.attempt(f"find {store} -writable", user).stdout == ""
        assert cluster.attempt(f"touch {alices}forged", user).returncode == 1


def test_users_read_their_own_jobs_unless_readers_says_more(cluster):
    job = cluster.finish("-N2 --gres=gpu:1", BRIEF_ON_EACH_NODE)
    assert_private_and_read_only(cluster, job, STORE)
    assert not can_show(cluster, job, "carol")
    assert cluster.attempt("ls /var/lib/gpu-metrics/state", "alice", "node1").returncode != 0

    for readers, allowed in (("helpdesk", ["carol"]), ("everyone", ["bob", "carol"]), ("none", [])):
        cluster.configure(readers=readers)
        cluster.run("gpu-metrics sweep")
        for user in ("bob", "carol"):
            sees_file = any(f"/{job}/" in file for file in readable_files(cluster, user))
            assert sees_file == can_show(cluster, job, user) == (user in allowed)
            assert cluster.attempt(f"find {STORE} -writable", user).stdout == ""


def test_the_store_works_where_root_is_squashed(cluster):
    cluster.run("mkdir -p /srv/export /srv/nfs; chown gpustore: /srv/export")
    hosts = ("login", "node1", "node2")
    for host in hosts:
        cluster.run("python3 /srv/setup/squashing_fs.py /srv/export /srv/nfs", host=host)
    try:
        assert cluster.attempt("touch /srv/nfs/by-root").returncode == 1
        cluster.run(f"rm {CONFIG}")
        refused = cluster.attempt("gpu-metrics install slurm --store /srv/nfs/store")
        assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
        assert "--store-user" in refused.stderr

        cluster.run("gpu-metrics install slurm --store /srv/nfs/store --store-user gpustore")
        job = cluster.finish("-N2 --gres=gpu:1 --array=1 --gpu-metrics", BRIEF_ON_EACH_NODE)
        assert cluster.token(job)["nodes_seen"] == "2"
        assert cluster.run("find /srv/export ! -user gpustore") == ""
        assert_private_and_read_only(cluster, job, "/srv/nfs/store")
        assert cluster.summary(job, "root") == cluster.summary(job)
        assert cluster.summary(f"{job}_1", "root") == cluster.summary(f"{job}_1")
        cluster.run(f"test -O gpu-metrics-{job}/gpu-metrics-{job}_1.txt", "alice")
        assert cluster.syslog() == []
    finally:
        for host in hosts:
            cluster.run("umount -l /srv/nfs", host=host)


def test_without_acls_the_store_stays_closed_and_show_uses_the_token(cluster):
    cluster.run("mkdir -p /srv/noacl; mount -t ramfs -o mode=755 none /srv/noacl", host="node1")
    cluster.run(f"rm {CONFIG}")
    printed = cluster.run("gpu-metrics install slurm --store /srv/noacl", host="node1")
    assert "has no ACLs" in printed
    job = cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    assert (
        cluster.attempt(
            "find /srv/noacl -type f ! -name .gpu-metrics-store", "alice", "node1"
        ).stdout
        == ""
    )
    assert "from its record" in cluster.run(f"gpu-metrics show {job}", "alice", "node1")
    assert "stays closed" in cluster.syslog()[0]


def test_show_falls_back_on_the_token(cluster):
    job = cluster.finish("--gres=gpu:2 -J gone", "gpu-load 2 50 0.01 8192")
    stored = cluster.summary(job)
    cluster.run(f"rm -r {STORE}/testing/*/{job}")
    recorded = cluster.summary(job)
    assert (recorded["source"], recorded["gpus"], recorded["job"]["name"]) == ("record", [], "gone")
    for field in ("gpus", "gpu_hours", "energy_j"):
        assert recorded["totals"][field] == pytest.approx(stored["totals"][field], rel=0.001)
    for field in ("util_mean_pct", "mem_peak_pct"):
        assert recorded["totals"][field] == round(stored["totals"][field])
    assert "These totals come from its record" in cluster.run(f"gpu-metrics show {job}", "alice")
    assert not can_show(cluster, job, "bob")


def test_a_store_that_users_could_write_in_is_mended_if_empty_and_else_refused(cluster):
    cluster.run(f"rm {CONFIG}; mkdir -m 777 /srv/empty /srv/used; touch /srv/used/file")
    refused = cluster.attempt("gpu-metrics install slurm --store /srv/used")
    assert (refused.returncode, "writable by nobody else" in refused.stderr) == (1, True)
    cluster.run("gpu-metrics install slurm --store /srv/empty --store-user gpustore")
    assert cluster.run("stat -c '%a %U' /srv/empty /srv/used") == "755 gpustore\n777 root\n"
