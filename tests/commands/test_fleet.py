"""`fleet` and `demo --fleet`: the page in Chromium, its CSV files, and who may read them."""

import csv
import grp
import json
import os
import stat
import time
from collections import Counter, defaultdict
from datetime import datetime

import pytest
from click.testing import CliRunner

from gpu_metrics.cli.demo import demo
from gpu_metrics.cli.fleet import fleet
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.model.unused import CAUSES
from gpu_metrics.query import simulated
from gpu_metrics.query.fleet import survey_fleet
from gpu_metrics.query.selection import Selection
from gpu_metrics.report.fleet.page import fleet_page
from tests import scenes
from tests.browser import DESKTOP, PHONE
from tests.scenes import HOUR, JULY_1, gpu

DAY = 24 * HOUR
JULY = ("--since", "2025-07-01", "--until", "2025-08-01")
TABLES = ("totals", "time", "causes", "users", "accounts", "partitions", "models", "jobs", "nodes")
CELLS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"


class Demo:
    """The demo's folder, and the summaries of its store, which is gone by now."""

    def __init__(self, folder, summaries):
        self.folder, self.summaries = folder, summaries
        middle = datetime.fromisoformat(rows_in(folder, "time")[0]["day"]).timestamp()
        self.recent = [each for each in summaries if ended(each).timestamp() >= middle]
        self.earlier = [each for each in summaries if ended(each).timestamp() < middle]


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    folder, summaries, fill_store = tmp_path_factory.mktemp("demo"), [], simulated.fill_store

    def fill_and_read(*arguments):
        settings = fill_store(*arguments)
        files = settings.store.glob("*/*/[0-9]*/*/summary.json")
        summaries.extend(json.loads(file.read_text()) for file in {f.resolve() for f in files})
        return settings

    for program in ("sacct", "squeue", "scontrol", "flux"):
        (folder / program).write_text(f"#!/bin/sh\n: > {folder}/asked\n")
        (folder / program).chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simulated, "fill_store", fill_and_read)
        patch.setenv("PATH", str(folder))
        done = CliRunner().invoke(demo, ["--fleet", "--output", folder], catch_exceptions=False)
    assert done.output.splitlines()[-1] == f"{folder}/index.html"
    return Demo(folder, summaries)


@pytest.fixture
def opened(page_on):
    """Nothing may be fetched, logged, thrown or popped up."""
    page_of, events = page_on
    events.clear()

    def open_page(folder, device=DESKTOP):
        page = page_of(device)
        page.emulate_media(media="screen", color_scheme="light")
        page.set_viewport_size(device["viewport"])
        page.goto((folder / "index.html").as_uri())
        return page

    yield open_page
    assert events == []


@pytest.fixture
def site(tmp_path, environ, monkeypatch):
    """Runs `fleet` in this process, on a store with no scheduler."""
    for name, value in (environ | {"PATH": str(tmp_path), "TZ": "UTC"}).items():
        monkeypatch.setenv(name, value)
    time.tzset()
    with open(environ["GPU_METRICS_CONFIG"], "a") as config:
        config.write(f"state_dir: {tmp_path}/state\n")

    def write_page(*options, config=""):
        with open(environ["GPU_METRICS_CONFIG"], "a") as file:
            file.write(config)
        folder = tmp_path / "page"
        done = CliRunner().invoke(fleet, [*options, "--output", folder], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return folder

    yield write_page
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def stored(tmp_path):
    ids = iter(range(1, 100))

    def store(*stretches, day=2, user="user1", uid=0, partition="p", model="X", **facts):
        job = {"id": str(next(ids)), "user": user, "partition": partition}
        node, start = [gpu(*stretches, name=model)], JULY_1 + day * DAY
        scenes.store(tmp_path / "store", node, uid=os.getuid() + uid, job=job, start=start, **facts)

    return store


def ended(summary):
    return datetime.fromisoformat(summary["job"]["end"].replace("Z", "+00:00")).astimezone()


def rows_in(folder, table):
    with open(folder / f"{table}.csv", newline="") as file:
        return list(csv.DictReader(file))


def cells(page, section):
    return page.locator(f"#{section} tbody tr").evaluate_all(CELLS)


def total(summaries, figure):
    return sum(each["totals"][figure] or 0 for each in summaries)


def sums_by(summaries, key_of, figure):
    groups = defaultdict(list)
    for each in summaries:
        groups[key_of(each)].append(each)
    return {key: total(group, figure) for key, group in groups.items()}


def causes_in(summaries):
    hours = Counter()
    for each in summaries:
        for cause, amount in each["totals"]["unused_by_cause"].items():
            hours[cause.partition(":")[0]] += amount
    return hours


def column(folder, table, key, field):
    return {row[key]: float(row[field]) for row in rows_in(folder, table) if row[field]}


def test_the_demo_has_jobs_of_every_kind_and_asks_no_scheduler(shown):
    jobs = [each["job"] for each in shown.recent]

    assert {cause for cause, hours in causes_in(shown.recent).items() if hours} == {
        *CAUSES,
        "phase",
    }
    kinds = {each["verdict"]["kind"] for each in shown.recent}
    assert kinds == {"good", "poor", "failed", "unknown"}
    assert {"FAILED", "TIMEOUT", "REQUEUED"} < {job["state"] for job in jobs}
    assert any(job["array_id"] for job in jobs)
    assert {each["gpus"][0]["sharing"] for each in shown.recent} == {"none", "mig"}
    assert all(each["simulated"] for each in shown.summaries)
    assert not (shown.folder / "asked").exists()


def test_the_demo_is_labelled_on_its_page_and_in_each_table(shown, opened):
    page = opened(shown.folder)

    assert page.title().startswith("SIMULATED")
    assert page.locator(".simulated").inner_text().startswith("SIMULATED")
    links = page.locator("a[download]").evaluate_all("all => all.map(a => a.getAttribute('href'))")
    assert sorted(links) == sorted(f"{table}.csv" for table in TABLES)
    for table in TABLES:
        assert {row["simulated"] for row in rows_in(shown.folder, table)} == {"true"}


def test_the_totals_are_those_of_the_summaries(shown, opened):
    def figures(summaries):
        held, measured, unused, joules = (
            total(summaries, figure)
            for figure in ("gpu_hours", "measured_gpu_hours", "unused_gpu_hours", "energy_j")
        )
        kwh = joules / 3.6e6
        hours = [held, measured - unused, unused, held - measured]
        return [len(summaries), *hours, kwh, 0.23 * kwh, 1.5 * held + 0.25 * kwh, 1.5 * unused]

    def number(text):
        return float(text.split()[0].replace(",", "").replace("\N{MINUS SIGN}", "-"))

    now, before = figures(shown.recent), figures(shown.earlier)
    page = opened(shown.folder)

    rows = [list(map(number, row[1:])) for row in cells(page, "totals") if row[0] != "Users"]
    for row, value, value_before in zip(rows, now, before, strict=True):
        assert row == pytest.approx([value, value_before, value - value_before], abs=0.51)
    on_top = page.locator(".verdict dd b").all_inner_texts()
    assert list(map(number, on_top)) == pytest.approx(now[1:5], abs=0.51)
    used_pct = 100 * now[2] / (now[2] + now[3])
    assert f"used {used_pct:.0f}% of" in page.locator(".headline").inner_text()


@pytest.mark.parametrize("key", ["user", "account", "partition", "model"])
def test_each_group_has_its_own_hours_and_change(shown, opened, key):
    def key_of(summary):
        return summary["gpus"][0]["name"] if key == "model" else summary["job"][key]

    now, before = (sums_by(s, key_of, "unused_gpu_hours") for s in (shown.recent, shown.earlier))
    changes = {name: hours - before.get(name, 0) for name, hours in now.items()}

    for field, truth in [("unused_gpu_hours", now), ("unused_gpu_hours_change", changes)]:
        assert column(shown.folder, f"{key}s", key, field) == pytest.approx(truth, abs=1e-3)
    held = column(shown.folder, f"{key}s", key, "gpu_hours").values()
    assert sum(held) == pytest.approx(total(shown.recent, "gpu_hours"))
    rows = [row for row in cells(opened(shown.folder), f"{key}s") if row[1] != "-"]
    worst_first = sorted(now, key=now.get, reverse=True)
    assert [row[0] for row in rows[:10]] == worst_first[:10]
    assert sum(int(row[1]) for row in rows) == pytest.approx(sum(now.values()), abs=len(rows) / 2)


def test_the_causes_and_the_worst_jobs(shown):
    causes = column(shown.folder, "causes", "cause", "unused_gpu_hours")
    assert causes == pytest.approx(dict(causes_in(shown.recent)), abs=1e-3)
    worst = sorted((each["totals"]["unused_gpu_hours"] for each in shown.recent), reverse=True)
    listed = [float(row["unused_gpu_hours"]) for row in rows_in(shown.folder, "jobs")]
    assert listed == pytest.approx(worst[:100], abs=1e-3)


def test_the_sick_nodes_are_named_with_their_evidence(shown, opened):
    cards = opened(shown.folder).locator(".suspects > li").all_inner_texts()

    evidence = {card.split()[0]: card for card in cards}
    assert set(evidence) == {"medium02", "large03"}
    assert "Xid 48" in evidence["medium02"]
    assert "heat" in evidence["large03"]


def test_each_bar_is_as_high_as_its_days_hours(shown, opened):
    page = opened(shown.folder)
    unused = sums_by(shown.recent, lambda each: f"{ended(each):%F}", "unused_gpu_hours")
    top = float(page.locator(".bars .labels span").first.inner_text())
    height = page.locator(".plot").evaluate("plot => plot.clientHeight")

    drawn = page.locator(".column .unused").evaluate_all("all => all.map(i => i.offsetHeight)")
    assert drawn == pytest.approx([height * unused[day] / top for day in sorted(unused)], abs=1.1)


def test_the_keyboard_reads_the_bars(shown, opened):
    page = opened(shown.folder)
    held = sums_by(shown.recent, lambda each: f"{ended(each):%F}", "gpu_hours")

    page.locator("#time a[download]").focus()
    for key in ("Tab", "End", "ArrowLeft"):
        page.keyboard.press(key)
    hours = float(page.locator("#tip").inner_text().splitlines()[1].split()[1])
    assert hours == pytest.approx(held[sorted(held)[-2]], abs=0.51)
    page.keyboard.press("Tab")
    assert page.locator("#tip").is_hidden()


def test_on_a_wide_screen_no_table_scrolls(shown, opened):
    boxes = opened(shown.folder).locator(".scroll")
    assert boxes.evaluate_all("all => all.filter(b => b.scrollWidth > b.clientWidth).length") == 0


def test_on_a_phone_a_tap_reads_a_bar_and_nothing_sticks_out(shown, opened):
    page = opened(shown.folder, PHONE)

    page.locator(".column").nth(7).tap()
    tip = page.locator("#tip").bounding_box()
    assert 0 <= tip["x"] <= 375 - tip["width"]
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_it_is_dark_on_a_dark_screen_and_light_and_whole_on_paper(shown, opened):
    page, background = opened(shown.folder), "getComputedStyle(document.body).backgroundColor"

    page.emulate_media(color_scheme="dark")
    assert page.evaluate(background) == "rgb(20, 24, 30)"
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert page.evaluate("document.documentElement.scrollWidth") == 700


def test_unmeasured_time_counts_against_nobody(site, stored, opened):
    stored((10 * HOUR, None), user="unseen")
    stored((HOUR, 75), (HOUR, None), user="seen", uid=1)
    page = opened(site(*JULY))

    assert [row[:3] + row[4:6] for row in cells(page, "users")] == [
        ["seen", "0.25", "75%", "2.00", "1.00"],
        ["unseen", "-", "-", "10.00", "10.00"],
    ]
    assert [row[4] for row in cells(page, "jobs")] == ["seen"]
    assert "Jobs used 75% of the GPU time that was measured." in page.inner_text(".verdict")


def test_what_is_missing_is_said(site, stored, opened):
    stored((HOUR, None), day=20)
    text = opened(site(*JULY)).inner_text("body")

    assert "None of this period's GPU time was measured." in text
    assert "No GPU job is on record for the period before, 1 Jun 2025 to 30 Jun 2025" in text
    assert "The first job on record ended on 21 Jul 2025. No job is on record for 30 of" in text
    assert "These may not be all the jobs.\n\ncannot run sacct" in text
    assert "Change" not in text


def test_an_empty_period_has_a_page_and_every_file(site, stored, opened):
    stored((HOUR, 50), day=-3)
    folder = site(*JULY)

    text = opened(folder).inner_text("body")
    assert "No GPU job is known to have ended in this period." in text
    assert "In the period before, 1 job ended." in text
    assert "only on 28 Jun 2025, so its sums may be too low" in text
    assert rows_in(folder, "users") == []
    assert {file.stem for file in folder.glob("*.csv")} == set(TABLES)


def test_names_stay_text(site, stored, opened):
    markup, formula = '"><img src=x onerror=alert(1)>', "=1+1"
    for name in (markup, formula):
        stored((HOUR, 50), user=name, account=name, partition=name, model=name, name=name)
    folder = site(*JULY, config="price_per_kwh: 1\ncurrency: <i>\n")
    page = opened(folder, PHONE)

    assert page.locator("img").count() == 0
    assert "cost 0.4 <i>." in page.inner_text(".verdict")
    for key in ("user", "account", "partition", "model"):
        assert {row[0] for row in cells(page, f"{key}s")} == {markup, formula}
        assert {row[key] for row in rows_in(folder, f"{key}s")} == {markup, f"'{formula}"}
    assert {row["name"] for row in rows_in(folder, "jobs")} == {markup, f"'{formula}"}


def test_rows_take_links(site, stored, opened, tmp_path):
    stored((HOUR, 50), user="a&b")
    settings = Settings(store=tmp_path / "store", state_dir=tmp_path / "state")
    surveyed = survey_fleet(settings, Selection(since=JULY_1, until=JULY_1 + 7 * DAY))
    html = fleet_page(surveyed, settings, lambda key, value: f"/{key}/{value}")
    (tmp_path / "index.html").write_text(html)

    links = opened(tmp_path).locator("td a").evaluate_all("all => all.map(a => a.pathname)")
    assert {"/user/a&b", "/day/2025-07-03", "/model/X", "/cause/unexplained"} < set(links)
    assert "/account/None" in links


@pytest.mark.parametrize(
    ("readers", "options", "mode"),
    [
        ("none", [], 0o600),
        (grp.getgrgid(os.getgid()).gr_name, [], 0o640),
        ("everyone", [], 0o644),
        ("none", ["--public"], 0o644),
    ],
)
def test_the_files_are_no_more_open_than_the_store(site, readers, options, mode):
    folder = site(*JULY, *options, config=f"readers: {readers}\n")
    assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {mode}


def test_who_is_no_reader_gets_a_page_of_her_own_jobs(site, stored, opened, monkeypatch):
    stored((HOUR, 50), user="own")
    stored((HOUR, 50), user="another", uid=1)
    monkeypatch.setattr(Settings, "caller_reads_all_jobs", lambda _settings: False)
    folder = site(*JULY)

    page = opened(folder)
    assert page.title().startswith(f"{user_name(os.getuid())}'s GPU use")
    assert "you may read only your own jobs" in page.inner_text(".gaps")
    assert [row["user"] for row in rows_in(folder, "users")] == ["own"]
    assert not any("another" in file.read_text() for file in folder.glob("*.csv"))


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        (["--since", "1d", "--until", "2d", "--output", "page"], "--since must be before --until."),
        (["--since", "2999-01-01", "--output", "page"], "--since must be in the past."),
        (["--output", "config.yaml"], "is a file"),
    ],
)
def test_bad_input_gets_one_line(gpu_metrics, tmp_path, arguments, told):
    done = gpu_metrics("fleet", *arguments, PATH=str(tmp_path))

    (line,) = done.stderr.splitlines()
    assert done.returncode
    assert told in line
    assert not (tmp_path / "page").exists()
