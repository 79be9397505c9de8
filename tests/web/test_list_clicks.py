"""The list and the managers' pages in Chromium."""

import pytest
from playwright.sync_api import expect

from gpu_metrics.web import job_list
from tests.browser import PHONE
from tests.scenes import HOUR, JULY_1

MARKUP = "<img src=x onerror=alert(1)></script>" + "x" * 40


@pytest.fixture(autouse=True)
def jobs(stores, edit_settings, monkeypatch):
    edit_settings(readers="everyone")
    monkeypatch.setattr(job_list, "PAGE_ROWS", 2)
    for number, name in enumerate(("train", "train", MARKUP), 1):
        details = {"name": name, "account": name, "util_pct": 20 * number}
        stores.finished("slurm", "c", str(number), start=JULY_1 + number * HOUR, **details)


def shown(page):
    return expect(page.locator("tbody .job b"))


def test_ticks_last_from_page_to_page_and_lead_to_a_comparison(visit):
    page = visit()
    button = page.get_by_role("button", name="Compare")
    page.get_by_label("Choose 3").check()
    expect(button).to_be_disabled()
    page.get_by_role("link", name="Next").click()
    page.get_by_label("Choose 1").check()
    button.click()
    page.wait_for_url("**/compare?run=1&run=3")


def test_without_scripts_she_searches_sorts_and_compares(visit):
    page = visit(java_script_enabled=False)
    page.get_by_role("searchbox").fill("train")
    page.get_by_role("button", name="Show").click()
    shown(page).to_have_text(["2", "1"])
    page.get_by_role("link", name="Unused", exact=True).click()
    shown(page).to_have_text(["1", "2"])
    for number in "12":
        page.get_by_label(f"Choose {number}").check()
    page.get_by_role("button", name="Compare").click()
    page.wait_for_url("**/compare?run=1&run=2")


def test_the_keyboard_alone_searches_and_opens_a_job(visit):
    page = visit()

    def tab_to(selector):
        for _ in range(40):
            page.keyboard.press("Tab")
            if page.locator(f"{selector}:focus").count():
                return
        pytest.fail(f"Tab does not reach {selector}")

    tab_to("[name=q]")
    page.keyboard.type("onerror\n")
    page.wait_for_url("**/?q=onerror")
    tab_to("tbody .job > a")
    page.keyboard.press("Enter")
    page.wait_for_url("**/jobs/3")


def test_a_dark_phone_goes_from_the_fleet_to_jobs_with_no_sideways_scrolling(visit):
    page = visit("/fleet?since=2025-06-29&until=2025-07-05", **PHONE, color_scheme="dark")

    def fits():
        return page.locator("html").evaluate("e => e.scrollWidth") <= PHONE["viewport"]["width"]

    assert fits()
    page.locator("#accounts").get_by_role("link", name=MARKUP).tap()
    expect(page.locator("tbody bdi")).to_have_text([MARKUP])
    expect(page.locator("body")).to_have_css("background-color", "rgb(20, 24, 30)")
    assert fits()
    page.get_by_role("link", name="Nodes").tap()
    page.get_by_label("Jobs that ended from").fill("2025-06-29")
    page.get_by_role("button", name="Show").tap()
    expect(page.get_by_role("link", name="n0")).to_be_visible()
    assert fits()
