"""The HTML report, in Chromium."""

import re

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.report.render import render
from tests import scenes
from tests.browser import PROGRAM, chromium
from tests.scenes import HOUR, gpu, step

PIXEL = """([image, x, y]) => {
    const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    context.drawImage(image, 0, 0);
    return [...context.getImageData(x * image.naturalWidth, y, 1, 1).data];
}"""
IDLE_COLOUR, BUSY_COLOUR = [226, 120, 48, 255], [28, 104, 160, 255]


@pytest.fixture(scope="module")
def browser(request):
    if not PROGRAM:
        (pytest.fail if request.config.getoption("--require-cluster") else pytest.skip)(
            "there is no Chromium"
        )
    with chromium() as browser:
        yield browser


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a report from a file. Nothing may be fetched, logged, thrown or popped up."""
    events, file = [], tmp_path / "report.html"
    page = browser.new_page(offline=True, viewport={"width": 1000, "height": 900})
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda request: request.url == file.as_uri() or events.append(request))

    def open_report(outcome):
        file.write_text(render("html", *outcome, Settings()))
        page.goto(file.as_uri())
        return page

    yield open_report
    page.close()
    assert events == []


def tip_at(page, selector, across, down=0.5):
    plot = page.locator(selector).first
    box = plot.bounding_box()
    plot.hover(position={"x": across * box["width"], "y": down * box["height"]})
    return page.locator("#tip").inner_text().splitlines()[1:]


def test_one_gpu_its_heat_map_curves_and_steps(opened):
    load = gpu((HOUR, 0, 70, 0), (2 * HOUR, 100, 400, 50), (HOUR, None), mem_mib=2048)
    steps = [step(0, "unpack", 0, HOUR), step(1, "train", HOUR, 3 * HOUR)]
    page = opened(scenes.outcome_of([load], steps=steps))

    image = page.locator(".panel img").element_handle()
    colours = [page.evaluate(PIXEL, [image, across, 0]) for across in (0.1, 0.5, 0.9)]
    assert colours == [IDLE_COLOUR, BUSY_COLOUR, [0, 0, 0, 0]]
    assert tip_at(page, ".panel .plot", 0.1) == ["step 0 unpack", "n0 GPU-00000000: 0%"]
    assert tip_at(page, ".panel .plot", 0.9) == ["n0 GPU-00000000: not measured"]
    for series, value in (("util_pct", "100%"), ("mem_used_mib", "2.0 GiB"), ("power_w", "400 W")):
        assert tip_at(page, f"[data-series={series}]", 0.5) == [
            "step 1 train",
            f"n0 GPU-00000000: {value}",
        ]
    plot, mark = (page.locator(name).last.bounding_box() for name in (".plot", ".step"))
    assert (mark["x"] - plot["x"], mark["width"]) == pytest.approx(
        (plot["width"] / 4, plot["width"] / 2), abs=1
    )


def test_eight_gpus_in_light_dark_print_and_on_a_phone(opened):
    page = opened(scenes.wasteful_training(Settings()))
    assert page.locator(".headline").inner_text() == "Poor. 2 of 8 GPUs did no work."
    assert page.locator(".verdict code").inner_text() == "--gres=gpu:3"
    assert tip_at(page, ".panel .plot", 0.5, 7.5 / 8)[-1] == "n1 GPU-00010003: 0%"
    assert page.locator("[data-series=power_w] path").count() == 8

    def brightness(**media):
        page.emulate_media(**media)
        colours = page.evaluate("s = getComputedStyle(document.body); s.backgroundColor + s.color")
        return [int(red) > 128 for red in re.findall(r"\((\d+)", colours)]

    assert brightness(color_scheme="light") == [True, False]
    assert brightness(color_scheme="dark") == [False, True]
    assert brightness(media="print") == [True, False]
    assert len(re.findall(rb"/Type /Page\b", page.pdf(format="A4"))) <= 3
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_2048_gpus_stay_under_2_mb_and_lead_with_the_outliers(opened, wide_job, tmp_path):
    page = opened(wide_job)
    assert (tmp_path / "report.html").stat().st_size < 2_000_000
    headings = page.locator("h2").all_inner_texts()
    assert headings[:3] == ["What to change", "Outliers among 2,048 GPUs", "Over time"]
    assert page.locator("#outliers .group").first.inner_text().strip() == "n411: 2 errors"
    assert tip_at(page, ".panel .plot", 0.1, 1.5 / 4) == ["n300 GPU-012c0000: 0%"]
    # Node 300's first GPU is row 1200, in the third panel of the whole map.
    image = page.locator(".panel img").nth(3).element_handle()
    assert page.evaluate(PIXEL, [image, 0.1, 1200 - 1024]) == IDLE_COLOUR
    assert page.locator("#gpus td[title]").count() == 2048


def test_a_name_stays_text(opened):
    name = '"></title></script><script>alert(1)</script><img src=x> {{7*7}}'
    page = opened(
        scenes.outcome_of([gpu((HOUR, 9), name=name)], name=name, steps=[step(0, name, 0, HOUR)])
    )
    assert page.title() == page.locator("h1").inner_text() == f'GPU report for job 7 "{name}"'
    assert tip_at(page, ".plot", 0.5)[0] == f"step 0 {name}"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 1)


STALLED_COLOUR = [120, 16, 60, 255]


def test_each_hang_is_marked_and_told_of_and_is_not_drawn_as_work(opened):
    work, hang = (HOUR, 100, 400, 50), (HOUR, 100, 120, 0)
    page = opened(scenes.outcome_of([gpu(work, hang, (20, 100, 400, 50), hang, work)]))
    image = page.locator(".panel img").element_handle()
    colours = [page.evaluate(PIXEL, [image, across, 0]) for across in (0.1, 0.4)]
    assert colours == [BUSY_COLOUR, STALLED_COLOUR]
    assert tip_at(page, ".panel .plot", 0.4) == ["n0 GPU-00000000: stalled"]
    assert page.locator(".panel .stall").count() == 2
    assert page.locator("#stalls li").all_inner_texts() == [
        "From 2025-07-01 01:00 UTC, 1h into the job, for 1h, on 1 GPU.",
        "From 2025-07-01 02:00 UTC, 2h into the job, for 1h, on 1 GPU.",
    ]


def test_the_hosts_curves_are_on_the_gpus_time_axis(opened):
    host = scenes.host(mem_mib=lambda share: 1024 if share < 0.5 else 2048, cores_used=2)
    page = opened(scenes.outcome_of([gpu((HOUR, 90))], hosts=[host]))
    boxes = [page.locator(f"[data-{name}]").first.bounding_box() for name in ("series", "host")]
    assert len({(box["x"], box["width"]) for box in boxes}) == 1
    tips = [tip_at(page, "[data-host=mem_used_mib]", across) for across in (0.45, 0.55)]
    assert tips == [["n0: 1.0 GiB"], ["n0: 2.0 GiB"]]
    assert tip_at(page, "[data-host=cpu_util_pct]", 0.5) == ["n0: 25%"]
