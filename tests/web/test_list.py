"""The list of a user's jobs."""

import os
import re
import shutil
import time

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import RunKey
from gpu_metrics.query.listing import gathering
from gpu_metrics.store.notices import RunNotices
from gpu_metrics.web import job_list
from tests.query import rows as slurm
from tests.scenes import HOUR, JULY_1, gpu, run_of
from tests.web.listing import links, row, tickable, titles, words

DAY = 24 * HOUR
NOON = JULY_1 + 12 * HOUR  # of a Tuesday


@pytest.fixture
def three(stores):
    stores.finished("slurm", "c", "1", name="Alpha", util_pct=95, start=NOON, account="bio")
    stores.finished("slurm", "c", "2", name="beta", util_pct=20, start=NOON + DAY, held_s=2 * HOUR)
    stores.finished("slurm", "c", "3", name="alpha two", state="FAILED", start=NOON + 7 * DAY)


def test_a_job_has_its_verdict_hours_and_link(client, three):
    second = row(client.get("/"), "2")
    assert re.search(r"^2 beta 1 GPU for 2h Poor .* 1\.6 20% 2 \d Jul 2025", words(second))
    assert links(second) == ["/jobs/2"]


def test_the_curve_follows_the_load(client, stores):
    stores.keep(*run_of([gpu((HOUR, 0), (HOUR, 80))]))
    depths = list(map(int, re.findall(r"V(\d+)h1", row(client.get("/"), "7"))))
    assert (set(depths[:22]), set(depths[26:])) == ({100}, {20})


def test_running_jobs_come_first(client, stores, accounting):
    stores.unfinished("slurm", "c", "1", start=JULY_1)
    accounting.append(slurm.row("1", 0))
    stores.finished("slurm", "c", "2", start=JULY_1 + DAY)
    page = client.get("/")
    assert titles(page) == ["1", "2"]
    assert "Running" in row(page, "1")
    assert "<svg" in row(page, "1")


def test_the_scheduler_adds_only_what_the_store_lacks(client, stores, accounting):
    stores.finished("slurm", "c", "1")
    accounting += [slurm.row("1", 0, 1), slurm.row("2", 2, 3)]
    page = client.get("/?since=2025-06-01")
    assert titles(page) == ["2", "1"]
    assert "Not measured" in row(page, "2")


def test_a_run_in_both_stores_is_listed_once(client, stores):
    for personal in (False, True):
        stores.finished("flux", "flux-a-0123abcd", "1234567", personal=personal)
    assert len(titles(client.get("/"))) == 1


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("", "321"),
        ("q=ALPHA", "31"),
        ("q=two+alpha", "3"),
        ("verdict=good", "1"),
        ("verdict=failed", "3"),
        ("account=BIO", "1"),
        ("account=-", "32"),
        ("since=2025-07-02&until=2025-07-05", "2"),
        ("node=n0&since=2025-07-05", "3"),
        ("model=other&since=2025-01-01", ""),
        ("cause=stalled", ""),
        ("sort=oldest", "123"),
        ("sort=unused", "231"),
        ("sort=most-used", "132"),
        ("sort=name", "132"),
    ],
)
def test_the_address_filters_and_sorts(client, three, query, expected):
    assert titles(client.get(f"/?{query}")) == list(expected)


def test_pages_keep_the_filters_and_the_prefix(client, three, monkeypatch):
    monkeypatch.setattr(job_list, "PAGE_ROWS", 1)
    page = client.get("/?q=alpha&sort=oldest", base_url="http://localhost/pun/sys/app")
    assert titles(page) == ["1"]
    assert "/pun/sys/app/?q=alpha&sort=oldest&page=2" in links(page.text)
    assert all(link.startswith("/pun/sys/app/") for link in links(page.text))
    assert titles(client.get("/?q=alpha&sort=oldest&page=2")) == ["3"]


def test_the_weeks_add_up(client, three):
    page = client.get("/").text
    assert "Week of 30 Jun 2025: 1.35 GPU-hours used, 1.65 unused and 0.00 not measured" in page
    assert "Week of 7 Jul 2025: 0.50 GPU-hours used, 0.50 unused" in page
    assert "/?since=2025-07-07&until=2025-07-14" in links(page)


def test_the_best_change_is_that_with_the_most_hours_of_late(client, stores):
    def add(job_id, start, *gpus):
        stores.keep(*run_of(list(gpus), job={"id": job_id}, start=start))

    add("1", NOON - 40 * DAY, gpu((HOUR, 95), (90 * HOUR, 0)))
    add("2", NOON, gpu((HOUR, 95), (5 * HOUR, 0)))
    for job_id in "3456":
        add(job_id, NOON, gpu((2 * HOUR, 95)), gpu((2 * HOUR, 0), mem_mib=0))
    box = client.get("/").text.partition('class="saving"')[2].partition("</section>")[0]
    assert "save up to 8 GPU-hours" in words(box)
    assert sorted(titles(client.get(links(box)[-1]))) == list("3456")


def test_an_array_is_one_row_that_opens(client, stores):
    for task in range(3):
        details = {"array_id": "10", "display_id": f"10_{task}", "util_pct": 20 if task else 95}
        stores.finished("slurm", "c", str(10 + task), **details)
    page = client.get("/")
    assert titles(page) == ["10"]
    assert "Array: list 3 tasks 1 good , 2 poor 1.65 45% 3" in words(row(page, "10"))
    assert titles(client.get(links(row(page, "10"))[1])) == ["10_2", "10_1", "10_0"]


def test_each_run_has_a_name_that_finds_it(client, stores):
    stores.finished("slurm", "c", "5", state="REQUEUED", name="first try")
    stores.finished("slurm", "c", "5", restart=1, start=JULY_1 + DAY, name="second try")
    for days, cluster in enumerate(("flux-a-0123abcd", "flux-b-0123abcd"), 2):
        stores.finished("flux", cluster, "1234567", start=JULY_1 + days * DAY, name=f"in {cluster}")
    chosen = tickable(client.get("/"))
    assert chosen[2:] == ["5.restart1", "5.restart0"]
    compared = words(client.get("/compare", query_string={"run": chosen}).text)
    assert re.search("in flux-b.*in flux-a.*second try.*first try", compared)


def test_a_warned_job_has_a_sign_that_no_filter_hides(client, stores):
    now = time.time()
    for job_id in "12":
        stores.unfinished("slurm", "c", job_id, start=now - HOUR)
    key = RunKey("1", os.getuid(), 0, None, now - HOUR, None)
    notice = {"stage": "warned", "cause": "idle", "seen": "Idle.", "issued_at": now}
    notices = RunNotices(stores.settings.store_spec(), "c", key)
    notices.write(notice | {"cancel_at": now + 2.51 * HOUR})
    page = client.get("/")
    assert "Warned: may be cancelled in 2h" in row(page, "1")
    assert "Warned" not in row(page, "2")
    assert "has warned 1 running job: 1" in words(client.get("/?q=nothing").text)


def test_a_user_with_no_jobs_is_told_how_to_get_some(client, stores, accounting):
    (stores.settings.store / "c").mkdir()
    page = client.get("/")
    assert page.status_code == 200
    assert "You have no GPU jobs yet" in page.text


def test_a_search_with_no_match_offers_the_whole_list(client, three):
    page = client.get("/?q=gamma").text.partition("No job matches")[2]
    assert links(page) == ["/"]


def test_a_page_past_the_end_offers_the_last(client, three):
    page = client.get("/?q=alpha&page=" + "9" * 100)
    assert page.status_code == 404
    assert links(page.text.partition("There is no such page")[2]) == ["/?q=alpha&page=1"]


@pytest.mark.parametrize(
    "query",
    [
        *("page=0", "page=x", "page=²", "sort=size", "verdict=<b>", "cause=luck", "since=soon"),
        *("since=9999-12-31", "until=1900-01-01", "since=1d&until=2d", "user=%00"),
        pytest.param("q=" + "x" * 201, id="long"),
    ],
)
def test_a_bad_parameter_is_named(client, query):
    page = client.get(f"/?{query}")
    assert page.status_code == 400
    assert f'Its "{query.partition("=")[0]}" is' in words(page.text)


def test_a_store_that_has_gone_is_not_taken_for_an_empty_one(client, stores, three):
    assert titles(client.get("/"))
    shutil.rmtree(stores.settings.store)
    page = client.get("/")
    assert page.status_code == 503
    assert "The store cannot be read" in page.text


@pytest.mark.parametrize("path", ["/?user=*", "/?user=bin", "/fleet", "/fleet/users.csv", "/nodes"])
def test_others_jobs_are_only_for_readers(client, three, monkeypatch, path):
    monkeypatch.setattr(Settings, "caller_reads_all_jobs", lambda _: False)
    assert client.get(path).status_code == 403
    assert not {"/fleet", "/nodes"} & set(links(client.get("/").text))


def test_too_many_of_everybodys_runs_are_cut_and_that_is_said(client, three, monkeypatch):
    monkeypatch.setattr(gathering, "MOST_SURVEYED", 2)
    page = client.get("/?user=*&since=2025-01-01")
    assert titles(page) == ["3", "2"]
    assert "1 that left the least unused" in page.text
