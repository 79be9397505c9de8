"""A job's page and the comparison, through Flask's test client."""

import csv
import io
import json
import os
import re
import time

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.schedulers.slurm import inquiry
from gpu_metrics.web.app import create_app
from tests.query.rows import row
from tests.scenes import HOUR, JULY_1
from tests.web.job_scenes import (
    NAME,
    SEEN,
    START,
    finish,
    form_of,
    notices,
    publish,
    warn,
    words_of,
)

NOW = (START - JULY_1) / HOUR
INSTANCE, OTHER_INSTANCE = "flux-n0-0123abcd", "flux-n1-0123abcd"


def update(client, page):
    address, fields = form_of(page.text, "updating")
    return client.post(address, data=fields)


def test_the_downloads_hold_the_jobs_figures(client, stores):
    finish(stores, "7", util_pct=40)
    summary, table, timeline = (
        client.get(f"/downloads/{k}/7") for k in ("json", "csv", "timeline")
    )

    def utilizations(response, column):
        return {float(line[column]) for line in csv.DictReader(io.StringIO(response.text))}

    assert json.loads(summary.text)["job"]["name"] == NAME
    assert utilizations(table, "util_mean_pct") == utilizations(timeline, "util_pct") == {30, 50}
    assert timeline.headers["Content-Disposition"].endswith("=gpu-metrics-7.timeline.csv")


def test_every_address_has_the_prefix(client, stores):
    publish(stores, "7")
    warn(stores, "7")
    html = client.get("/jobs/7", base_url="http://localhost/pun/sys/app").text
    assert html.count('="/') == html.count('="/pun/sys/app/') > 5


@pytest.mark.parametrize(
    "text", ["summary.json", "last", "9" * 30, "7.restart3", "<b>", "0", "%00"]
)
def test_an_address_is_only_ever_an_id(client, stores, tmp_path, text):
    finish(stores, "7")
    (tmp_path / "summary.json").write_bytes(client.get("/downloads/json/7").data)
    page = client.get(f"/jobs/{text}")
    assert (page.status_code, "There is no job" in page.text, "<b>" in words_of(page.text)) == (
        404,
        True,
        text == "<b>",
    )


def test_another_users_job_is_like_one_that_does_not_exist(client, stores, accounting, monkeypatch):
    monkeypatch.setattr(Settings, "caller_reads_all_jobs", lambda _: False)
    publish(stores, "7")
    _, fields = form_of(client.get("/jobs/7").text, "updating")
    fields |= {"length": "1h", "reason": "x"}

    def answers(name):
        reads = [f"/jobs/{name}", f"/compare?run=7&run={name}"]
        reads += [f"/downloads/{kind}/{name}" for kind in ("json", "csv", "timeline")]
        posts = [client.post(f"/{path}/{name}", data=fields) for path in ("updates", "keep")]
        return [(each.status_code, each.text) for each in (*map(client.get, reads), *posts)]

    names = ("8", "8.restart0", "9", "9_1")
    absent = list(map(answers, names))
    other = os.getuid() + 1
    accounting += [
        row("8", 0, 1, uid=other),
        row("9", 0, uid=other, display_id="9_1", array_id="9"),
    ]
    assert list(map(answers, names)) == absent
    assert {status for each in absent for status, _ in each} == {404}


def test_her_own_job_without_figures_says_why(client, stores, accounting):
    finish(stores, "7")
    accounting.append(row("8", 0, state="PENDING", start=None))
    words = words_of(client.get("/jobs/8").text)
    assert "Job 8 has no figures: it is still pending. Load this page again once" in words
    assert "has nothing of its run 1." in client.get("/jobs/8.restart0").text


def test_a_store_that_has_gone_is_not_taken_for_a_missing_job(client, stores, edit_settings):
    edit_settings(store=stores.settings.store / "not" / "mounted")
    page = client.get("/jobs/7")
    assert (page.status_code, "The store cannot be read" in page.text) == (503, True)


def test_an_update_in_a_new_app_keeps_what_the_scheduler_said(stores, monkeypatch):
    def new_client():
        return create_app(lambda: stores.settings, secret=b"lasting").test_client()

    facts = [JobFacts(name=NAME, state="RUNNING", start=START)]
    monkeypatch.setattr(inquiry, "facts_so_far", lambda _: facts.pop())
    publish(stores, "7", util_pct=40)
    page = new_client().get("/jobs/7")
    publish(stores, "7", util_pct=70)
    words = words_of(update(new_client(), page).text)
    assert [text in words for text in (NAME, "RUNNING", "70% mean utilization")] == [True] * 3


def test_an_arrays_updates_count_its_tasks_until_the_last_has_ended(
    client, stores, accounting, monkeypatch
):
    def task(number):
        return {"display_id": f"20_{number}", "array_id": "20"}

    finish(stores, "21", util_pct=20, **task(1))
    publish(stores, "20", util_pct=60)
    accounting += [row("21", NOW, NOW + 1, gpus=2, **task(1)), row("20", NOW, gpus=2, **task(2))]
    monkeypatch.setattr(inquiry, "facts_so_far", lambda _: accounting[1].facts)
    page = client.get("/jobs/20")
    accounting.clear()
    publish(stores, "20", util_pct=80)
    running = update(client, page)
    finish(stores, "20", util_pct=40, **task(2))
    ended = update(client, running)
    for each, mean in ((page, 40), (running, 50), (ended, 30)):
        assert f"in 2 tasks Used{' so far' * (each is not ended)} {mean}%" in words_of(each.text)
    assert 'id="updating"' not in ended.text


def test_a_warning_tells_what_was_seen_and_the_time_left(client, stores):
    publish(stores, "7")
    warn(stores, "7")
    top, _ = client.get("/jobs/7").text.split("<h1>")
    assert re.search(f"may cancel it in 2[45]m([0-9]+s)?. {SEEN}", words_of(top))


def test_a_keep_that_the_policy_has_granted_is_shown(client, stores):
    publish(stores, "7")
    grant = {"since": START, "until": time.time() + 2 * HOUR, "used_before_s": 0}
    notices(stores, "7").write_grant(grant | {"is_asked_for": True})
    until = time.strftime("%Y-%m-%d %H:%M", time.gmtime(grant["until"]))
    assert f"kept until {until} UTC, which is 2h from now" in client.get("/jobs/7").text


@pytest.mark.parametrize(
    ("length", "reason", "why"),
    [("4h", "x", "kept for 3h at most"), ("soon", "x", "choose how long"), ("1h", " ", "a reason")],
)
def test_a_keep_that_is_refused_says_why(
    client, stores, edit_settings, tmp_path, length, reason, why
):
    edit_settings(file=tmp_path / "config.yaml")
    (tmp_path / "policy.yaml").write_text("max_keep: 3h\n")
    publish(stores, "7")
    warn(stores, "7")
    address, fields = form_of(client.get("/jobs/7").text, "keep")
    page = client.post(address, data=fields | {"length": length, "reason": reason})
    assert page.status_code == 409
    assert why in words_of(page.text).partition("The job was not kept: ")[2].partition(".")[0]


def test_a_sites_own_report_does_not_hide_a_warning(client, stores, edit_settings, tmp_path):
    edit_settings(templates=tmp_path)
    (tmp_path / "report.html.j2").write_text("<p>{{ job.id }}")
    publish(stores, "7")
    warn(stores, "7")
    assert "Keep this job" in client.get("/jobs/7").text


def test_a_flux_job_is_found_by_its_instance(client, stores):
    for instance, util_pct in ((INSTANCE, 50), (OTHER_INSTANCE, 20)):
        stores.finished("flux", instance, str(1 << 40), util_pct=util_pct)
    page = client.get(f"/jobs/{INSTANCE}/{1 << 40}")
    assert "50% mean utilization" in words_of(page.text)


@pytest.mark.parametrize("count", [0, 1, 9])
def test_a_comparison_states_its_limits(client, count):
    page = client.get("/compare", query_string={"run": list(range(1, count + 1))})
    assert (page.status_code, f"2 to 8 runs, and you chose {count}" in page.text) == (400, True)


def test_an_array_is_compared_without_a_curve(client, stores):
    finish(stores, "7")
    finish(stores, "21", util_pct=20, display_id="20_1", array_id="20")
    words = words_of(client.get("/compare?run=20&run=7").text)
    assert ("no curves for 20." in words, "Utilization 20% 50%" in words) == (True, True)
