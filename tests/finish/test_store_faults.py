"""The store goes away, a file in it is damaged, a folder refuses, or the config has a fault."""

import json
import os

import pytest

from gpu_metrics.finish.queued_run import NO_STORE


def test_nothing_is_written_under_a_bare_mount_point(site):
    site.finish_job()
    with site.store_unmounted():
        job = site.finish_job()
        swept = site.sweep()
        assert (os.listdir(site.store), site.queued()) == ([], [job.id])
    assert (swept.is_done, "is it mounted?" in swept.told) == (False, True)


def test_every_run_reaches_the_real_store_once_it_is_back(site):
    site.finish_job()
    with site.store_unmounted():
        jobs = [site.finish_job() for _ in range(7)]
    assert site.sweep().is_done
    assert [site.handed(job) for job in jobs] == [[site.summary(job)] for job in jobs]


def test_a_run_that_owes_its_token_is_not_taken_for_done_while_the_mount_is_away(site):
    site.slurm.accounting = "down"
    job = site.finish_job()
    site.slurm.accounting = "up"
    with site.store_unmounted():
        site.sweep()
        assert (os.listdir(site.store), site.queued()) == ([], [job.id])
    assert (site.sweep().is_done, site.token(job)["gpus"]) == (True, 1)


def test_a_one_node_jobs_owner_gets_her_files_without_the_store(site):
    site.finish_job()
    with site.store_unmounted():
        job = site.finish_job(util_pct=40)
    report = site.report(job)
    assert (report["totals"]["util_mean_pct"], report["notes"]) == (40, [NO_STORE])
    site.sweep()
    assert site.report(job) == site.summary(job)


def test_a_report_made_without_the_store_is_replaced_though_a_full_one_came_before(site):
    site.finish_job()
    job = site.end_job()
    in_the_way = site.user_folder(job) / job.id / f"0-{job.parts['node1']['started_at']}"
    in_the_way.parent.mkdir(parents=True)
    in_the_way.touch()
    site.run_finisher(job)
    in_the_way.unlink()
    with site.store_unmounted():
        site.sweep()
    site.sweep()
    assert site.report(job) == site.summary(job)


def test_a_run_that_the_store_refuses_still_gets_its_files_and_token(site):
    job = site.end_job()
    in_the_way = site.user_folder(job) / job.id / f"0-{job.parts['node1']['started_at']}"
    in_the_way.parent.mkdir(parents=True)
    in_the_way.touch()
    site.run_finisher(job)
    assert (site.report(job)["final"], site.token(job)["gpus"], site.queued()) == (
        True,
        1,
        [job.id],
    )
    in_the_way.unlink()
    assert site.sweep().is_done
    assert (site.handed(job), len(site.slurm.calls("sacctmgr"))) == ([site.summary(job)], 1)


def test_one_users_folder_that_refuses_is_named_and_blocks_no_other_run(site):
    site.configure(report="flag")
    site.finish_job()
    blocked = [site.end_job(uid=4242) for _ in range(7)]
    site.user_folder(blocked[0]).write_text("not a folder")
    site.slurm.accounting = "down"
    site.run_finisher(blocked[0])
    other = site.finish_job()
    site.slurm.accounting = "up"
    swept = site.sweep()
    assert (site.token(other)["gpus"], site.queued()) == (1, [job.id for job in blocked])
    assert (swept.is_done, str(site.user_folder(blocked[0])) in swept.told) == (False, True)


def test_a_damaged_part_is_set_aside_and_named(site):
    job = site.end_job("node[1-2]")
    site.put_checkpoint(job, "node1")
    site.run_finisher(job, "node2")
    part = site.user_folder(job) / f"open/{job.id}.0/node2.part"
    part.write_text("{")
    site.run_finisher(job, "node1")
    assert (site.token(job)["nodes_seen"], site.unfinished_in_store()) == (
        1,
        ["node2.part.damaged"],
    )
    assert str(part) in site.logged[0]


@pytest.mark.parametrize("name", ["summary.json", "parts.json.gz"])
def test_a_damaged_earlier_run_does_not_block_the_next_of_its_id(site, clock, name):
    first = site.finish_job(state="REQUEUED")
    site.summary_file(first).with_name(name).write_text("")
    clock.sleep(700)
    second = site.finish_job(job_id=first.id, restart=1, util_pct=10)
    assert (site.token(second)["util"], site.queued()) == (10, [])


@pytest.mark.parametrize("name", ["summary.json", "parts.json.gz"])
def test_damage_during_an_outage_does_not_cost_the_token(site, name):
    site.slurm.accounting = "down"
    job = site.finish_job(util_pct=40)
    site.summary_file(job).with_name(name).write_text("")
    site.slurm.accounting = "up"
    assert (site.sweep().is_done, site.token(job)["util"]) == (True, 40)


@pytest.mark.parametrize("content", ["", '{"schema":1}', '{"schema":1,"run":5}'])
def test_a_damaged_ledger_is_set_aside_and_everything_is_owed(site, content):
    site.slurm.accounting = "down"
    job = site.finish_job()
    (site.user_folder(job) / f"owed/{job.id}.0").write_text(content)
    site.slurm.accounting = "up"
    assert (site.sweep().is_done, site.token(job)["gpus"]) == (True, 1)
    assert site.unfinished_in_store() == [f"{job.id}.0.damaged"]


def test_a_ledger_of_a_newer_format_is_kept(site):
    site.slurm.accounting = "down"
    job = site.finish_job()
    ledger = site.user_folder(job) / f"owed/{job.id}.0"
    ledger.write_text(json.dumps(json.loads(ledger.read_text()) | {"schema": 2}))
    before = ledger.read_text()
    assert ("has format 2: upgrade" in site.sweep().told, ledger.read_text()) == (True, before)


def test_a_damaged_allocation_is_set_aside_and_the_copy_on_disk_serves(site):
    job = site.end_job()
    job.runs["node1"].allocation_file.write_text("")
    site.run_finisher(job)
    assert (site.token(job)["gpus"], site.queued()) == (1, [])
    assert "allocation.json is damaged" in site.logged[0]


def test_a_report_folder_that_has_gone_is_told_in_the_stored_report_and_blocks_nothing(site):
    job = site.end_job()
    site.home.rmdir()
    site.run_finisher(job)
    assert "could not be written" in site.summary(job)["notes"][0]
    assert (site.handed(job), site.queued()) == ([site.summary(job)], [])


def test_a_typo_in_a_price_costs_only_the_price(site):
    site.configure(price_per_gpu_hour="2,50 EUR")
    job = site.finish_job()
    assert (site.token(job)["gpus"], site.summary(job)["footprint"]) == (1, None)


@pytest.mark.parametrize("key", ["on_summary", "record_field"])
def test_a_duty_whose_key_has_a_fault_waits_until_that_is_mended(site, key):
    sound = site.keys.get(key, "AdminComment")
    site.configure(**{key: 7})
    job = site.finish_job()
    assert (site.report(job)["final"], site.sweep().is_done) == (True, False)
    site.configure(**{key: sound})
    assert (site.sweep().is_done, len(site.handed(job)), site.token(job)["gpus"]) == (True, 1, 1)


def test_retention_keeps_a_run_that_still_owes_something(site, clock):
    site.configure(retention="1d")
    site.slurm.accounting = "down"
    job = site.finish_job()
    clock.sleep(2 * 86400)
    site.sweep()
    assert site.summary_file(job).exists()
