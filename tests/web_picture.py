"""`python -m tests.web_picture` makes docs/pictures/web.png, from `gpu-metrics demo --web`."""

import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.browser import PROGRAM
from tests.cluster import REPOSITORY


@contextmanager
def demo_page():
    command = [Path(sys.executable).with_name("gpu-metrics"), "demo", "--web"]
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            address = next(
                found[0] for line in demo.stdout if (found := re.search(r"http\S+", line))
            )
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=PROGRAM, args=flags)
                page = browser.new_page(viewport={"width": 1150, "height": 1200})
                page.goto(address)
                page.wait_for_selector("table.jobs")
                yield page
        finally:
            demo.terminate()


if __name__ == "__main__":
    with demo_page() as shown:
        shown.screenshot(path=REPOSITORY / "docs/pictures/web.png")
