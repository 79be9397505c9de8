"""Headless Chromium. `python -m tests.browser` makes the README's picture."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from gpu_metrics.config.settings import Settings
from gpu_metrics.report.render import render
from tests import scenes
from tests.cluster import REPOSITORY

PROGRAM = shutil.which("chromium") or shutil.which("google-chrome")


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


if __name__ == "__main__":
    settings = Settings(co2_g_per_kwh=230)
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1040, "height": 1425})
        page.set_content(render("html", *pictured(settings), settings))
        page.screenshot(path=REPOSITORY / "docs/report.png")
