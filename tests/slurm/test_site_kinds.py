"""Sites that lack something, run configless, upgrade under running jobs, or run NHC."""

import json
import shutil
import subprocess
import sys
import time

import pytest

from tests.cluster import REPOSITORY, STORE, wait_until
from tests.slurm.site import (
    BRIEF,
    BRIEF_ON_EACH_NODE,
    STATE_DIR,
)

TWO_NODES = "-N2 --gres=gpu:1 --gpu-metrics"
SLURM_CONF = "/etc/slurm/slurm.conf"


def test_configless_slurm_with_a_login_node_that_lacks_the_package(cluster, site):
    site.callback(cluster.reconfigure)
    # Slurm 22.05 does not send its clients an included file.
    site.do(
        "cd /etc/slurm; cp slurm.conf /tmp/conf; "
        "sed -i -e '/^Include/{r nodes.conf' -e 'd}' slurm.conf; "
        "echo SlurmctldParameters=enable_configless >>slurm.conf",
        f"cp /tmp/conf {SLURM_CONF}",
        "login",
    )
    cluster.restart_slurm()
    cluster.stop("slurmd", "node1")
    site.callback(wait_until, cluster.is_idle, "node1")
    site.callback(cluster.start_slurmd, "node1")
    site.do("mount -t tmpfs none /etc/slurm", "umount /etc/slurm")
    cluster.start_slurmd("node1", "--conf-server login")
    site.callback(cluster.stop, "slurmd", "node1")
    # The CPU node plays the login node.
    for folder in ("/etc/slurm", "/etc/gpu-metrics", "/opt/gpu-metrics", "/usr/local/lib"):
        site.do(f"mount -t tmpfs none {folder}", f"umount {folder}", "cpu")
    wait_until(cluster.is_idle, "node1")
    cached = "stat -c '%n %i %Y' /var/spool/slurmd/conf-cache/*"
    before = cluster.run(cached, host="node1")

    submit = "SLURM_CONF_SERVER=login sbatch --parsable -w node1 --gres=gpu:1"
    done = cluster.attempt(f"{submit} --wrap 'gpu-load 999 50'", "alice", "cpu")
    assert (done.returncode, done.stderr) == (0, "")
    job = done.stdout.strip()
    site.wait_until_measured(job)
    cluster.run(f"scancel {job}")
    cluster.settle(job)
    site.assert_unharmed(job, ending="CANCELLED")
    site.assert_true_figures(job)
    assert cluster.run(cached, host="node1") == before
    assert cluster.run("gpu-metrics sweep", host="node1") == ""
    assert (
        "GPU 3 on node1 is /dev/nvidia3"
        in cluster.attempt("gpu-metrics doctor", host="node1").stdout
    )


def test_without_slurmdbd_there_are_reports_and_no_record(cluster, site):
    def restart_with(text):
        cluster.stop("slurmctld")
        cluster.path(SLURM_CONF).write_text(text)
        cluster.run("slurmctld -i")
        cluster.reconfigure()

    before = cluster.path(SLURM_CONF).read_text()
    lines = [line for line in before.splitlines(True) if not line.startswith("AccountingStorage")]
    site.callback(restart_with, before)
    restart_with("".join(lines))
    job = site.start(TWO_NODES)
    site.end(job)
    summary = json.loads(cluster.run(f"cat gpu-metrics-{job}.json", "alice"))
    assert (summary["job"]["state"], summary["nodes"]["reported"]) == ("FAILED", 2)
    assert cluster.summary(job)["totals"] == summary["totals"]
    assert [node["cpus"] for node in summary["host"]["nodes"]] == [1, 1]
    assert (cluster.syslog(), cluster.run("gpu-metrics sweep", host="node1")) == ([], "")
    assert "has no accounting" in cluster.attempt("gpu-metrics doctor", host="node1").stdout


def test_without_a_shared_store_each_record_is_written_once_and_says_what_it_covers(
    cluster, site, accounting
):
    local_store = "/var/lib/gpu-metrics/store"
    cluster.configure(store=local_store, merge_wait="1s")
    for node in ("node1", "node2"):
        site.do("true", f"rm -r {local_store}", node)
    single = cluster.submit("-w node2 --gres=gpu:1", BRIEF)
    double = cluster.submit(TWO_NODES, BRIEF_ON_EACH_NODE)
    cluster.settle(f"{single},{double}")
    # For the parts to be older than merge_wait.
    time.sleep(1)
    for node in ("node2", "node1"):
        cluster.run("gpu-metrics sweep", host=node)
    assert sorted(accounting.written_jobs()) == sorted([single, double])
    assert [cluster.token(single)[key] for key in ("nodes", "nodes_seen")] == ["1", "1"]
    assert [cluster.token(double)[key] for key in ("gpus", "nodes", "nodes_seen")] == [
        "2",
        "2",
        "1",
    ]
    assert "No figures came from node2" in cluster.run(f"cat gpu-metrics-{double}.txt", "alice")
    assert "from its record" in cluster.run(f"gpu-metrics show {single}", "alice")


@pytest.fixture
def released_wheel(cluster, release, tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, release.checkout], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    shutil.copy(wheel, cluster.path("/srv"))
    return f"/srv/{wheel.name}"


@pytest.fixture
def with_shard_plugin(cluster):
    """Without it, the last release cannot bind a range of GPUs."""
    with cluster.changed("GresTypes=gpu,shard"):
        yield


@pytest.mark.usefixtures("with_shard_plugin")
def test_the_package_is_rolled_back_and_upgraded_under_two_node_jobs(cluster, site, released_wheel):
    def install(wheel):
        pip = "/opt/gpu-metrics/bin/pip install --quiet --no-index --no-deps --force-reinstall"
        cluster.run(f"{pip} {wheel} && gpu-metrics install slurm")

    present_wheel = "/srv/setup/wheels/gpu_metrics-*.whl"
    rolled_back = site.start(TWO_NODES)
    site.callback(install, present_wheel)
    install(released_wheel)
    assert cluster.attempt("gpu-metrics doctor --job").returncode == 2
    site.end(rolled_back)
    site.assert_true_figures(rolled_back, ["node1", "node2"])

    upgraded = site.start(TWO_NODES)
    site.mend()
    site.end(upgraded)
    for job in (rolled_back, upgraded):
        site.assert_unharmed(job)
        assert site.assert_true_figures(job, ["node1", "node2"])["nodes"]["partial"] == []
        cluster.run(f"test -O gpu-metrics-{job}.html", "alice")
    assert cluster.run("gpu-metrics sweep", host="node1") == ""


def test_files_of_a_newer_format_are_kept_until_a_release_can_read_them(cluster, site):
    cluster.configure(merge_wait="1s")
    site.break_folder(STORE, "read-only")
    job = site.start(TWO_NODES)
    site.end(job)
    site.mend()
    run = f"/run/gpu-metrics/node/runs/{job}.*"
    for file in (
        f"{run}/allocation.json",
        f"{run}/checkpoint.json",
        f"{STORE}/*/*/open/{job}.0/node2.part",
    ):
        cluster.run(f'sed -i \'s/"schema":1/"schema":2/\' {file}', host="node1")
        before = cluster.run(f"cat {file}", host="node1")
        refused = cluster.attempt("gpu-metrics sweep", host="node1")
        assert (refused.returncode, "has format 2: upgrade" in refused.stderr) == (1, True)
        assert cluster.run(f"cat {file}; ls {STATE_DIR}/runs/{job}.* >&2", host="node1") == before
        cluster.run(f'sed -i \'s/"schema":2/"schema":1/\' {file}', host="node1")
    site.assert_swept_once(job)
    site.assert_true_figures(job, ["node1", "node2"])


def test_the_timer_sweeps_a_node_each_time_and_the_store_once_for_all_hosts(cluster, site):
    units = "/etc/systemd/system/gpu-metrics-sweep"
    if shutil.which("systemd-analyze"):
        verified = cluster.attempt(f"systemd-analyze verify {units}.service {units}.timer")
        assert (verified.returncode, "gpu-metrics" in verified.stderr) == (0, False)
    command = cluster.run(f"sed -n 's/^ExecStart=//p' {units}.service")
    cluster.run(f"rm -rf {STORE}/testing/.turns")
    assert cluster.run(command) == ""

    site.break_folder(STORE, "read-only")
    job = cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    site.mend()
    cluster.configure(readers="helpdesk")
    assert cluster.run(command, host="node1") == f"finished job {job}\n"
    bobs = cluster.finish("--gres=gpu:1", BRIEF, "bob")
    cluster.configure()
    cluster.run(command)
    cluster.run(f"gpu-metrics show {bobs}", "root")
    cluster.run(f"ls {STORE}/testing/$(id -u bob)", "carol")
    cluster.run(f"touch -d '-5 minutes' {STORE}/testing/.turns/swept*; {command}")
    assert cluster.attempt(f"ls {STORE}/testing/$(id -u bob)", "carol").returncode != 0


def test_the_writer_of_report_files_has_the_name_that_nhc_is_told_to_pass(cluster, site):
    cluster.run("mkdir slow", "alice")
    job = site.start("-w node1 --gres=gpu:1 --gpu-metrics=report=slow")
    site.break_folder("/home/alice/slow", "hung")
    cluster.run(f"touch end.{job}", "alice")
    cluster.wait_ended(job)
    listing = "ps -u alice -o args= | grep -v -e defunct -e sleep"
    (command,) = wait_until(lambda: cluster.attempt(listing).stdout.split(), "the writer")
    assert f"check_ps_unauth_users -c {command} " in (REPOSITORY / "etc/nhc.conf").read_text()
    # As a site's Epilog might.
    cluster.run("umount -l /home/alice/slow; pkill -KILL -u alice", host="node1")
    cluster.settle(job)
    cluster.run(f"test -O slow/gpu-metrics-{job}.txt", "alice")
    cluster.run("mount -t tmpfs none /home/alice/slow", host="node1")
