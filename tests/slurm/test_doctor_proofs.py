"""`doctor` on the evidence of jobs and writes: with --job, and by a node's recent jobs."""

import re

import pytest

from tests.cluster import STORE, wait_until
from tests.slurm.test_doctor import doctor, failures

ON_NODE1 = "--job --sbatch '-w node1'"
STEPS = ["job-submit", "job-start", "job-sampler", "job-summary", "job-token"]


def steps(found):
    return [key for key in found if " job-" in key]


@pytest.mark.parametrize(("user", "mode"), [("root", "opt-out"), ("alice", "opt-in")])
def test_a_job_is_followed_to_its_token(cluster, user, mode):
    cluster.configure(mode=mode)
    found = doctor(cluster, "--job", "node2", user)
    assert (steps(found), failures(found)) == ([f"ok {step}" for step in STEPS], set())
    job = found["ok job-submit"].split()[2]
    assert cluster.sacct(job, "State") == ["COMPLETED"]
    assert cluster.sacct(job, "AdminComment")[0] in found["ok job-token"]


def test_a_refused_job_is_the_first_step(cluster):
    found = doctor(cluster, "--job --sbatch '-p nowhere'")
    assert steps(found) == ["fail job-submit"]
    assert "nvalid partition" in found["fail job-submit"]


def test_a_job_that_stays_queued_is_cancelled(cluster):
    found = doctor(cluster, "--job --sbatch=--hold --wait 1s")
    assert "JobHeld" in found["fail job-start"]
    assert cluster.run("squeue -h") == ""


def test_a_prolog_that_does_not_run_is_named(cluster, site):
    site.do("touch /run/skip-prolog", "rm /run/skip-prolog")
    found = doctor(cluster, f"{ON_NODE1} --wait 20s")
    assert "the Prolog of gpu-metrics did not run" in found["fail job-sampler"]


def test_a_gpu_that_cannot_be_read_is_named(cluster):
    cluster.gpus["node1"].set_traits(next(iter(cluster.gpus["node1"].cards)), "mismatch")
    assert "do not match" in doctor(cluster, ON_NODE1, "login")["fail job-sampler"]


def test_a_token_that_is_not_written_is_named(cluster, site):
    site.do("mount --bind /bin/true /usr/bin/sacctmgr", "umount /usr/bin/sacctmgr")
    found = doctor(cluster, f"{ON_NODE1} --wait 30s", "login")
    assert steps(found)[-2:] == ["ok job-summary", "fail job-token"]


def test_a_node_whose_jobs_go_unmeasured_fails_until_one_is_proved(cluster, site):
    site.do("touch /run/skip-prolog /run/skip-epilog", "rm /run/skip-*")
    job = cluster.finish("-w node1 --gres=gpu:1", "true")
    recent = "sacct -nX --allusers --nodelist=node1 --starttime=now-60 -o JobID,AllocTRES%99,State"
    wait_until(lambda: re.search(rf"(?m)^{job} .*gpu.*COMPLETED", cluster.run(recent)), "its row")
    assert f"job {job}: nothing from this node is in the store" in doctor(cluster)["fail jobs"]
    site.mend()
    assert "jobs" not in failures(doctor(cluster, ON_NODE1))


def test_jobs_that_were_measured_or_opted_out_are_no_fault(cluster):
    for flag in ("", "--gpu-metrics=off"):
        cluster.finish(f"-p split --gres=gpu:1 {flag}", "gpu-load 1 50")
    assert "fail jobs" not in doctor(cluster, host="node3")


def test_a_store_that_squashed_root_cannot_write_fails(cluster, site):
    cluster.run("mkdir -p /srv/squashed/store /srv/mounted")
    cluster.configure(store="/srv/mounted/store")
    site.do(
        "python3 /srv/setup/squashing_fs.py /srv/squashed /srv/mounted", "umount -l /srv/mounted"
    )
    assert "root cannot write in /srv/mounted/store" in doctor(cluster)["fail store"]


def test_the_trial_write_leaves_nothing(cluster):
    before = cluster.run(f"find {STORE}")
    assert "a trial write succeeded" in doctor(cluster)["ok store"]
    assert cluster.run(f"find {STORE}") == before


def test_another_program_named_flux_does_not_fail_a_slurm_site(cluster, site):
    site.do("ln -s /bin/true /usr/local/bin/flux", "rm /usr/local/bin/flux")
    lines = cluster.attempt("gpu-metrics doctor").stdout.splitlines()
    assert [line.split()[0] for line in lines if line[6:].startswith("flux")] == ["note"]
