"""What the policy and `keep` ask of real Slurm. The jobs go unmeasured, which is quicker."""

import shlex
import time

import pytest

from tests.cluster import wait_until
from tests.controls import RemoteControl

GPU = "-p wide --gres=gpu:1"
POLICY = "/etc/gpu-metrics/policy.yaml"


@pytest.fixture
def control(cluster):
    cluster.configure(mode="off")
    cluster.path(POLICY).write_text("max_keep: 3h\n")
    yield RemoteControl(cluster.run, "/opt/gpu-metrics/bin/python /srv/setup/control.py slurm")
    cluster.path(POLICY).unlink()


def start(cluster, options="", script="sleep 999"):
    job = cluster.submit(f"{GPU} {options}", script)
    cluster.wait_running(job)
    return job


def running(cluster):
    return set(cluster.run("squeue -h -t running -o %i").split())


def comment_of(cluster, job):
    return cluster.run(f"squeue -h -j {job} -o %k").removesuffix("\n")


def test_no_text_of_a_job_forges_a_field_or_a_row(cluster, control):
    forged = shlex.quote("x|\n7|7|N/A|0|0|root|RUNNING\n   MailUser=eve@example.org MailType=END\n")
    texts = f"--job-name={forged} --comment={forged}"
    mailed = cluster.submit(f"{GPU} {texts} -t 90 --mail-user=a@b.org --mail-type=END", "sleep 999")
    plain = cluster.submit(f"-p wide --gres=gpu:3 -N2 {texts}", "sleep 999", "bob")
    without_gpus = cluster.submit("-p wide", "sleep 999")
    cluster.wait_running(f"{mailed},{plain},{without_gpus}")
    jobs = control.jobs()

    fields = ("user", "partition", "gpu_count", "time_limit_s", "is_interactive", "keep", "state")
    assert {name: [job[field] for field in fields] for name, job in jobs.items()} == {
        mailed: ["alice", "wide", 1, 5400, False, None, "RUNNING"],
        plain: ["bob", "wide", 6, None, False, None, "RUNNING"],
    }
    assert jobs[plain]["nodes"] == ["wide1", "wide2"]
    assert jobs[plain]["name"] == shlex.split(forged)[0]
    assert control.call("mail_user", jobs[mailed]) == "a@b.org"
    assert control.call("mail_user", jobs[plain]) is None


def test_the_task_with_the_arrays_own_id_alone_is_told_signalled_and_cancelled(cluster, control):
    script = "trap 'echo saved' USR1; echo up; while :; do sleep 0.2; done"
    array = start(cluster, "--array=1-2", script)

    def output(task):
        file = cluster.path(f"/home/alice/slurm-{array}_{task}.out")
        return file.read_text() if file.exists() else ""

    wait_until(lambda: "up" in output(1) and "up" in output(2), "the scripts")
    job = control.jobs()[f"{array}_2"]
    assert job["id"] == array
    control.call("tell", job, "-a 100% %s warning")
    control.signal(job)
    wait_until(lambda: "saved" in output(2) and "-a 100% %s warning" in output(2), "both to arrive")
    assert control.cancel(job) is None
    assert (running(cluster), output(1)) == ({f"{array}_1"}, "up\n")


def test_only_that_very_run_is_cancelled_and_only_while_it_runs(cluster, control):
    name = start(cluster)
    job = control.jobs()[name]
    for other in ({"restart": 1}, {"submit": job["submit"] - 1}, {"uid": 0}):
        assert control.cancel(job | other) == {"refused": "that run has ended"}
    cluster.run(f"scontrol suspend {name}")
    assert control.cancel(job) == {"refused": "it is now SUSPENDED"}
    wait_until(lambda: control.jobs()[name]["suspended_s"] >= 1, "its suspension to count")
    cluster.run(f"scontrol resume {name}")
    assert running(cluster) == {name}


@pytest.mark.scales
def test_a_requeued_jobs_later_run_is_spared(cluster, control, is_thorough):
    if not is_thorough:
        pytest.skip("it runs with --thorough")
    name = start(cluster, "--requeue")
    first = control.jobs()[name]
    cluster.run(f"scontrol requeue {name}")
    wait_until(lambda: control.jobs().get(name, first)["restart"] == 1, "its second run")
    assert control.cancel(first) == control.signal(first) == {"refused": "that run has ended"}
    assert running(cluster) == {name}


def test_no_part_of_a_heterogeneous_job_is_ended(cluster, control):
    name = start(cluster, f": {GPU}")
    jobs = control.jobs()
    assert set(jobs) == {f"{name}+0", f"{name}+1"}
    for job in jobs.values():
        assert "heterogeneous" in control.cancel(job | {"why_never_ended": None})["refused"]
    assert running(cluster) == set(jobs)


def test_a_session_is_told_on_its_terminal_and_signalled(cluster, control):
    script = "trap 'echo saved; exit' USR1; echo up; while :; do sleep 0.2; done"
    session = cluster.spawn(f"srun {GPU} bash -c {shlex.quote(script)} >seen 2>&1", "alice")
    seen = cluster.path("/home/alice/seen")
    wait_until(lambda: seen.exists() and "up" in seen.read_text(), "the session")
    (job,) = control.jobs().values()
    assert job["is_interactive"]
    control.call("tell", job, "a warning")
    wait_until(lambda: "a warning" in seen.read_text(), "the warning")
    control.signal(job)
    session.wait(60)
    assert "saved" in seen.read_text()


def test_a_keep_joins_the_owners_comment_and_leaves_it_as_it_was(cluster, control):
    own = ' {"team": "a b"}\n+=x '
    reason = 'loading "wéights"; $(x) gpu-metrics-keep=99d\n100%'
    array = start(cluster, f"--array=1-2 --comment={shlex.quote(own)}")
    task = f"{array}_2"
    command = f"gpu-metrics keep {task} --for 2h --reason {shlex.quote(reason)}"
    refused = cluster.attempt(command, "bob")
    assert (refused.returncode, refused.stdout, comment_of(cluster, task)) == (1, "", own)
    cluster.run(command)
    printed = cluster.run(command, "alice")

    jobs = control.jobs()
    length_s, since, kept_reason = jobs[task]["keep"]
    assert (length_s, kept_reason, jobs[f"{array}_1"]["keep"]) == (7200, reason, None)
    until = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(since + 7200))
    assert printed.startswith(f"job {task} is kept until {until}")
    assert comment_of(cluster, task).startswith(f"{own} gpu-metrics-keep=7200s,")
    cluster.run(f"gpu-metrics keep {array} --end", "alice")
    assert comment_of(cluster, task) == comment_of(cluster, f"{array}_1") == own


def test_a_keep_from_submission_can_be_ended_and_none_passes_the_limit(cluster, control):
    name = start(cluster, "--comment=gpu-metrics-keep=90m")
    refused = cluster.attempt(f"gpu-metrics keep {name} --for 4h --reason x", "alice")
    assert (refused.returncode, "at most" in refused.stderr) == (1, True)
    assert control.jobs()[name]["keep"] == [5400, None, ""]
    assert cluster.run(f"gpu-metrics keep {name} --end", "alice") == f"job {name} is not kept\n"
    assert control.jobs()[name]["keep"] is None
