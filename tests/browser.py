"""Headless Chromium. `python -m tests.browser` makes the pictures in docs/pictures."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from gpu_metrics.config.settings import Settings
from gpu_metrics.query.fleet import survey_fleet
from gpu_metrics.query.simulated import simulated_site
from gpu_metrics.report.fleet.page import PAGE, fleet_files
from gpu_metrics.report.render import render
from tests import scenes
from tests.cluster import REPOSITORY

PROGRAM = shutil.which("chromium") or shutil.which("google-chrome")
DESKTOP = {"viewport": {"width": 1000, "height": 900}}
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        # No name resolves, so that the browser's own services reach nothing either.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--disable-gpu"]
        browser = playwright.chromium.launch(executable_path=PROGRAM, args=flags)
        yield browser
        browser.close()


def pictured(settings):
    """A job whose program named its phases, and that has run before."""
    outcome = scenes.wasteful_training(settings)
    summary, totals = outcome.summary, outcome.summary["totals"]
    saves = [(60 * minute, 60 * minute + 120) for minute in range(73, 300, 75)]
    summary["phases"] = [
        scenes.phase("load data", (0, 3000)),
        scenes.phase("train", (3000, 19_800)),
        scenes.phase("checkpoint", *saves, parent="train"),
        scenes.phase("evaluate", (19_800, 21_600)),
    ]
    totals["unused_by_cause"]["phase:load data"] = totals["unused_by_cause"].pop("start")

    def progress(held_s, energy_j):
        count = 16_000_000
        rates = {"per_s": count / held_s, "energy_j_per_unit": energy_j / count}
        return {"samples": {"count": count, **rates}}

    summary["progress"] = progress(summary["job"]["held_s"], totals["energy_j"])
    before = progress(7 * scenes.HOUR, 1.1 * totals["energy_j"])
    summary["earlier_runs"] = [scenes.earlier_run("1790", used_pct=47, progress=before)]
    return outcome


def fleet_demo():
    with simulated_site() as (settings, recent):
        return fleet_files(survey_fleet(settings, recent, is_simulated=True), settings)[PAGE]


if __name__ == "__main__":
    settings = Settings(co2_g_per_kwh=230)
    pages = {"report": render("html", *pictured(settings), settings), "fleet": fleet_demo()}
    with chromium() as browser:
        for name, html in pages.items():
            page = browser.new_page(viewport={"width": 1040, "height": 1425})
            page.set_content(html)
            page.screenshot(path=REPOSITORY / f"docs/pictures/{name}.png")
