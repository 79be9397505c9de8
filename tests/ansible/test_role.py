"""The role on real Slurm. A run of the playbook is slow, so each test follows one site's story."""

import shutil

import pytest

from tests.ansible.playbook import HOSTS, NODES, OWN_FOLDERS
from tests.cluster import CONFIG, STORE, wait_until
from tests.truth import assert_loads

SLURM_CONF = "/etc/slurm/slurm.conf"
OUR_LINES = "Epilog=/etc/gpu-metrics/epilog\nProlog=/etc/gpu-metrics/prolog\nPrologFlags=Alloc\n"
NO_CHANGE = dict.fromkeys(HOSTS, 0)
SITE_SCRIPT = '#!/bin/sh\necho "$SLURM_JOB_ID $SLURM_SCRIPT_CONTEXT" >>/srv/log/site\nexit 0\n'


def files_in(cluster, *folders, hosts=HOSTS):
    """A file that is written again, even with the same bytes, gets another line."""
    command = f"find {' '.join(folders)} ! -type d -printf '%p %i %m %u %s %C@\\n' | sort"
    return {host: cluster.run(command, host=host) for host in hosts}


def everything(cluster):
    reconfigurations = cluster.run("grep -ci reconfigur /srv/log/slurmctld || true")
    package = files_in(cluster, "/var/lib/dpkg/status /usr/lib/gpu-metrics", hosts=["login"])
    return files_in(cluster, *OWN_FOLDERS), package, reconfigurations


def on_each_host(cluster, command):
    for host in HOSTS:
        cluster.run(command, host=host)


def assert_job_is_measured(cluster):
    job = cluster.finish("-p mixed -w node1 --gres=gpu:1 --gpu-metrics", "gpu-load 6 60")
    assert_loads(cluster.summary(job), cluster.gpus, 60)
    assert cluster.token(job)["gpus"] == "1"
    return job


def assert_site_scripts_ran(cluster, job):
    lines = cluster.path("/srv/log/site").read_text().splitlines()
    assert [line for line in lines if line.startswith(f"{job} ")] == [
        f"{job} prolog_slurmd",
        f"{job} epilog_slurmd",
    ]


def test_a_new_cluster_is_measured_and_a_second_run_changes_nothing(cluster, playbook):
    before = files_in(cluster, *OWN_FOLDERS)
    conf = cluster.path(SLURM_CONF).read_text()
    playbook.run("--check")
    assert files_in(cluster, *OWN_FOLDERS) == before
    assert cluster.attempt("command -v gpu-metrics").returncode

    assert "ok    job-token: AdminComment has" in playbook.run().printed
    assert {cluster.path(SLURM_CONF, host).read_text() for host in HOSTS} == {conf + OUR_LINES}
    assert_job_is_measured(cluster)
    assert cluster.sacct(cluster.finish("-p mixed -w cpu", "true"), "State") == ["COMPLETED"]

    before = everything(cluster)
    second = playbook.run()
    assert second.changed == NO_CHANGE
    assert "ok    job-token" in second.printed
    assert everything(cluster) == before


def test_changed_settings_take_effect_and_bad_ones_replace_nothing(cluster, playbook):
    rule = {"job": {"held_s": "at most 30m"}, "headline": "Try the debug partition"}
    config = {"store": STORE, "advice_after": "1s"}
    playbook.run(doctor=False)
    playbook.run(
        doctor=False,
        config=config,
        advice={"min_coverage_pct": 1, "rules": {"short-job": rule}},
        policy={"warn_after": "3h"},
    )
    advice = cluster.summary(assert_job_is_measured(cluster))["advice"]
    assert rule["headline"] in [item["headline"] for item in advice]
    assert "This was a dry run" in cluster.run("gpu-metrics policy run")
    timer = "/etc/systemd/system/gpu-metrics-policy.timer"
    assert [host for host in HOSTS if cluster.path(timer, host).exists()] == ["login"]

    before = everything(cluster)
    refused = playbook.attempt(
        config=config | {"interval": "fast"},
        advice={"rules": {"short-job": rule | {"severity": "dire"}}},
        policy={"warn_after": "soon"},
    )
    assert not refused.succeeded
    assert all(f"not '{value}'" in refused.printed for value in ("fast", "dire", "soon"))
    assert everything(cluster) == before


def test_an_unquoted_mode_off_turns_measuring_off(cluster, playbook):
    # YAML gives Ansible false for it.
    assert "mode is off" in playbook.run(config={"store": STORE, "mode": False}).printed
    job = cluster.finish("-w node1 --gres=gpu:1", "true")
    assert cluster.sacct(job, "State,AdminComment") == ["COMPLETED|"]


def test_slurm_is_not_edited_until_every_node_has_the_hooks(cluster, playbook):
    before = files_in(cluster, "/etc/slurm")

    def assert_waits_for(nodes, *options, **variables):
        outcome = playbook.attempt(*options, **variables)
        assert not outcome.succeeded
        assert f"did not set up: {nodes}." in outcome.printed
        assert files_in(cluster, "/etc/slurm") == before
        return outcome.printed

    assert_waits_for("cpu", "--limit=login,node1")

    # One node is down, one lacks the store, and the inventory has forgotten a third.
    playbook.switched_off = ["cpu"]
    cluster.run(f"mount -t tmpfs -o mode=755 none {STORE}", host="node1")
    printed = assert_waits_for("amd, cpu, node1", nodes_with_hooks="node[2-3],wide[1-2]")
    assert "does not see the store" in printed
    assert not cluster.run(f"ls -A {STORE}; umount {STORE}", host="node1")
    playbook.switched_off = []

    assert_waits_for("cpu, login", "--limit=node1")


def test_a_reinstalled_node_is_set_up_alone(cluster, playbook):
    playbook.run(doctor=False)
    wipe = "rm /etc/gpu-metrics/* /etc/slurm/*; cp -a /srv/slurm-at-first/. /etc/slurm"
    cluster.run(wipe, host="node1")
    assert "ok    job-token" in playbook.run("--limit=node1").printed
    assert cluster.path(SLURM_CONF, "node1").read_text() == cluster.path(SLURM_CONF).read_text()


@pytest.mark.parametrize("pattern", ["{}", "{}.d/*"], ids=["script", "glob"])
def test_a_sites_own_prolog_epilog_and_flags_keep_working(cluster, playbook, pattern):
    for hook in ("prolog", "epilog"):
        path = f"/etc/slurm/{pattern.format(hook)}"
        on_each_host(cluster, f"echo '{hook.title()}={path}' >>{SLURM_CONF}")
        # The controller does not have them.
        for node in NODES:
            script = cluster.path(path.replace("*", "50-site"), node)
            script.parent.mkdir(exist_ok=True)
            script.write_text(SITE_SCRIPT)
            script.chmod(0o750)
    on_each_host(cluster, f"echo 'prologflags=Serial  # one at a time' >>{SLURM_CONF}")
    on_each_host(cluster, "echo '# The site has no plugins.' >/etc/slurm/plugstack.conf")
    cluster.reconfigure()
    conf = cluster.path(SLURM_CONF).read_text()

    playbook.run()
    assert_site_scripts_ran(cluster, assert_job_is_measured(cluster))
    for host in HOSTS:
        lines = cluster.path(SLURM_CONF, host).read_text().splitlines()
        theirs = [line for line in lines if "/etc/gpu-metrics/" not in line]
        assert theirs == conf.replace("=Serial ", "=Serial,Alloc ").splitlines()
        assert cluster.run("cat /etc/slurm/plugstack.conf", host=host) == (
            "# The site has no plugins.\ninclude /etc/gpu-metrics/plugstack.conf\n"
        )
    assert script.stat().st_mode & 0o777 == 0o750
    assert playbook.run(doctor=False).changed == NO_CHANGE


def test_a_prolog_that_the_role_cannot_edit_stops_every_edit(cluster, playbook):
    if cluster.release >= (24, 5):
        pytest.skip("this release of Slurm runs several Prolog= lines")
    on_each_host(cluster, "printf '#!/usr/bin/python3\\n' >/etc/slurm/prolog.py")
    on_each_host(cluster, f"echo Prolog=/etc/slurm/prolog.py >>{SLURM_CONF}")
    before = files_in(cluster, "/etc/slurm")
    outcome = playbook.attempt()
    assert not outcome.succeeded
    assert "make /etc/slurm/prolog.py run this as its last act" in outcome.printed
    assert files_in(cluster, "/etc/slurm") == before


def test_a_site_with_its_own_repository_and_slurm_conf_is_shown_the_edits(cluster, playbook, deb):
    cluster.run("mkdir -p /srv/repository")
    shutil.copy(deb, cluster.path("/srv/repository"))
    cluster.run(
        "cd /srv/repository; dpkg-scanpackages . >Packages; rm -f /etc/apt/sources.list.d/*; "
        "echo 'deb [trusted=yes] file:/srv/repository ./' >/etc/apt/sources.list; apt-get update"
    )
    before = files_in(cluster, "/etc/slurm")
    printed = playbook.run(package_file="", edit_slurm=False).printed
    for line in OUR_LINES.splitlines():
        assert f"(login, cpu, node1) In {SLURM_CONF}, add: {line}" in printed
    assert files_in(cluster, "/etc/slurm") == before
    assert all(cluster.path(CONFIG, host).exists() for host in HOSTS)

    before = everything(cluster)
    changed = {"store": STORE, "interval": "2s"}
    printed = playbook.run("--check", "--diff", package_file="", config=changed).printed
    assert "+interval: 2s" in printed
    assert "+Prolog=/etc/gpu-metrics/prolog" in printed
    assert everything(cluster) == before


def test_nodes_that_share_the_controllers_files_read_only(cluster, playbook):
    # The login host's folder is the one under each node's own.
    for node in NODES:
        cluster.run("umount /etc/slurm; mount --bind -o ro /etc/slurm /etc/slurm", host=node)
    conf = cluster.path(SLURM_CONF).read_text()
    try:
        assert "ok    job-token" in playbook.run().printed
        assert cluster.path(SLURM_CONF, "node1").read_text() == conf + OUR_LINES
    finally:
        for node in NODES:
            cluster.run("umount /etc/slurm; mount -t tmpfs -o mode=755 none /etc/slurm", host=node)


def test_a_configless_node_gets_the_edits_from_the_controller(cluster, playbook):
    # Slurm 22.05 does not send its clients an included file.
    on_each_host(
        cluster,
        "cd /etc/slurm; sed -i -e '/^Include/{r nodes.conf' -e 'd}' slurm.conf; "
        "echo SlurmctldParameters=enable_configless >>slurm.conf",
    )
    cluster.restart_slurm()
    cluster.stop("slurmd", "node1")
    cluster.run("rm /etc/slurm/*", host="node1")
    cluster.start_slurmd("node1", "--conf-server login")
    wait_until(cluster.is_idle, "node1")
    try:
        assert "ok    job-token" in playbook.run().printed
        assert not cluster.run("ls /etc/slurm; find /run/slurm/conf/ -name '*~'", host="node1")
        assert cluster.run("cat /run/slurm/conf/slurm.conf", host="node1").endswith(OUR_LINES)
    finally:
        cluster.stop("slurmd", "node1")
        cluster.run("rm /run/slurm/conf; cp -a /srv/slurm-at-first/. /etc/slurm", host="node1")
        cluster.start_slurmd("node1")


def test_from_slurm_24_05_our_lines_go_around_the_sites_own(cluster, playbook):
    """Only the release that this prefix tells is new, so no job is run."""
    cluster.run(
        "mkdir -p /srv/new/{bin,sbin}; cd /srv/new; cp /usr/bin/scontrol bin; "
        "printf '#!/bin/sh\\necho slurm 24.11.5\\n' >sbin/slurmd; chmod 755 sbin/slurmd"
    )
    before = "TaskEpilog=/bin/true\n# Epilog=/old\n"
    theirs = 'epilog=/bin/true\nProlog=/bin/true\nPrologFlags="Serial"'
    on_each_host(cluster, f"printf %s '{before}{theirs}' >/etc/slurm/hooks.conf")
    on_each_host(cluster, f"echo Include hooks.conf >>{SLURM_CONF}")
    printed = playbook.run(slurm_prefix="/srv/new", doctor=False).printed
    assert "there is no /srv/new/include/slurm/spank.h" in printed
    assert cluster.path("/etc/slurm/hooks.conf", "node1").read_text() == (
        f"{before}Epilog=/etc/gpu-metrics/epilog\nepilog=/bin/true\nProlog=/bin/true\n"
        'PrologFlags="Serial,Alloc"\nProlog=/etc/gpu-metrics/prolog\n'
    )
