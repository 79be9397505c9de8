"""Runs that end with nothing broken: alone, on several nodes, requeued, or under a reused id."""

import json

import pytest

from tests.finish.nodes import HELD_S


def test_every_duty_gets_the_same_summary(site):
    job = site.finish_job(util_pct=40)
    stored = site.summary(job)
    assert stored["totals"]["util_mean_pct"] == site.token(job)["util"] == 40
    assert site.handed(job) == [site.report(job)] == [stored]


def test_it_leaves_nothing_behind_and_logs_nothing(site):
    site.finish_job()
    assert (site.queued(), site.unfinished_in_store(), site.logged) == ([], [], [])


def test_the_summary_has_the_steps_that_accounting_knows(site):
    summary = site.summary(site.finish_job())
    assert [step["name"] for step in summary["steps"]] == ["load", "train"]


def test_the_token_waits_until_accounting_has_heard_of_the_end(site, clock):
    heard_at = clock.time() + 12
    written_at = []
    site.slurm.before_call = lambda command: (
        command[0] == "sacctmgr" and written_at.append(clock.time())
    )
    site.finish_job(accounted_at=heard_at)
    assert written_at == [pytest.approx(heard_at + 1, abs=1)]


def test_a_sweep_with_nothing_owed_calls_nobody(site):
    site.finish_job()
    before = site.slurm.calls("squeue"), site.slurm.calls("sacct")
    assert site.sweep().printed == ""
    assert (site.slurm.calls("squeue"), site.slurm.calls("sacct")) == before


def test_the_first_node_merges_for_all(site):
    job = site.end_job("node[1-3]")
    for node in ("node3", "node2"):
        site.put_checkpoint(job, "node1")
        site.run_finisher(job, node)
    assert site.slurm.calls("squeue") == []
    site.run_finisher(job, "node1")
    assert (site.token(job)["nodes_seen"], len(site.handed(job))) == (3, 1)


def test_a_silent_node_is_waited_for_until_merge_wait(site, clock):
    job, began_s = site.end_job("node[1-2]"), clock.monotonic()
    site.run_finisher(job, "node1")
    assert site.summary(job)["nodes"]["missing"] == ["node2"]
    assert clock.monotonic() - began_s == pytest.approx(60.5, abs=0.6)


def test_a_run_that_waits_for_its_other_nodes_holds_up_no_other(site, clock):
    waiting, alone = site.end_job("node[1-2]"), site.end_job("node1")
    began_s, written_s = clock.monotonic(), {}

    def note(command):
        if command[0] == "sacctmgr":
            written_s[command[5]] = clock.monotonic() - began_s

    site.slurm.before_call = note
    site.run_finisher(waiting, "node1")
    assert written_s[f"jobid={alone.id}"] < 1 < 59 < written_s[f"jobid={waiting.id}"]


def test_a_late_node_puts_every_duty_right(site):
    job = site.end_job("node[1-2]")
    site.run_finisher(job, "node1")
    site.run_finisher(job, "node2")
    assert site.token(job)["nodes_seen"] == site.report(job)["nodes"]["reported"] == 2
    assert [summary["nodes"]["missing"] for summary in site.handed(job)] == [["node2"], []]


def test_a_node_that_comes_during_the_merge_is_not_left_for_sweep(site):
    job = site.end_job("node[1-2]")

    def arrive(command):
        if command[0] == "sacctmgr":
            site.slurm.before_call = lambda _: None
            site.run_finisher(job, "node2")
            site.move_to("node1")

    site.slurm.before_call = arrive
    site.run_finisher(job, "node1")
    assert (site.token(job)["nodes_seen"], site.unfinished_in_store()) == (2, [])


def test_a_part_that_adds_nothing_repeats_no_duty(site):
    job = site.finish_job()
    site.report_file(job).unlink()
    site.put_checkpoint(job, "node1")
    site.configure(merge_wait=0)
    site.slurm.controller = "forgetful"
    assert site.sweep().is_done
    assert (len(site.handed(job)), len(site.slurm.calls("sacctmgr"))) == (1, 1)
    assert not site.report_file(job).exists()


def test_sweep_merges_a_run_whose_only_node_died(site, clock):
    job = site.end_job()
    site.put_checkpoint(job, "node1")
    clock.sleep(61)
    assert site.sweep("login").printed == f"finished job {job.id}\n"
    assert site.report(job)["nodes"]["partial"] == ["node1"]


def test_sweep_leaves_a_running_job_alone(site, clock):
    job = site.end_job(state="RUNNING")
    site.put_checkpoint(job, "node1")
    clock.sleep(61)
    assert (site.sweep("login").printed, site.handed(job)) == ("", [])


def test_a_requeued_runs_token_lands_on_no_row(site, clock):
    first = site.end_job(util_pct=90, state="REQUEUED")
    clock.sleep(HELD_S + 10)
    second = site.end_job(util_pct=10, job_id=first.id, restart=1)
    site.run_finisher(first)
    assert [site.summary(run)["totals"]["util_mean_pct"] for run in (first, second)] == [90, 10]
    assert (site.token(second)["util"], len(site.slurm.calls("sacctmgr"))) == (10, 1)


def states_in_files(site):
    files = site.home.glob("gpu-metrics-*.json")
    return {file.name: json.loads(file.read_text())["job"]["state"] for file in files}


@pytest.mark.parametrize("state", ["REQUEUED", "NODE_FAIL", "PREEMPTED"])
def test_a_run_that_is_followed_by_another_has_files_of_its_own(site, clock, state):
    first = site.end_job(state=state)
    clock.sleep(HELD_S + 10)
    now = int(clock.time())
    site.slurm.add_run(first.id, first.uid, 1, now, now + HELD_S, "node2", state="RUNNING")
    site.run_finisher(first)
    assert states_in_files(site) == {f"gpu-metrics-{first.id}.restart0.json": state}


def test_a_failed_node_that_returns_late_leaves_the_last_runs_files(site, clock):
    first = site.end_job("node2", state="NODE_FAIL")
    clock.sleep(HELD_S + 10)
    site.finish_job(job_id=first.id, restart=1)
    site.slurm.controller = "forgetful"
    site.run_finisher(first, "node2")
    assert states_in_files(site) == {
        f"gpu-metrics-{first.id}.restart0.json": "NODE_FAIL",
        f"gpu-metrics-{first.id}.json": "COMPLETED",
    }


def test_a_failed_run_that_is_the_last_has_the_plain_name(site):
    job = site.finish_job(state="NODE_FAIL")
    assert states_in_files(site) == {f"gpu-metrics-{job.id}.json": "NODE_FAIL"}


def test_a_requeued_run_whose_start_accounting_lost_is_not_taken_for_the_next(site, clock):
    first = site.end_job(state="REQUEUED", lacks_start=True)
    clock.sleep(HELD_S)
    second = site.end_job(job_id=first.id, restart=1)
    site.run_finisher(first)
    jobs = [site.summary(run)["job"] for run in (first, second)]
    assert [(job["state"], job["held_s"]) for job in jobs] == [
        ("REQUEUED", HELD_S),
        ("COMPLETED", HELD_S),
    ]
    assert (jobs[0]["end"], site.queued()) == (jobs[1]["start"], [])


def test_a_job_with_an_earlier_jobs_id_is_a_run_of_its_own(site, clock):
    first = site.finish_job(util_pct=90)
    clock.sleep(HELD_S + 10)
    second = site.finish_job(util_pct=10, job_id=first.id)
    assert [summary["totals"]["util_mean_pct"] for summary in site.handed(second)] == [90, 10]
    assert len(list(site.user_folder(first).glob(f"{first.id}/*"))) == 2
