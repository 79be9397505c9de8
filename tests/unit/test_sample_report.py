"""The report in "Reading a report" is the one that the product makes of its recorded runs.

`python -m tests.unit.test_sample_report` puts today's report in the page.
"""

import os
import re
import tempfile
from pathlib import Path

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.personal_store import finish_as_owner
from gpu_metrics.finish.pipeline import EndedRun
from gpu_metrics.report.render import render
from gpu_metrics.store.bundle import read_bundle
from tests.cluster import REPOSITORY

PAGE = REPOSITORY / "docs/researchers/reading-a-report.md"
# What `gpu-metrics run` stored on the stand-in driver, with other names for the user and the host.
RUNS = sorted((REPOSITORY / "tests/data/sample-runs").iterdir())
REPORT = re.compile(r"(?<=```text\n).*?(?=```)", re.DOTALL)


def last_report(root):
    store = Settings(store=root).store_for_reading()
    for bundle in RUNS:
        parts, facts = read_bundle(bundle)
        parts[0]["job"]["uid"] = os.getuid()
        outcome = finish_as_owner(EndedRun(parts, facts), store, [], Settings())
    return render("text", *outcome, Settings())


def test_the_page_has_the_report_that_the_product_prints(tmp_path):
    assert REPORT.search(PAGE.read_text())[0] == last_report(tmp_path), __doc__


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        report = last_report(Path(folder))
    PAGE.write_text(REPORT.sub(lambda _: report, PAGE.read_text(), count=1))
