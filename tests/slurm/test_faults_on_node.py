"""The driver, our own processes, Slurm's daemon or the clock fails under a job."""

import time

import pytest

from tests.cluster import CONFIG, wait_until
from tests.slurm.site import (
    STATE_DIR,
    figures_so_far,
)
from tests.truth import assert_load, assert_loads

PYTHON = "/opt/gpu-metrics/bin/python3"


def own_minor(cluster, job):
    return int(cluster.run(f"scontrol -d show job {job}").partition("IDX:")[2][0])


@pytest.mark.parametrize(
    ("fault", "reason"), [("absent", "no NVIDIA driver"), ("mismatch", "its library do not match")]
)
def test_without_a_usable_driver_the_job_is_recorded_as_unmeasured(cluster, site, fault, reason):
    if fault == "absent":
        (cluster.gpus["node1"].folder / "gpus").unlink()
    else:
        cluster.gpus["node1"].set_traits(2, fault)
    job = site.start("-w node1 --gres=gpu:2", measured_s=0)
    site.wait_until_measured(job, 0)
    site.end(job)
    site.assert_unharmed(job, reason)
    token = cluster.token(job)
    assert (token["gpus"], token["cov"]) == ("2", "0")
    assert not {"util", "wh", "idle_h", "mem_peak"} & token.keys()
    assert reason in " ".join(cluster.run(f"gpu-metrics show {job}", "alice").split())


def test_a_gpu_that_is_lost_keeps_its_figures_and_the_others_go_on(cluster, site):
    job = site.start("-w node1 --gres=gpu:4", measured_s=1.5)
    wait_until(lambda: figures_so_far(cluster, job)[1]["util_mean_pct"] > 10, "its load")
    cluster.gpus["node1"].set_traits(1, "lost")
    time.sleep(1.5)
    site.end(job)
    site.assert_unharmed(job, f"{cluster.gpus['node1'].uuid(1)}: the GPU fell off the bus")
    summary = cluster.summary(job)
    kept, lost, *_ = summary["gpus"]
    assert 1 < lost["measured_s"] < kept["measured_s"] - 1
    assert_load(lost, cluster.gpus["node1"], 50)
    assert "fell off the bus" in summary["notes"][0]


def test_a_driver_call_that_never_returns_holds_neither_the_epilog_nor_the_gpu(cluster, site):
    job = site.start()
    cluster.gpus["node1"].set_traits(own_minor(cluster, job), "hang")
    site.end(job)
    site.assert_unharmed(job, "the sampler hung")
    assert site.assert_true_figures(job)["nodes"]["partial"] == ["node1"]


def test_a_driver_that_hangs_from_the_start_still_leaves_a_record(cluster, site):
    # node2 needs the driver to bind its GPUs.
    cluster.gpus["node2"].set_traits(5, "stuck-at-init")
    job = site.start("-w node2 --gres=gpu:1", measured_s=0)
    runs = cluster.path("/run/gpu-metrics/node/runs", "node2")
    wait_until(lambda: list(runs.glob(f"{job}.*/allocation.json")), "the launcher")
    site.end(job)
    site.assert_unharmed(job, "the sampler hung")
    assert [cluster.token(job)[key] for key in ("gpus", "cov")] == ["1", "0"]


@pytest.mark.parametrize(
    ("signal", "line"), [("KILL", "was killed"), ("TERM", "was killed"), ("STOP", "hung")]
)
def test_a_sampler_that_is_killed_or_stopped_leaves_its_last_checkpoint(
    cluster, site, signal, line
):
    job = site.start()
    cluster.run(f"pkill -{signal} -f 'gpu_metrics[.]sampler'")
    site.end(job)
    site.assert_unharmed(job, f"the sampler {line}")
    site.assert_true_figures(job)
    assert "stop before the job's end" in cluster.run(f"gpu-metrics show {job}", "alice")


def test_a_site_epilog_would_see_a_gpu_that_is_still_open(cluster, site):
    """Or the other tests here would prove nothing by keeping their nodes."""
    job = site.start()
    site.do(
        "mount --bind /bin/true /etc/gpu-metrics/epilog",
        "umount /etc/gpu-metrics/epilog; scontrol update node=node1 state=resume",
    )
    site.end(job)
    assert "drain" in cluster.run("sinfo -h -n node1 -o %T")


def test_a_restart_of_slurmd_loses_nothing(cluster, site):
    job = site.start()
    cluster.stop("slurmd", "node1")
    cluster.start_slurmd("node1")
    site.end(job)
    site.assert_unharmed(job, "slurmd was restarted while it ran; no figures were lost")
    assert site.assert_true_figures(job)["nodes"]["partial"] == []


def test_without_an_epilog_each_sampler_sees_that_its_job_has_gone(cluster, site):
    for node in ("node1", "node2"):
        site.do("touch /run/skip-epilog", "rm /run/skip-epilog", node)
    # No step ever runs on node2.
    job = cluster.submit("-N2 --gres=gpu:1", "gpu-load 4 20; exit 7")
    cluster.wait_ended(job)
    # The next job has the GPUs at once.
    for node in ("node1", "node2"):
        for minor in cluster.gpus[node].cards:
            cluster.gpus[node].set_load(minor, 100, mem_mib=50_000, start=time.time() + 0.2)
    cluster.settle(job)
    site.assert_unharmed(job, "no Epilog came", "no Epilog came")
    summary = cluster.summary(job)
    assert_loads(summary, cluster.gpus, 20, 0)
    assert "cut at the job's end" in summary["notes"][0]
    assert summary["totals"]["mem_peak_mib"] == pytest.approx(1000, abs=1)
    assert summary["job"]["held_s"] < int(cluster.sacct(job, "ElapsedRaw")[0]) + 2
    assert cluster.token(job)["nodes_seen"] == "2"
    assert cluster.run("gpu-metrics sweep", host="node2") == ""


def test_sweep_ends_a_stuck_sampler_whose_job_has_gone_and_spares_a_live_one(cluster, site):
    site.do("touch /run/skip-epilog", "rm /run/skip-epilog")
    job = site.start()
    cluster.run("pkill -STOP -f 'gpu_metrics[.]sampler'")
    cluster.run(f"touch end.{job}", "alice")
    cluster.wait_ended(job)
    site.mend()
    live = cluster.run("salloc --no-shell -w node1 --gres=gpu:1 2>&1", "alice").split()[4]
    site.wait_until_measured(live, 0)
    site.assert_swept_once(job)
    assert [f"/{live}.node1" in line for line in cluster.our_processes().splitlines()] == [True]
    site.assert_unharmed(job, "no Epilog came")
    site.assert_true_figures(job)


@pytest.mark.parametrize("how", ["full", "read-only", "hung"])
def test_a_failing_local_disk_costs_no_figure(cluster, site, how):
    site.break_folder(STATE_DIR, how)
    job = site.start()
    site.end(job)
    line = "did not answer" if how == "hung" else "its figures would not outlast a reboot"
    site.assert_unharmed(job, line)
    assert site.assert_true_figures(job)["nodes"]["partial"] == []
    site.mend()
    if how == "hung":
        site.assert_swept_once(job)


def test_a_state_dir_that_vanishes_costs_no_figure(cluster, site):
    job = site.start()
    cluster.run(f"rm -r {STATE_DIR}", host="node1")
    site.end(job)
    site.assert_unharmed(job)
    assert site.assert_true_figures(job)["nodes"]["partial"] == []


def test_with_run_full_the_job_goes_unmeasured(cluster, site):
    site.break_folder("/run/gpu-metrics", "full")
    job = site.start(measured_s=0)
    site.end(job)
    site.assert_unharmed(job, "is not measured: cannot write in /run")


@pytest.mark.parametrize("broken", ["config", "python"])
def test_a_broken_installation_keeps_a_running_job_queued_and_a_new_one_unmeasured(
    cluster, site, broken
):
    running = site.start()
    if broken == "config":
        site.do(f"cp {CONFIG} /tmp/good; echo 'mode: [' >>{CONFIG}", f"cp /tmp/good {CONFIG}")
    else:
        site.do(f"mv {PYTHON} /tmp/python", f"mv /tmp/python {PYTHON}")
    cause = "not valid YAML" if broken == "config" else PYTHON
    site.end(running)
    site.assert_unharmed(running, f"stays queued: .*{cause}")

    cluster.forget_syslog()
    new = site.start(measured_s=0)
    wait_until(cluster.syslog, "the launcher to fail")
    site.end(new)
    site.assert_unharmed(new, f"is not measured: .*{cause}")
    site.mend()
    site.assert_swept_once(running, new)
    site.assert_true_figures(running)
    assert "had a fault when it began" in cluster.summary(new)["notes"][0]


def test_a_python_that_has_lost_the_package_is_logged(cluster, site):
    package = cluster.run("echo /opt/gpu-metrics/lib/*/site-packages/gpu_metrics").strip()
    site.do(f"mount -t tmpfs none {package}", f"umount {package}")
    job = site.start(measured_s=0)
    site.end(job)
    site.assert_unharmed(job, "stays queued: the finisher under .* ended with status 1")
    site.mend()
    site.assert_swept_once(job)
    assert "the launcher of gpu-metrics died" in cluster.summary(job)["notes"][0]


@pytest.mark.parametrize("step_s", [3600, -3600])
def test_a_step_of_the_clock_changes_no_figure(cluster, site, step_s):
    """This machine's own clock is left alone, so Slurm's does not step."""
    site.do(
        "cc -shared -fPIC -o /tmp/clock.so /srv/setup/stepped_clock.c; rm -f /run/step; "
        "sed '1a export LD_PRELOAD=/tmp/clock.so' /etc/gpu-metrics/prolog >/run/prolog; "
        "chmod +x /run/prolog; mount --bind /run/prolog /etc/gpu-metrics/prolog",
        "umount /etc/gpu-metrics/prolog",
    )
    job = site.start()
    cluster.run(
        f"echo {step_s:+} >/run/step.new; mv /run/step.new /run/step; sleep 1", host="node1"
    )
    site.end(job)
    site.assert_unharmed(job, f"the clock stepped by \\{step_s:+} s")
    summary = site.assert_true_figures(job)
    assert summary["job"]["held_s"] == pytest.approx(
        int(cluster.sacct(job, "ElapsedRaw")[0]), abs=2
    )
    assert "The clock stepped" in summary["notes"][0]


def test_a_suspended_job_says_that_its_figures_include_that_time(cluster, site):
    job = site.start()
    cluster.run(f"scontrol suspend {job}; sleep 2.5; scontrol resume {job}")
    site.end(job)
    site.assert_unharmed(job, "was suspended for")
    assert "whatever other jobs did" in site.assert_true_figures(job)["notes"][0]


def test_a_job_that_is_cancelled_during_its_prolog_leaves_nothing_behind(cluster, site):
    site.do("touch /run/hold-prolog /run/hold-epilog", "rm -f /run/hold-*")
    job = cluster.submit("-w node1 --gres=gpu:1 --gpu-metrics", "sleep 999")
    wait_until(lambda: cluster.attempt("pgrep -f 'site-hoo[k]'").stdout, "the Prolog")
    # Slurm's times are whole seconds.
    cluster.run(f"scancel {job}; sleep 2; rm /run/hold-prolog", host="node1")
    site.wait_until_measured(job, 0)
    site.mend()
    cluster.settle(job)
    site.assert_unharmed(job, "ended during its Prolog", ending="CANCELLED")
    summary = cluster.summary(job)
    assert (summary["job"]["state"], summary["advice"]) == ("CANCELLED", [])
    assert cluster.token(job)["gpus"] == "1"
    assert cluster.run("gpu-metrics sweep", host="node1") == ""
