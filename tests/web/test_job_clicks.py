"""A job's page and the comparison, as a user goes through them in Chromium."""

import json
import time

import pytest
from playwright.sync_api import expect

from gpu_metrics.policy.keep import KeepAnswer
from gpu_metrics.web import job_page, keeping
from tests.browser import PHONE
from tests.scenes import HOUR, earlier_run
from tests.web.job_scenes import NAME, START, finish, publish, warn


@pytest.fixture(autouse=True)
def quick_updates(monkeypatch):
    monkeypatch.setattr(job_page, "UPDATE_EVERY_S", 0.1)


def plot_top_px(page):
    """In one call: an update can replace the plot between a locator's finding and measuring it."""
    return page.evaluate(
        "document.querySelector('[data-series=util_pct]').getBoundingClientRect().top"
    )


def test_links_lead_to_a_task_its_earlier_run_its_array_and_a_download(visit, stores):
    task = {"display_id": "20_1", "array_id": "20"}
    finish(stores, "21", util_pct=20, start=START - 2 * HOUR, state="REQUEUED", **task)
    finish(stores, "21", util_pct=80, restart=1, earlier_runs=[earlier_run("7")], **task)
    finish(stores, "7", util_pct=60)
    page = visit("/jobs/20", color_scheme="dark")
    used = page.locator(".verdict dl div", has_text="Used")

    page.locator("#worst a").last.click()
    expect(page.locator("h1")).to_contain_text(NAME)
    for link, pct in (("run 1", 20), ("the job's last run", 80), ("7", 60)):
        page.get_by_role("link", name=link, exact=True).click()
        expect(used.first).to_contain_text(f"{pct}%")
    with page.expect_download() as download:
        page.get_by_role("link", name="JSON").click()
    assert json.loads(download.value.path().read_text())["totals"]["util_mean_pct"] == 60
    page.go_back()
    page.get_by_role("link", name="array 20").click()
    expect(page.locator("#spread")).to_be_visible()


def test_a_running_jobs_page_follows_it_and_leaves_the_reader_in_place(visit, stores):
    publish(stores, "7", util_pct=40)
    page = visit("/jobs/7")
    choice, plot = page.locator('.legend [data-gpu="1"]'), page.locator('[data-series="util_pct"]')
    choice.press("Enter")
    page.locator("#uuids").check()
    plot.press("End")
    top_px = plot_top_px(page)

    publish(stores, "7", util_pct=70)
    warn(stores, "7")
    expect(page.locator("#warning")).to_be_attached()
    expect(page.locator("#tip")).to_contain_text("▸ n0 GPU 1: 80%")
    expect(plot).to_be_focused()
    expect(page.locator("#uuids")).to_be_checked()
    assert plot_top_px(page) == pytest.approx(top_px, abs=2)
    # The earlier page's script would answer this click too, and undo it.
    choice.click()
    expect(page.locator("#picked")).to_be_hidden()

    finish(stores, "7", util_pct=70)
    expect(page.locator("header")).to_contain_text("COMPLETED")
    expect(page.locator("#updating, #warning, .provisional")).to_have_count(0)


def test_a_page_says_when_its_updates_fail_and_then_recovers(visit, stores):
    publish(stores, "7")
    page = visit("/jobs/7")
    page.context.set_offline(True)
    expect(page.locator("#update-trouble")).to_contain_text("does not answer")
    page.context.set_offline(False)
    expect(page.locator("#update-trouble")).to_be_empty()


def test_a_warned_job_is_kept_from_a_phone_while_its_page_updates(visit, stores, monkeypatch):
    asked = []

    def keep_jobs(name, length_s, reason, _):
        asked.append((name, length_s, reason))
        return [KeepAnswer(name, time.time() + length_s)]

    monkeypatch.setattr(keeping, "keep_jobs", keep_jobs)
    publish(stores, "7")
    warn(stores, "7")
    page = visit("/jobs/7", **PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    page.get_by_label("For how long").select_option(label="2h")
    page.get_by_label("Reason").press_sequentially("<b>load")
    publish(stores, "7", util_pct=70)
    expect(page.locator(".verdict")).to_contain_text("70%")
    page.keyboard.type("ing\n")

    expect(page.locator("#kept")).to_contain_text("which is 2h from now")
    assert asked == [("7", 2 * HOUR, "<b>loading")]
    expect(page.locator("body")).not_to_contain_text("may cancel")


def test_a_comparison_gives_each_runs_value_by_key_and_by_pointer(visit, stores):
    finish(stores, "7", util_pct=30, start=START - 9 * HOUR)
    finish(stores, "8", util_pct=80, held_s=2 * HOUR, earlier_runs=[earlier_run("7")])
    page = visit("/jobs/8")
    page.get_by_role("link", name="Compare this run").click()
    plot, tip = page.locator('[data-series="util_pct"]'), page.locator("#tip")
    expect(page.locator(".legend button")).to_have_text([f"8 {NAME}", f"7 {NAME}"])
    assert page.locator("tr", has_text="GPU-hours").first.inner_text().split()[1:] == [
        "4",
        "2",
        "(x0.5)",
    ]

    plot.press("End")
    expect(tip).to_contain_text("8: 80% 7: had ended")
    plot.hover(position={"x": 0.45 * plot.bounding_box()["width"], "y": 20})
    expect(tip).to_contain_text("8: 80% 7: 30%")
