"""What a run's report and token say after the site's policy has noted something of it."""

import pytest

from gpu_metrics.config.reader import load_settings
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.token import summary_from_token
from gpu_metrics.store.notices import RunNotices, remove_notices_of_ended
from tests.finish.nodes import CLUSTER

SEEN = "Its GPU had been idle for 2h."


def post(job, stage, issued_at, **key_changes):
    key = RunKey.of_part(job.parts["node1"])._replace(**{"end": None, **key_changes})
    notice = {"stage": stage, "cause": "idle", "seen": SEEN, "issued_at": issued_at}
    notice["cancel_at"] = issued_at + (0 if stage == "cancelled" else 60)
    RunNotices(load_settings().store_spec(), CLUSTER, key).write(notice)


def tidy():
    remove_notices_of_ended(load_settings().store_spec(), CLUSTER, [])


@pytest.mark.parametrize(
    ("stage", "state", "sentence"),
    [
        ("cancelled", "CANCELLED", "The site's policy cancelled the job."),
        ("signalled", "COMPLETED", "The job ended on a signal from the site's policy."),
        ("signalled", "FAILED", "The job ended on a signal from the site's policy."),
    ],
)
def test_the_report_and_the_token_say_that_the_policy_ended_it(site, clock, stage, state, sentence):
    job = site.end_job(state=state)
    post(job, stage, clock.time() - 5)
    site.run_finisher(job)
    summary = site.summary(job)
    assert summary["verdict"] == {"kind": "failed", "text": f"{sentence} {SEEN}"}
    assert f"{sentence} {SEEN}" in " ".join(site.report_file(job, "txt").read_text().split())
    assert SEEN in site.report_file(job, "html").read_text()
    from_token = summary_from_token(site.token(job), summary["job"] | {"policy": None})
    assert from_token["verdict"]["text"] == f"{sentence} Its GPUs had been idle."


@pytest.mark.parametrize(
    ("stage", "state", "age_s", "key_changes"),
    [
        ("warned", "CANCELLED", 5, {}),
        ("signalled", "TIMEOUT", 5, {}),
        ("signalled", "COMPLETED", 500, {}),
        ("cancelled", "COMPLETED", 5, {}),
        ("cancelled", "CANCELLED", 5, {"submit": 1000, "start": 2000}),
    ],
)
def test_any_other_end_is_not_the_policys(site, clock, stage, state, age_s, key_changes):
    job = site.end_job(state=state)
    post(job, stage, clock.time() - age_s, **key_changes)
    site.run_finisher(job)
    assert site.summary(job)["job"]["policy"] is None
    assert "policy_idle" not in site.token(job)


def test_a_notice_waits_for_its_runs_report_and_then_goes(site, clock):
    job = site.end_job("node[1-2]", state="CANCELLED")
    site.put_checkpoint(job, "node1")
    post(job, "cancelled", clock.time())
    tidy()
    site.run_finisher(job, "node1")
    tidy()
    assert list(site.user_folder(job).glob("open/*")) == []

    site.run_finisher(job, "node2")
    summary = site.summary(job)
    assert (summary["nodes"]["reported"], summary["job"]["policy"]["seen"]) == (2, SEEN)


def test_a_damaged_notice_costs_no_report(site, clock):
    job = site.end_job(state="CANCELLED")
    post(job, "cancelled", clock.time())
    (file,) = site.user_folder(job).glob("open/*.notice")
    file.write_text("{")
    site.run_finisher(job)
    assert site.summary(job)["job"]["policy"] is None
    assert "damaged" in site.logged[0]
