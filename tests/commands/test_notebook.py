"""`gpu_metrics.load` with real pandas, IPython and Chromium."""

import pandas
import pytest
from IPython.core.formatters import DisplayFormatter

from gpu_metrics import load
from tests import browser, scenes
from tests.scenes import gpu

NAME = "\"'></iframe><img src=x onerror=alert(1)>&amp;"


@pytest.fixture
def run(tmp_path, environ, monkeypatch):
    monkeypatch.setenv("GPU_METRICS_CONFIG", environ["GPU_METRICS_CONFIG"])
    training = gpu((256, 0, 70, 0), (768, 80, 300, 40))
    lost = gpu((512, 50, 200, 25), (512, None))
    scenes.store(tmp_path / "store", [training, lost], [training], name=NAME)
    return load(tmp_path / "store/c/0/7")


def test_the_timeline_is_a_data_frame(run):
    frame = pandas.DataFrame(run.timeline())
    frame["time"] = pandas.to_datetime(frame["time"])
    curves = frame.pivot(index="time", columns=["node", "gpu"], values="util_pct")
    assert curves.mean().to_dict() == {("n0", 0): 60, ("n0", 1): 50, ("n1", 0): 60}
    assert curves.index[-1] == pandas.Timestamp("2025-07-01 00:17:00", tz="UTC")
    energy_j = (frame["power_w"] * frame["length_s"]).sum()
    assert energy_j == 2 * (256 * 70 + 768 * 300) + 512 * 200
    assert frame["util_pct"].isna().sum() == 128


@pytest.mark.skipif(not browser.PROGRAM, reason="there is no Chromium")
def test_a_notebook_shows_the_report_and_neither_reaches_into_the_other(run):
    shown, _ = DisplayFormatter().format(run)
    assert shown["text/plain"].startswith("<gpu_metrics.LoadedRun 7 ")
    notebook = "<style>h1 {display: none}</style><p>Mine</p><table><td>cell</table>"
    looks = """() => [document.body, ...document.querySelectorAll("p, table, td")].map(node => {
        const style = getComputedStyle(node);
        return [style.font, style.color, style.background, style.margin, style.padding].join();
    })"""
    with browser.chromium() as chromium:
        page = chromium.new_page()
        problems = []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        body = notebook
        page.route(
            "**/*", lambda route: route.fulfill(content_type="text/html; charset=utf-8", body=body)
        )
        page.goto("http://notebook.test/")
        before = page.evaluate(looks)
        body += shown["text/html"]
        page.reload()
        (report,) = page.main_frame.child_frames
        assert (page.evaluate(looks), page.locator("img").count()) == (before, 0)
        assert report.locator("h1").is_visible()
        assert NAME in report.locator("body").inner_text()
        reach = "() => { try { return parent.document.title } catch (error) { return error.name } }"
        assert report.evaluate(reach) == "SecurityError"
        link = "Object.assign(document.createElement('a'), {href: '#timeline'}).href"
        assert report.evaluate(link) == "about:srcdoc#timeline"
        assert problems == []
