"""Slurm as packages set it up: systemd, cgroup v2, ConstrainDevices, and the store on NFS."""

import json
from contextlib import contextmanager

import pytest

from tests.cluster import wait_until
from tests.site.guest import STORE
from tests.truth import true_times_s

CONFS = "/etc/slurm/slurm.conf /etc/slurm/slurmdbd.conf"
SITES = {
    "contain": "true",
    "run-in-job": "echo PrologFlags=RunInJob >>/etc/slurm/slurm.conf",
    "auth-slurm": f"echo AuthType=auth/slurm | tee -a {CONFS}; "
    "echo CredType=cred/slurm >>/etc/slurm/slurm.conf; systemctl stop munge",
}
SAMPLER = "pgrep -of 'gpu_metrics[.]sampler .*/{job}[.]'"
UNTIL_TOLD = "until [ -e end.$SLURM_JOB_ID ]; do sleep 1; done"


@contextmanager
def set_up_as(guest, site):
    guest.run(f"cp -a {CONFS} /root; {SITES[site]}; rm -f /run/gpu-metrics/node/devices.*")
    if site != "contain":
        guest.start_slurm()
    try:
        yield
    finally:
        if site != "contain":
            guest.run("cp -a /root/*.conf /etc/slurm; systemctl start munge")
            guest.start_slurm()


@pytest.fixture(scope="module", params=SITES)
def site(request, installed_guest):
    with set_up_as(installed_guest, request.param):
        yield request.param


def start(guest, options="--gres=gpu:1", user="alice", util_pct=50):
    """A job that runs until `end`, and whose sampler has read its GPUs."""
    script = f"echo $SLURM_JOB_GPUS; gpu-load 9999 {util_pct} & {UNTIL_TOLD}; srun echo fine"
    job = guest.submit(options, script, user)
    read = f"grep -s '\"measured_s\":[1-9]' /run/gpu-metrics/{job}.node1/state/checkpoint.json"
    wait_until(lambda: guest.attempt(read).stdout, "the first figures", guest.patience_s)
    return job


def end(guest, job, user="alice"):
    guest.run(f"touch end.{job}", user)
    guest.wait_ended(job)


def assert_whole_and_true(guest, job):
    summary, stand_in = guest.summary(job), guest.stand_in()
    positions, after_our_slurmd_g, *_ = guest.run(f"cat slurm-{job}.out", "alice").splitlines()
    assert after_our_slurmd_g == "fine"
    minors = positions.split(",")
    assert [gpu["uuid"] for gpu in summary["gpus"]] == [stand_in.uuid(int(n)) for n in minors]
    assert (summary["job"]["state"], summary["nodes"]["partial"]) == ("COMPLETED", [])
    for gpu in summary["gpus"]:
        busy_s, all_s = true_times_s(gpu, stand_in)
        # An emulated machine can stall a reading for longer than the driver's step.
        assert gpu["util_mean_pct"] == pytest.approx(100 * busy_s / all_s, abs=5)
    assert int(guest.token(job)["util"]) == round(summary["totals"]["util_mean_pct"])
    assert guest.is_idle()
    return summary


def test_doctor_passes_with_a_job(guest, site):
    done = guest.attempt("gpu-metrics doctor --job")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok    job-token" in done.stdout


def test_a_job_has_its_own_gpus_figures_though_slurmd_restarts_under_it(guest, site):
    neighbour = start(guest, user="bob", util_pct=100)
    job = start(guest, "--gres=gpu:2 --gpu-metrics", util_pct=30)
    cgroup = guest.run(f"cut -d: -f3 /proc/$({SAMPLER.format(job=job)})/cgroup").strip()
    assert cgroup.startswith(f"/system.slice/gpu-metrics-sampler-{job}-")
    assert guest.run(f"cat /sys/fs/cgroup{cgroup}/memory.max") == f"{1 << 30}\n"
    guest.run("systemctl restart slurmd && sleep 3 && systemctl is-active slurmd")
    end(guest, neighbour, "bob")
    end(guest, job)
    guest.settle(job)
    summary = assert_whole_and_true(guest, job)
    assert json.loads(guest.run(f"cat gpu-metrics-{job}.json", "alice")) == summary
    assert guest.run(f"stat -c %U {STORE}/site/*/{job}/*/summary.json", "alice") == "gpustore\n"
    assert guest.attempt(f"cat {STORE}/site/$(id -u alice)/{job}/*/report.txt", "bob").returncode


def test_no_socket_of_slurms_is_touched_by_our_slurmd_g(guest, site):
    sockets = "stat -c '%n %i' /run/slurm/* /run/munge/*"
    before = guest.attempt(sockets).stdout
    program = (
        "from pathlib import Path; from gpu_metrics.schedulers.slurm import slurmd_g; "
        "from gpu_metrics.schedulers.slurm.client import conf; "
        "site = conf.SlurmConf(Path('/etc/slurm/slurm.conf')); "
        "print(slurmd_g.print_gres(site, 'node1', ['gpu']))"
    )
    assert "/dev/nvidia[0-3]" in guest.run(f'/opt/gpu-metrics/bin/python -c "{program}"')
    assert guest.attempt(sockets).stdout == before
    assert ("sack.socket" in before) == (site == "auth-slurm")


# Only there would a process that stayed drain the node.
@pytest.mark.parametrize("site", ["run-in-job"], indirect=True)
def test_where_systemd_does_not_answer_the_job_is_measured_and_nothing_stays_with_slurm(
    guest, site
):
    bus = "$(systemctl show --value -p MainPID dbus)"
    pid = guest.run(f"echo {bus}").strip()
    guest.run(f"kill -STOP {pid}")
    try:
        job = start(guest)
        cgroup = guest.run(f"cat /proc/$({SAMPLER.format(job=job)})/cgroup")
        end(guest, job)
        guest.settle(job)
    finally:
        guest.run(f"kill -CONT {pid}")
    assert cgroup == "0::/gpu-metrics\n"
    assert_whole_and_true(guest, job)


def test_a_finisher_has_a_scope_that_a_shutdown_waits_for(guest):
    job = start(guest)
    guest.run("pkill -STOP slurmdbd")
    try:
        guest.run(f"touch end.{job}", "alice")
        find = f"systemctl list-units --no-legend --plain 'gpu-metrics-finisher-{job}-*'"
        scope = wait_until(lambda: guest.run(find), "the finisher", guest.patience_s).split()[0]
        guest.run("systemctl restart slurmd")
        guest.run(f"systemctl stop --no-block {scope}")
    finally:
        guest.run("pkill -CONT slurmdbd")
    guest.settle(job)
    assert_whole_and_true(guest, job)
    scopes = "systemctl list-units --all --no-legend 'gpu-metrics-*.scope'"
    wait_until(lambda: not guest.run(scopes), "the scopes to go", guest.patience_s)


def test_a_sweep_that_fails_shows_in_systemd(guest):
    unit = "gpu-metrics-sweep.service"
    guest.run(f"systemctl start {unit}")
    guest.run(
        "cp /etc/gpu-metrics/config.yaml /root; echo 'mode: [' >>/etc/gpu-metrics/config.yaml"
    )
    try:
        guest.attempt(f"systemctl start {unit}")
    finally:
        guest.run("cp /root/config.yaml /etc/gpu-metrics")
    assert guest.attempt(f"systemctl is-failed {unit}").stdout == "failed\n"
    guest.run(f"systemctl start {unit}")
