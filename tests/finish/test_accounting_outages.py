"""slurmdbd and slurmctld fail, in each way that they have been seen to."""

import itertools
import json
import os

import pytest

from gpu_metrics.finish.site_store import NO_ACCOUNTING
from tests.finish.fake_slurm import captured
from tests.finish.nodes import CLUSTER

DAY_S = 86400
OUTAGES = ["down", "hung"]


def step_names(summary):
    return [step["name"] for step in summary["steps"]]


@pytest.mark.parametrize("outage", OUTAGES)
def test_during_an_outage_all_but_the_token_is_delivered(site, outage):
    site.slurm.accounting = outage
    job = site.finish_job()
    assert site.handed(job) == [site.report(job)] == [site.summary(job)]
    assert (site.summary(job)["job"]["state"], site.token(job)) == ("COMPLETED", None)


def test_a_summary_without_accounting_says_so_and_guesses_nothing(site):
    site.slurm.accounting = "down"
    summary = site.summary(site.finish_job())
    assert (summary["notes"], summary["job"]["interactive"]) == ([NO_ACCOUNTING], None)


@pytest.mark.parametrize("outage", OUTAGES)
@pytest.mark.parametrize("host", ["node1", "login"])
def test_afterwards_every_duty_gets_the_corrected_revision(site, outage, host):
    site.slurm.accounting = outage
    job = site.finish_job(util_pct=40)
    site.slurm.accounting = "up"
    assert site.sweep(host).printed == f"finished job {job.id}\n"
    corrected = site.summary(job)
    assert (step_names(corrected), corrected["notes"]) == (["load", "train"], [])
    assert site.handed(job)[1:] == [site.report(job)] == [corrected]
    assert (site.token(job)["util"], site.unfinished_in_store()) == (40, [])


def test_a_row_that_has_its_state_and_not_yet_its_end_or_steps_is_not_final(site):
    site.slurm.accounting = "catching up"
    job = site.finish_job()
    site.slurm.accounting = "up"
    site.sweep()
    assert step_names(site.report(job)) == ["load", "train"]


def test_the_next_job_on_the_node_brings_the_token_too(site):
    site.slurm.accounting = "down"
    job = site.finish_job()
    site.slurm.accounting = "up"
    site.finish_job()
    assert (site.token(job)["gpus"], site.queued()) == (1, [])


def test_retries_during_the_outage_store_and_send_nothing_again(site):
    site.slurm.accounting = "down"
    job = site.finish_job()
    written = site.summary_file(job).stat().st_ino
    assert [site.sweep(host).is_done for host in ("node1", "login")] == [False, False]
    assert (site.summary_file(job).stat().st_ino, len(site.handed(job))) == (written, 1)
    assert ["stays queued: sacct failed" in line for line in site.logged] == [True]


def test_the_node_writes_the_corrected_files_that_another_host_cannot(site):
    site.slurm.accounting = "down"
    job = site.finish_job()
    site.slurm.accounting = "up"
    site.home.rename(site.folder / "not-mounted-on-login")
    assert site.sweep("login").is_done
    (site.folder / "not-mounted-on-login").rename(site.home)

    site.slurm.accounting = "down"
    assert site.sweep("node1").is_done
    assert (site.report(job), site.queued()) == (site.summary(job), [])
    assert step_names(site.report(job)) == ["load", "train"]


def test_with_no_record_wanted_and_no_route_a_run_ends_and_the_queue_empties(site):
    site.configure(record_field="none")
    site.slurm.accounting = "down"
    job = site.finish_job()
    assert (site.queued(), len(site.handed(job)), site.logged) == ([], 1, [])
    swept = site.sweep()
    assert (swept.is_done, swept.printed, swept.told) == (True, "", "")


def test_with_no_record_wanted_the_steps_still_come_when_accounting_does(site):
    site.configure(record_field="none")
    site.slurm.accounting = "down"
    job = site.finish_job()
    site.slurm.accounting = "up"
    site.sweep("login")
    assert (step_names(site.report(job)), site.token(job)) == (["load", "train"], None)


def test_with_no_record_wanted_the_steps_are_given_up_after_a_day(site, clock):
    site.configure(record_field="none")
    site.slurm.accounting = "down"
    site.finish_job()
    clock.sleep(DAY_S + 1)
    site.sweep()
    assert site.unfinished_in_store() == []
    assert ["no steps or CPU use, given up" in line for line in site.logged] == [True]


@pytest.mark.parametrize(("after_s", "is_given_up"), [(7 * DAY_S - 60, False), (7 * DAY_S, True)])
def test_a_token_is_given_up_after_a_week_and_that_is_logged(site, clock, after_s, is_given_up):
    site.slurm.accounting = "down"
    site.finish_job()
    clock.sleep(after_s)
    assert site.sweep().is_done == (site.queued() == []) == is_given_up
    assert any("no token, given up after 7 d" in line for line in site.logged) == is_given_up


def test_a_token_that_sacctmgr_only_claims_to_have_written_stays_owed(site):
    site.slurm.loses_writes = True
    job = site.finish_job()
    assert (site.queued(), "does not have it" in site.logged[0]) == ([job.id], True)
    site.slurm.loses_writes = False
    site.sweep()
    assert (site.token(job)["gpus"], len(site.handed(job))) == (1, 1)


def test_any_one_failed_call_costs_nothing_for_good(site):
    for failing in itertools.count():
        calls = itertools.count()

        def fail_one(_command, calls=calls, failing=failing):
            state = "down" if next(calls) == failing else "up"
            site.slurm.accounting = site.slurm.controller = state

        site.slurm.before_call = fail_one
        job = site.finish_job(submit_line="salloc")
        if next(calls) <= failing:
            break
        site.slurm.before_call = lambda _: None
        site.slurm.accounting = site.slurm.controller = "up"
        assert site.sweep().is_done
        report = site.report(job)
        assert (step_names(report), report["job"]["interactive"]) == (["load", "train"], True)
        assert (site.token(job)["gpus"], site.handed(job)[-1]) == (1, report)
    # One of the controller, and of accounting: the row, its steps, the field, the write, the proof.
    assert failing == 6


def test_a_hung_slurmdbd_costs_a_whole_queue_one_time_limit(site, clock):
    site.slurm.accounting = "hung"
    jobs = [site.end_job() for _ in range(6)]
    began_s = clock.monotonic()
    site.run_finisher(jobs[0])
    assert [len(site.handed(job)) for job in jobs] == [1] * 6
    assert clock.monotonic() - began_s == pytest.approx(30, abs=1)


def test_without_the_controller_no_token_is_risked_on_a_row_that_may_be_a_later_runs(site):
    site.slurm.controller = "down"
    job = site.finish_job()
    assert (step_names(site.report(job)), site.token(job)) == (["load", "train"], None)
    site.slurm.controller = "up"
    assert (site.sweep().is_done, site.token(job)["gpus"]) == (True, 1)


def test_a_run_outlasts_both_daemons_and_the_controllers_memory(site, clock):
    site.slurm.controller = site.slurm.accounting = "down"
    job = site.finish_job()
    clock.sleep(DAY_S)
    site.slurm.controller, site.slurm.accounting = "forgetful", "up"
    site.sweep()
    assert (site.report(job)["job"]["state"], site.token(job)["gpus"]) == ("COMPLETED", 1)


def test_a_row_that_comes_late_still_gets_its_token(site, clock):
    job = site.finish_job(accounted_at=clock.time() + 3600)
    assert (len(site.handed(job)), site.token(job)) == (1, None)
    clock.sleep(3600)
    assert (site.sweep().is_done, site.token(job)["gpus"]) == (True, 1)


def test_a_cluster_without_accounting_owes_nothing(site):
    site.slurm.accounting = "disabled"
    job = site.finish_job()
    assert (site.report(job)["job"]["state"], site.report(job)["notes"]) == ("COMPLETED", [])
    assert (site.queued(), site.unfinished_in_store(), site.logged) == ([], [], [])


def test_a_field_that_is_anothers_is_left_alone_and_not_tried_again(site):
    job = site.end_job()
    site.slurm.set_comment(job.id, "JS1:abc")
    site.run_finisher(job)
    assert (site.slurm.comment(job.id), site.queued()) == ("JS1:abc", [])
    assert ["no token in AdminComment" in line for line in site.logged] == [True]


def test_nodes_with_no_route_do_not_take_the_timers_turn_from_a_host_that_has_one(site):
    site.configure(record_field="none")
    site.slurm.accounting = "down"
    job = site.finish_job()
    site.sweep("node1", is_timer=True)
    site.slurm.accounting = "up"
    assert site.sweep("login", is_timer=True).printed == f"finished job {job.id}\n"


def test_collect_gpu_jobs_sends_the_corrected_revision_too(site, gpu_metrics):
    # The collector's host has no accounting, so it does not hold the first one back for its row.
    sacct = site.folder / "sacct"
    sacct.write_text(f"#!/bin/sh\necho '{captured('accounting_disabled')['stderr']}' >&2; exit 1")
    sacct.chmod(0o755)

    def collect():
        options = ["--once", "--cluster", CLUSTER, "--state-file", site.folder / "cursor"]
        variables = {
            "PATH": str(site.folder),
            "GPU_METRICS_CONFIG": os.environ["GPU_METRICS_CONFIG"],
        }
        printed = gpu_metrics("collect", "gpu_jobs", *options, **variables).stdout
        return [json.loads(line)["summary"] for line in printed.splitlines()]

    site.slurm.accounting = "down"
    job = site.finish_job()
    assert collect() == [site.summary(job)]
    site.slurm.accounting = "up"
    site.sweep()
    assert [collect(), collect()] == [[site.summary(job)], []]
