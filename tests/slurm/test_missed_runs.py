"""Runs that the Prolog is not told of, or never sees: each is measured, or stored with why not."""

import re
import shlex
import warnings

import pytest

from tests.cluster import STORE, wait_until
from tests.slurm.site import BRIEF, Site
from tests.truth import assert_loads

ONE_GPU = "-w node1 --gres=gpu:1"


def shown(cluster, job):
    done = cluster.attempt(f"gpu-metrics show {job}", "alice")
    return " ".join((done.stdout + done.stderr).split())


def prolog_is_untold(site, node="node1"):
    site.do("touch /run/untold-prolog", "rm /run/untold-prolog", node)


def jobs_after_a_restart(cluster, site):
    # A node takes jobs before it has registered again only if it has spoken to the controller.
    before = site.start("-w node1 --gres=gpu:4")
    jobs = [cluster.submit(ONE_GPU, f"gpu-load 3 {pct}") for pct in (30, 80)]
    cluster.stop("slurmctld")
    cluster.run(f"touch end.{before}", "alice")
    wait_until(lambda: not cluster.attempt("pgrep -x until-told").stdout, "the first job's end")
    cluster.run("slurmctld")
    cluster.settle(",".join(jobs))
    return jobs


def test_jobs_that_start_just_after_the_controller_are_measured(cluster, site):
    """Whether they start before a node has registered is up to Slurm. Either way they must be."""
    for _ in range(2):
        jobs = jobs_after_a_restart(cluster, site)
        for job, pct in zip(jobs, (30, 80), strict=True):
            assert_loads(site.assert_true_figures(job), cluster.gpus, pct)
        told = cluster.path("/srv/log/told").read_text().splitlines()
        if {f"{job} prolog " for job in jobs} <= set(told):
            return
    warnings.warn("Slurm told each Prolog of its GPUs, so no real one was untold", stacklevel=1)


def test_an_untold_prolog_finds_the_jobs_own_gpus(cluster, site):
    prolog_is_untold(site)
    neighbour = cluster.submit(ONE_GPU, "gpu-load done 90", "bob")
    cluster.wait_running(neighbour)
    job = cluster.submit("-w node1 --gres=gpu:2", "gpu-load 3 40")
    cluster.wait_ended(job)
    cluster.run("touch done", "bob")
    cluster.settle(f"{job},{neighbour}")
    site.assert_unharmed(job, ending="COMPLETED")
    summary, stand_in = cluster.summary(job), cluster.gpus["node1"]
    assert [gpu["uuid"] for gpu in summary["gpus"]] == [stand_in.uuid(1), stand_in.uuid(2)]
    assert_loads(summary, cluster.gpus, 40)


def test_an_untold_prolog_finds_a_job_that_runs_no_step(cluster, site):
    prolog_is_untold(site)
    job = re.search(r"\d+", cluster.run(f"salloc --no-shell {ONE_GPU} 2>&1", "alice"))[0]
    site.wait_until_measured(job)
    cluster.run(f"scancel {job}")
    cluster.settle(job)
    assert cluster.token(job)["util"] == "0"


def test_an_untold_job_that_hides_its_variables_is_stored_with_the_reason(cluster, site):
    prolog_is_untold(site)
    # Or the Prolog's watcher might see the task before it has hidden them.
    site.do("touch /run/pause-after-prolog", "rm /run/pause-after-prolog")
    job = cluster.submit(ONE_GPU, "exec env -i SLURM_PROCID=0 /usr/local/bin/until-told done")
    wait_until(lambda: cluster.attempt("pgrep -x until-told").stdout, "the task")
    cluster.run(f"kill -CONT -- -$(cat /run/gpu-metrics/{job}.node1/group)", host="node1")
    cluster.wait_for_our_processes()
    cluster.run("touch done", "alice")
    cluster.settle(job)
    assert "Slurm did not tell the Prolog that it had GPUs" in shown(cluster, job)
    assert cluster.token(job)["cov"] == "0"


def test_a_job_of_which_neither_hook_is_told_is_stored_on_the_plugins_hint(cluster, site):
    marks = "/run/untold-prolog /run/untold-epilog /run/pause-after-prolog"
    site.do(f"touch {marks}", f"rm {marks}")
    job = cluster.submit(ONE_GPU, "true")
    pretender = cluster.submit("-w node1 --export=ALL,SLURM_STEP_GPUS=0", "true")
    cluster.settle(f"{job},{pretender}")
    assert "Slurm did not tell the Prolog that it had GPUs" in shown(cluster, job)
    assert [cluster.token(job)[key] for key in ("gpus", "cov")] == ["1", "0"]
    assert cluster.sacct(pretender, "AdminComment") == [""]


def test_a_job_without_gpus_starts_no_python_and_asks_nobody(cluster, site, accounting):
    python = "/opt/gpu-metrics/bin/python3"
    site.do(f"mv {python} /tmp/python", f"mv /tmp/python {python}")
    jobs = [cluster.submit("-w node1 --gpu-metrics=off", script) for script in ("true", "sleep 2")]
    cluster.settle(",".join(jobs))
    assert (accounting.of_ours(), cluster.syslog()) == ((0, 0), [])
    assert cluster.attempt("ls -d /run/gpu-metrics/[0-9]*", host="node1").stdout == ""


def test_an_ordinary_job_starts_without_a_call_to_the_controller(cluster, site, accounting):
    cluster.run("rm -f /run/gpu-metrics/node/devices.*", host="node1")
    site.start()
    assert accounting.of_ours() == (0, 0)


def test_a_run_whose_prolog_never_ran_is_stored_with_that_reason(cluster, site):
    site.do("touch /run/skip-prolog", "rm /run/skip-prolog")
    job = site.start("-w node1 --gres=gpu:2 --gpu-metrics", measured_s=0)
    cluster.run("sleep 2")
    site.end(job)
    site.assert_unharmed(job, "was not measured: the Prolog of gpu-metrics did not run")
    summary = cluster.summary(job)
    assert summary["job"]["held_s"] == int(cluster.sacct(job, "ElapsedRaw")[0])
    assert [gpu["util_mean_pct"] for gpu in summary["gpus"]] == [None, None]
    assert [cluster.token(job)[key] for key in ("gpus", "cov")] == ["2", "0"]
    assert "did not run for it" in " ".join(cluster.run(f"cat *-{job}.txt", "alice").split())


def test_a_run_with_no_prolog_and_an_untold_epilog_is_stored_if_it_had_gpus(cluster, site):
    marks = "/run/skip-prolog /run/untold-epilog"
    site.do(f"touch {marks}", f"rm {marks}")
    job, gpuless = (cluster.submit(options, "true") for options in (ONE_GPU, "-w node1"))
    cluster.settle(f"{job},{gpuless}")
    assert "the Prolog of gpu-metrics did not run for it" in shown(cluster, job)
    assert [cluster.token(job)[key] for key in ("gpus", "cov")] == ["1", "0"]
    assert cluster.sacct(gpuless, "AdminComment") == [""]


def test_a_job_with_no_prolog_and_no_sign_of_gpus_is_not_stored(cluster, site):
    """Not even when the controller cannot be asked."""
    site.do("touch /run/skip-prolog", "rm /run/skip-prolog")
    site.do("mount --bind /bin/false /usr/bin/scontrol", "umount /usr/bin/scontrol")
    job = cluster.finish("-w node1", "true")
    assert not list(cluster.path(STORE).glob(f"*/*/**/{job}*"))
    assert (cluster.sacct(job, "AdminComment"), cluster.syslog()) == ([""], [])


@pytest.mark.parametrize("missed", [0, 1])
def test_either_run_of_a_requeued_job_can_miss_its_prolog(cluster, site, missed):
    def skip_prolog_if(restart):
        cluster.run(f"{'touch' if restart == missed else 'rm -f'} /run/skip-prolog", host="node1")

    site.callback(cluster.run, "rm -f /run/skip-prolog", host="node1")
    skip_prolog_if(0)
    job = cluster.submit(ONE_GPU, "gpu-load $((SLURM_RESTART_COUNT ? 2 : 999)) 50")
    wait_until(lambda: cluster.gpus["node1"].folder.joinpath("load.0").read_text(), "its load")
    skip_prolog_if(1)
    cluster.run(f"scontrol requeue {job}")
    wait_until(lambda: "PENDING" in cluster.run(f"squeue -h -j {job} -o %T"), "the requeue")
    # Past the second in which its credential expires, when Slurm itself skips the Prolog.
    cluster.run(f"scontrol update job={job} StartTime=now+8")
    cluster.settle(job)
    runs = [cluster.summary(job, options=f"--restart {restart}") for restart in (0, 1)]
    assert [run["job"]["state"] for run in runs] == ["REQUEUED", "COMPLETED"]
    assert [run["totals"]["util_mean_pct"] is None for run in runs] == [missed == 0, missed == 1]
    assert cluster.summary(job)["job"]["restart"] == 1


def test_an_epilog_that_finds_no_sampler_leaves_the_figures_that_were_stored(cluster, site):
    job = site.start(in_store=True)
    # As when the sampler has taken its job for gone.
    hook = f"/run/gpu-metrics/{job}.node1"
    cluster.run(f"echo stop 1<>{hook}/control; rm -r {hook}", host="node1")
    cluster.wait_for_our_processes()
    site.end(job)
    site.assert_true_figures(job)
    site.assert_unharmed(job)


def test_a_run_that_began_under_a_broken_config_is_stored_once_that_is_mended(cluster):
    cluster.configure(mode="fast")
    job, off = (cluster.finish(f"{ONE_GPU} {flag}", BRIEF) for flag in ("", "--gpu-metrics=off"))
    cluster.configure()
    assert cluster.run("gpu-metrics sweep", host="node1") == f"finished job {job}\n"
    assert "had a fault when it began" in shown(cluster, job)
    assert "it opted out" in shown(cluster, off)


def test_show_says_opted_out_of_a_directive_even_when_the_site_has_changed_its_mode(cluster):
    cluster.run(rf"printf '#!/bin/sh\n#SBATCH --gpu-metrics=off\n{BRIEF}\n' >off.sh", "alice")
    job = cluster.run(f"sbatch --parsable {ONE_GPU} off.sh", "alice").strip()
    cluster.settle(job)
    cluster.configure(mode="always")
    assert shown(cluster, job).endswith(": it opted out")


def test_show_does_not_say_opted_out_of_a_job_that_the_hooks_lost(cluster, site):
    site.do("touch /run/skip-prolog /run/skip-epilog", "rm /run/skip-*")
    job = cluster.finish(f"{ONE_GPU} --comment={shlex.quote('x --gpu-metrics=off y')}", "true")
    assert "opted out" not in shown(cluster, job)
    assert "gpu-metrics was not working there" in shown(cluster, job)


def test_retention_removes_the_note_of_an_opt_out(cluster):
    job = cluster.finish(f"{ONE_GPU} --gpu-metrics=off", BRIEF)
    (note,) = cluster.path(STORE).glob(f"*/*/{job}/declined-0.json")
    note.write_text(re.sub(r'"started_at":\d+', '"started_at":1', note.read_text()))
    cluster.configure(retention="300d")
    cluster.run("gpu-metrics sweep")
    assert not note.parent.exists()


def test_a_queued_run_goes_to_the_store_that_the_mended_config_names(cluster):
    cluster.configure(store="/srv/misspelt")
    job = cluster.finish(ONE_GPU, BRIEF)
    cluster.configure()
    assert cluster.run("gpu-metrics sweep", host="node1") == f"finished job {job}\n"
    assert cluster.summary(job)["source"] == "parts"


def test_the_timer_finds_a_slurm_that_is_on_no_usual_path(cluster):
    with Site(cluster) as site:
        site.do(
            "mkdir -p /opt/slurm/{bin,sbin}; cd /usr/bin; mv sacct scontrol squeue /opt/slurm/bin",
            "mv /opt/slurm/bin/* /usr/bin; rm -r /opt/slurm; gpu-metrics install slurm",
        )
        cluster.run("gpu-metrics install slurm --slurm-prefix /opt/slurm")
        unit = cluster.run("cat /etc/systemd/system/gpu-metrics-sweep.service")
        assert 'Environment="PATH=/opt/slurm/sbin:/opt/slurm/bin:' in unit
        assert "SuccessExitStatus" not in unit
        # And so does a root whose own PATH lacks it.
        assert "ok    slurmdbd: it answers" in cluster.attempt("gpu-metrics doctor").stdout


def test_an_epilog_on_a_node_that_the_job_gives_up_does_not_end_its_run(cluster, site):
    site.do("touch /run/skip-prolog", "rm /run/skip-prolog", "node2")
    job = site.start("-N2 --gres=gpu:1", in_store=True)
    cluster.run(f"scontrol update job={job} NumNodes=1; rm -f slurm_job_*")
    wait_until(lambda: f"{job} epilog" in cluster.path("/srv/log/hooks").read_text(), "its Epilog")
    wait_until(lambda: "finish" not in cluster.our_processes(), "its finisher")
    assert not cluster.summary(job)["final"]


def test_show_tells_of_a_last_run_that_left_nothing(cluster, site):
    job = cluster.submit(ONE_GPU, "gpu-load $((SLURM_RESTART_COUNT ? 0 : 999)) 50")
    site.wait_until_measured(job)
    cluster.run(f"scontrol requeuehold {job}")
    cluster.wait_for_our_processes()
    site.do("touch /run/skip-prolog /run/skip-epilog", "rm /run/skip-*")
    cluster.run(f"scontrol release {job}; scontrol update job={job} StartTime=now+7")
    cluster.settle(job)
    assert "last run has no figures: nothing has come from its nodes" in shown(cluster, job)
