"""install and uninstall, against the running cluster."""

import re

import pytest

from tests.cluster import CONFIG, STORE, wait_until
from tests.slurm.site import BRIEF
from tests.truth import assert_loads

SLURM_CONF = "/etc/slurm/slurm.conf"
INSTALL = f"gpu-metrics install slurm --store {STORE}"
FINGERPRINT = (
    f"find /etc/gpu-metrics /etc/slurm /usr/local/lib/gpu-metrics {STORE} -printf '%p %T@ %m\\n'"
)
# Drains the node if our sampler runs beside it.
SITE_SCRIPT = """\
#!/bin/sh
PATH=/usr/bin:/bin
trap 'echo "$SLURM_SCRIPT_CONTEXT" >>/tmp/site.log' EXIT
! pgrep -f 'gpu_metrics[.](sampler|.*launcher)' && [ ! -e /tmp/unhealthy ] || exit 1
exit 0
"""


@pytest.fixture
def without_our_lines(cluster):
    cluster.run(
        f"cp {SLURM_CONF} /tmp/slurm.conf.saved; sed -i -E '/^(Prolog|Epilog)=/d' {SLURM_CONF}"
    )
    yield
    cluster.run(f"cp /tmp/slurm.conf.saved {SLURM_CONF}; rm -f /tmp/unhealthy; {INSTALL}")
    cluster.attempt("scontrol update node=node1 state=resume")
    cluster.reconfigure()


def test_installing_again_changes_nothing_and_keeps_an_edited_config(cluster):
    cluster.configure(interval="2s")
    before = cluster.run(FINGERPRINT)
    printed = cluster.run(INSTALL)
    assert cluster.run(FINGERPRINT) == before
    assert "wrote" not in printed
    assert "Warning" not in printed
    assert "need no edits" in printed


@pytest.mark.usefixtures("without_our_lines")
@pytest.mark.parametrize("pattern", ["site.sh", "*.sh"])
def test_a_sites_own_scripts_keep_their_place_and_their_power_to_drain(cluster, pattern):
    cluster.run("rm -rf /srv/prolog.d /srv/epilog.d /tmp/site.log")
    for key in ("Prolog", "Epilog"):
        script = cluster.path(f"/srv/{key.lower()}.d/site.sh")
        script.parent.mkdir()
        script.write_text(SITE_SCRIPT)
        script.chmod(0o755)
        cluster.run(f"echo '{key}=/srv/{key.lower()}.d/{pattern}' >>{SLURM_CONF}")

    steps = re.findall(r"\d\. (.*(?:\n {3}\S.*)*):\n {7}(.*)", cluster.run(INSTALL))[:-2]
    assert len(steps) == 2
    for instruction, line in steps:
        file = re.search(r"/\S+\w", instruction)
        if line.startswith("ln -s"):
            cluster.run(line)
        elif "first Epilog=" in " ".join(instruction.split()):
            cluster.run(f"sed -i '1i {line}' {file[0]}")
        elif line.startswith("Prolog="):
            cluster.run(f"echo '{line}' >>{file[0]}")
        else:
            cluster.path(file[0]).write_text(SITE_SCRIPT.replace("\n", f"\n{line}\n", 1))
    assert "need no edits" in cluster.run(INSTALL)
    assert "still runs our hook" in cluster.attempt("gpu-metrics uninstall").stderr
    cluster.reconfigure()

    job = cluster.finish("-w node1 --gres=gpu:1", BRIEF)
    assert cluster.token(job)["gpus"] == "1"
    assert cluster.run("cat /tmp/site.log").split() == ["prolog_slurmd", "epilog_slurmd"]
    assert cluster.is_idle()
    cluster.run("touch /tmp/unhealthy")
    cluster.attempt("srun -w node1 --gres=gpu:1 true", "alice")
    wait_until(lambda: "drain" in cluster.run("sinfo -h -n node1 -o %T"), "the node to drain")


@pytest.mark.usefixtures("without_our_lines")
def test_doctor_fails_a_trap_of_ours_that_the_sites_own_replaces(cluster):
    script = cluster.path("/srv/trapped.sh")
    script.write_text(
        SITE_SCRIPT.replace("\n", "\ntrap '/etc/gpu-metrics/prolog || true' EXIT\n", 1)
    )
    cluster.run(f"echo Prolog=/srv/trapped.sh >>{SLURM_CONF}")
    assert (
        "fail  hook-order: /srv/trapped.sh names our"
        in cluster.attempt("gpu-metrics doctor").stdout
    )
    assert "GPU_METRICS_IN" in cluster.run(INSTALL)


def test_the_hooks_of_the_last_release_still_work(cluster, release):
    values = {"@PYTHON@": "/opt/gpu-metrics/bin/python3", "@SLURM_PATH@": "/usr/sbin:/usr/bin"}
    try:
        for hook in ("prolog", "epilog", "closing"):
            text = (release.checkout / "hooks" / hook).read_text()
            text = re.sub("@[A-Z_]+@", lambda name: values[name[0]], text)
            cluster.path(f"/etc/gpu-metrics/{hook}").write_text(text)
        job = cluster.finish("-w node1 --gres=gpu:2 --gpu-metrics", "gpu-load 2 50")
    finally:
        cluster.run(INSTALL)
    assert_loads(cluster.summary(job), cluster.gpus, 50, 50)
    assert "mean utilization" in cluster.run(f"cat slurm-{job}.out", "alice")
    assert (cluster.token(job)["gpus"], cluster.syslog()) == ("2", [])


def test_uninstall_refuses_until_slurm_has_let_go_and_keeps_the_store(cluster, request):
    job = cluster.finish("--gres=gpu:1", BRIEF)
    before = cluster.run(FINGERPRINT)
    refused = cluster.attempt("gpu-metrics uninstall")
    assert (refused.returncode, refused.stderr.count("\n")) == (1, 1)
    assert SLURM_CONF in refused.stderr
    assert cluster.run(FINGERPRINT) == before

    request.getfixturevalue("without_our_lines")
    assert "scontrol reconfigure" in cluster.attempt("gpu-metrics uninstall").stderr
    cluster.reconfigure()
    cluster.run("gpu-metrics uninstall")
    assert (
        cluster.run("find /etc/gpu-metrics /usr/local/lib -path '*gpu-metrics/*'") == f"{CONFIG}\n"
    )
    assert cluster.summary(job)["source"] == "parts"
    assert cluster.attempt("srun --gres=gpu:1 echo fine", "alice").stdout == "fine\n"


def test_a_login_node_with_only_a_plugin_built_on_its_own_points_to_the_report(cluster):
    spank = cluster.run(
        "echo /opt/gpu-metrics/lib/*/site-packages/gpu_metrics/deploy/spank"
    ).strip()
    cluster.run(
        f"cp -r {spank} /tmp/spank; mkdir -p /tmp/prefix/include; "
        "cp -r /usr/include/slurm /tmp/prefix/include; "
        "make -C /tmp/spank install SLURM_PREFIX=/tmp/prefix DESTDIR=/tmp/image"
    )
    # The CPU node plays the login node, with its own view of these folders.
    cluster.run(
        "mount --bind /tmp/image/usr/local/lib/gpu-metrics /usr/local/lib/gpu-metrics; "
        "mount --bind /dev/null /etc/gpu-metrics/closing",
        host="cpu",
    )
    try:
        done = cluster.attempt(
            "srun --gres=gpu:1 --gpu-metrics sh -c 'gpu-await-sampler; echo $SLURM_JOB_ID'",
            "alice",
            "cpu",
        )
    finally:
        cluster.run("umount /usr/local/lib/gpu-metrics /etc/gpu-metrics/closing", host="cpu")
    job = done.stdout.strip()
    assert done.stderr == f"gpu-metrics: for this job's report, run: gpu-metrics show {job}\n"
    cluster.settle(job)
    cluster.run(f"test -O gpu-metrics-{job}.txt", "alice")
