"""Each package is installed, upgraded and removed by its own manager, under real Slurm."""

import re
import shlex
import subprocess
import zipfile

import pytest

from gpu_metrics import __version__
from tests.cluster import CONFIG, STORE, wait_until
from tests.packages.managers import NEWER, ONLY_IN_OLDER, PYTHON, Deb

LEAVE_OPT = "rm -r /usr/local/bin/gpu-metrics /opt/gpu-metrics"
TWO_NODES = "-w node1,node2 -N2 --gres=gpu:1"
COPIES = "/usr/lib/gpu-metrics/copies"
SITES_FILES = "find /etc/gpu-metrics /etc/slurm /etc/systemd/system /usr/local/lib -type f"
FLUX_PLUGIN = "/etc/flux/shell/lua.d/gpu-metrics.lua"
# It says only where Flux's plugins go.
FAKE_FLUX = """#!/bin/sh
case $* in
version) echo "commands: 0.83.0" ;;
*confdir) echo /etc/flux ;;
*shell_initrc) echo /etc/flux/shell/initrc.lua ;;
*jobtap_pluginpath) echo /usr/local/lib/flux ;;
*) exit 1 ;;
esac
"""
SITES_SUMS = f"{SITES_FILES} -exec md5sum {{}} + | sort"


@pytest.fixture
def set_up(manager, cluster, dist):
    cluster.run(LEAVE_OPT)
    manager.install(dist)
    assert "Warning" not in cluster.install()


def install_for_flux(cluster):
    cluster.path("/usr/local/bin/flux").write_text(FAKE_FLUX)
    cluster.run("chmod 755 /usr/local/bin/flux; mkdir -p /etc/flux/system/conf.d")
    cluster.run("gpu-metrics install flux")


def version(cluster):
    return cluster.run("gpu-metrics --version", "alice").split()[1]


def assert_measured(site, job, nodes=("node1",)):
    assert site.assert_true_figures(job, nodes)["nodes"]["partial"] == []
    site.cluster.run(f"test -O gpu-metrics-{job}.html", "alice")


def test_installing_starts_nothing_and_removing_leaves_nothing(manager, cluster, dist):
    def files():
        return set(cluster.run("find /etc /usr/bin /usr/lib /usr/local /usr/share").splitlines())

    cluster.run(LEAVE_OPT)
    before, sums = files(), cluster.run("find /etc -type f -exec md5sum {} + | sort")
    assert "another installation" not in manager.install(dist)
    assert cluster.run("find /etc -type f -exec md5sum {} + | sort") == sums
    assert cluster.attempt("pgrep -f 'gpu[-_]metric[s]' -a | grep -v cluster").stdout == ""

    installed = files()
    extras = "duckdb, flask, grpc, opentelemetry.sdk.metrics, prometheus_client, waitress"
    for user in ("alice", "root"):
        cluster.run(f"{PYTHON} -I -c 'import {extras}'", user)
        assert "simulated" in cluster.run("gpu-metrics demo", user).lower()
    # Had a cache been missing, root would have written it.
    assert files() == installed
    assert cluster.run(manager.verifying) == ""

    cluster.run(manager.removing)
    assert files() - before == set()


def test_a_user_has_man_pages_and_completion_and_a_pythonpath_does_no_harm(manager, cluster, dist):
    cluster.run(LEAVE_OPT)
    manager.install(dist)
    cluster.run("echo 'raise SystemExit(9)' >click.py; PYTHONPATH=. gpu-metrics --version", "alice")
    page = cluster.run("man gpu-metrics-install", "alice")
    assert "gpu-metrics install slurm" in page
    assert "--store-user USER" in page

    bash = (
        ". /usr/share/bash-completion/completions/gpu-metrics; COMP_CWORD=2;"
        "COMP_WORDS=(gpu-metrics install sl); _gpu_metrics_completion gpu-metrics; echo $COMPREPLY"
    )
    assert cluster.run(bash, "alice") == "slurm\n"
    fish = "complete -C 'gpu-metrics jobs --all'"
    assert cluster.run(f"fish -c {shlex.quote(fish)}", "alice").startswith("--all-users\t")

    def screen():
        return cluster.run("tmux capture-pane -p", "alice")

    start = f"fpath+=({manager.completions_of_zsh}); autoload compinit; compinit; PS1=ready:"
    cluster.run(f"echo '{start}' >.zshrc; tmux new -d zsh", "alice")
    wait_until(lambda: "ready:" in screen(), "zsh")
    cluster.run("tmux send-keys 'gpu-metrics unins' Tab", "alice")
    wait_until(lambda: "gpu-metrics uninstall" in screen(), "the completion")


@pytest.mark.usefixtures("set_up")
def test_jobs_that_start_run_and_end_in_an_upgrade_and_a_rollback_are_measured(
    manager, cluster, site, dist, newer_dist
):
    cluster.configure(report="always", interval="1s")
    sums = cluster.run(SITES_SUMS)
    for packages, expected in ((newer_dist, NEWER), (dist, __version__)):
        throughout, brief = site.start(TWO_NODES), []
        replacing = cluster.spawn(f"{manager.installing} {manager.copy_in(packages)}")
        while replacing.poll() is None:
            brief.append(cluster.submit("-w node1 --gres=gpu:1", "gpu-load 1 50"))
            if len(brief) > 2:
                cluster.wait_ended(brief[-3])
        assert (replacing.returncode, version(cluster)) == (0, expected)
        site.end(throughout)
        assert_measured(site, throughout, ["node1", "node2"])
        for job in brief:
            cluster.wait_accounted(job)
            assert_measured(site, job)
        print(f"{len(brief)} jobs started while the package was replaced")
    assert cluster.run(SITES_SUMS) == sums
    assert (cluster.syslog(), cluster.run("gpu-metrics sweep", host="node1")) == ([], "")
    assert cluster.is_idle()


@pytest.mark.parametrize("manager", ["deb"], indirect=True)
@pytest.mark.usefixtures("set_up")
def test_jobs_are_measured_while_an_upgrade_stands_half_done(manager, cluster, site, newer_dist):
    cluster.configure(report="always")
    ending = site.start()
    cluster.run(f"dpkg --unpack {manager.copy_in(newer_dist)}")
    # As if dpkg had not come to these yet.
    cluster.run("cd /usr/lib/gpu-metrics; mv packaged/gpu_metrics/model model")
    site.end(ending)
    starting = site.start()
    assert version(cluster) == __version__
    cluster.run("cd /usr/lib/gpu-metrics; mv model packaged/gpu_metrics")
    cluster.run("dpkg --configure gpu-metrics")
    site.end(starting)
    assert version(cluster) == NEWER
    for job in (ending, starting):
        assert_measured(site, job)
    assert cluster.syslog() == []


def test_a_process_keeps_its_release_until_an_upgrade_a_week_after_the_next(
    manager, cluster, dist, newer_dist
):
    cluster.run(LEAVE_OPT)
    manager.install(dist)
    (first,) = cluster.run(f"ls {COPIES}").split()
    cluster.run(f"touch -d '1 year ago' {COPIES}/{first}")
    install_for_flux(cluster)
    late_import = (
        f"import os; print(flush=True); os.system('until-told go'); import {ONLY_IN_OLDER}"
    )
    with cluster.spawn(f'{PYTHON} -c "{late_import}"', stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        try:
            manager.install(newer_dist)
        finally:
            cluster.run("touch go")
    assert running.returncode == 0
    assert cluster.attempt(f"{PYTHON} -c 'import {ONLY_IN_OLDER}'").returncode == 1

    cluster.run(f"touch -d '8 days ago' {COPIES}/{first}")
    manager.install(dist)
    copies = cluster.run(f"ls {COPIES}").split()
    assert (len(copies), first in copies) == (2, False)
    # Flux's plugin names this file by its path.
    (supervisor,) = re.findall(r'SUPERVISOR = "(.*)"', cluster.path(FLUX_PLUGIN).read_text())
    cluster.run(f"test -f {supervisor}")


@pytest.mark.usefixtures("set_up")
def test_removal_is_refused_while_anything_would_run_what_is_gone(manager, cluster, site):
    def assert_refused(reason):
        sums = cluster.run(SITES_SUMS)
        refused = cluster.attempt(manager.removing)
        assert refused.returncode != 0
        assert reason in refused.stderr
        assert cluster.run(SITES_SUMS) == sums

    cluster.run("gpu-metrics install slurm --mail-program /bin/true")
    cluster.run("gpu-metrics install policy; gpu-metrics install ondemand")
    assert_refused("Slurm still runs our hook")
    job = site.start()
    site.end(job)
    site.assert_true_figures(job)

    conf = "/etc/slurm/slurm.conf"
    cluster.run(f"sed -i '/gpu-metrics/d' {conf}")
    assert_refused("the running Slurm still has")
    cluster.reconfigure()
    examples = "/usr/share/gpu-metrics/etc"
    for file, command, reason in (
        (conf, f"echo MailProg=/etc/gpu-metrics/mail >>{conf}", "mail will be lost"),
        (
            "/etc/slurm/plugstack.conf",
            "cat /etc/gpu-metrics/plugstack.conf >/etc/slurm/plugstack.conf",
            "plugstack.conf still names",
        ),
        ("/etc/nhc/nhc.conf", f"install -Dt /etc/nhc {examples}/nhc.conf", "nhc.conf still runs"),
        (
            "/etc/systemd/system/gpu-metrics-exporter.service",
            f"cp {examples}/systemd/gpu-metrics-exporter.service /etc/systemd/system",
            "exporter.service still runs",
        ),
    ):
        cluster.run(command)
        assert_refused(reason)
        cluster.run(f"sed -i '/gpu-metrics/d' {file}")

    install_for_flux(cluster)
    jobtap = "/etc/flux/system/conf.d/jobtap.toml"
    cluster.run(f"echo 'load = \"gpu-metrics.so\"' >{jobtap}")
    assert "or Flux will fail" in cluster.attempt(manager.removing).stderr
    cluster.run(f"rm {jobtap}; mv /usr/local/bin/flux .")
    assert_refused("with Flux on PATH")
    cluster.run("mv flux /usr/local/bin")

    store = cluster.run(f"find {STORE} -type f -exec md5sum {{}} + | sort")
    cluster.run(manager.removing)
    assert cluster.run(f"find {STORE} -type f -exec md5sum {{}} + | sort") == store != ""
    assert cluster.run("ls /etc/gpu-metrics").split() == ["config.yaml", "policy.yaml"]
    assert STORE in cluster.path(CONFIG).read_text()
    assert (
        cluster.attempt("grep -rl /usr/lib/gpu-metrics /etc /var/www /usr/local/lib").stdout == ""
    )
    assert not cluster.path("/usr/lib/gpu-metrics").exists()
    assert cluster.run("srun -w node1 --gres=gpu:1 echo ran 2>&1", "alice") == "ran\n"
    wait_until(cluster.is_idle, "idle nodes")


def test_a_site_moves_from_make_install_to_the_package_under_a_job(cluster, site, dist):
    manager = Deb(cluster)
    cluster.install()
    cluster.configure(report="always")
    sums = cluster.run(SITES_SUMS)
    # The hooks are not the package's yet, so they neither stop its removal nor go with it.
    assert "another installation" in manager.install(dist)
    cluster.run(manager.removing)
    assert cluster.run(SITES_SUMS) == sums

    earlier = site.start()
    manager.install(dist)
    cluster.run("rm /usr/local/bin/gpu-metrics")
    assert "need no edits" in cluster.run("gpu-metrics install slurm")
    site.end(earlier)
    cluster.run("rm -r /opt/gpu-metrics")
    assert_measured(site, earlier)
    cluster.run("gpu-metrics doctor --job", host="node1")


def test_apt_needs_no_network_and_what_pip_adds_outlasts_an_upgrade(cluster, dist, newer_dist):
    manager, added = Deb(cluster), cluster.path("/srv/addition-1-py3-none-any.whl")
    cluster.run(f"apt-get install -y {manager.copy_in(dist)}")
    with zipfile.ZipFile(added, "w") as wheel:
        wheel.writestr("addition.py", "print('added')")
        wheel.writestr("addition-1.dist-info/METADATA", "Name: addition\nVersion: 1\n")
        wheel.writestr("addition-1.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("addition-1.dist-info/RECORD", "")
    cluster.run(f"/opt/gpu-metrics/bin/pip --python {PYTHON} install --no-deps /srv/{added.name}")
    cluster.run(f"apt-get install -y {manager.copy_in(newer_dist)}")
    assert cluster.run(f"{PYTHON} -I -c 'import addition'", "alice") == "added\n"
    cluster.run("apt-get remove -y gpu-metrics")
    assert not cluster.path("/usr/bin/gpu-metrics").exists()
