"""`record_format: jobstats`, from a job's end to its record."""

import pytest

from tests.js1 import node, packed, record, unpacked

THEIRS = packed(record(node1=node({"0": 41})))


@pytest.fixture
def site(site):
    site.configure(record_format="jobstats")
    return site


def test_the_record_is_alone_in_its_field_and_has_our_figures(site):
    job = site.finish_job(util_pct=40)
    made = unpacked(site.slurm.comment(job.id))
    assert list(made["nodes"]["node1"]["gpu_utilization"].values()) == [40]
    assert made["gm1"]["util"] == 40
    assert (site.slurm.comment(job.id, "SystemComment"), site.logged) == ("", [])


def test_the_readable_token_can_stay_in_the_other_field(site):
    site.configure(record_field="SystemComment")
    job = site.finish_job(util_pct=40)
    assert unpacked(site.slurm.comment(job.id))["gm1"]["util"] == 40
    assert ",util=40," in site.slurm.comment(job.id, "SystemComment")


def test_a_late_node_revises_it(site):
    job = site.end_job("node[1-2]")
    site.run_finisher(job, "node1")
    assert unpacked(site.slurm.comment(job.id))["nodes"]["node2"] == {}
    site.run_finisher(job, "node2")
    assert unpacked(site.slurm.comment(job.id))["gm1"]["nodes_seen"] == 2


def test_nothing_is_written_where_it_would_lose_its_capitals(site):
    site.slurm.release = "22.05.8"
    job = site.finish_job()
    (line,) = site.logged
    assert "lower case" in line
    assert (site.slurm.comment(job.id), site.queued()) == ("", [])


@pytest.mark.parametrize("record_format", ["gm1", "jobstats"])
def test_jobstats_own_record_stays(site, record_format):
    site.configure(record_format=record_format)
    job = site.end_job()
    site.slurm.set_comment(job.id, THEIRS)
    site.run_finisher(job)
    assert (site.slurm.comment(job.id), site.queued(), len(site.logged)) == (THEIRS, [], 1)


def test_jobstats_may_overwrite_ours_before_it_is_read_back(site):
    job = site.end_job()

    def overwrite(_command):
        if site.slurm.comment(job.id):
            site.slurm.set_comment(job.id, THEIRS)

    site.slurm.before_call = overwrite
    site.run_finisher(job)
    assert site.sweep().is_done
    assert (site.slurm.comment(job.id), site.queued()) == (THEIRS, [])


def test_a_write_that_was_lost_stays_owed(site):
    site.slurm.loses_writes = True
    job = site.finish_job(util_pct=40)
    assert site.queued() == [job.id]
    site.slurm.loses_writes = False
    site.sweep()
    assert unpacked(site.slurm.comment(job.id))["gm1"]["util"] == 40
