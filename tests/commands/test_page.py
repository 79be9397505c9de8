"""The HTML report, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.delivery import report_names, write_reports
from gpu_metrics.finish.outcome import summarize, summarize_array
from gpu_metrics.model.row import Run
from gpu_metrics.report.render import render, render_array
from tests import scenes
from tests.browser import DESKTOP, PHONE
from tests.scenes import HOUR, gpu, phase, step

PIXEL = """([image, x, y]) => {
    const context = new OffscreenCanvas(image.naturalWidth, image.naturalHeight).getContext("2d");
    context.drawImage(image, 0, 0);
    return [...context.getImageData(x * image.naturalWidth, y, 1, 1).data];
}"""
IDLE_COLOUR, BUSY_COLOUR = [226, 120, 48, 255], [28, 104, 160, 255]
POWER = "[data-series=power_w]"


@pytest.fixture
def opened(page_on, tmp_path):
    """Opens a report from a file. Nothing may be fetched, logged, thrown or popped up."""
    (page_of, events), file = page_on, tmp_path / "report.html"
    events.clear()

    def open_report(outcome, device=DESKTOP, settings=Settings()):  # noqa: B008
        file.write_text(outcome if isinstance(outcome, str) else render("html", *outcome, settings))
        page = page_of(device)
        page.emulate_media(media="screen", color_scheme="light")
        page.set_viewport_size(device["viewport"])
        page.goto(file.as_uri())
        return page

    yield open_report
    assert events == []


def tip(page):
    """Without its first line, which is the time."""
    assert page.locator("#tip").is_visible()
    return page.locator("#tip").inner_text().splitlines()[1:]


def request_line(option, replaces=None, scope=None):
    line = {"line": f"#SBATCH {option}", "option": option}
    return line | {"replaces": replaces, "scope": scope, "is_changed": bool(replaces)}


def tip_at(page, selector, across, down=0.5):
    plot = page.locator(selector).first
    box = plot.bounding_box()
    plot.hover(position={"x": across * box["width"], "y": down * box["height"]})
    return tip(page)


def test_one_gpu_its_heat_map_curves_and_steps(opened):
    load = gpu((HOUR, 0, 70, 0), (2 * HOUR, 100, 400, 50), (HOUR, None), mem_mib=2048)
    steps = [step(0, "unpack", 0, HOUR), step(1, "train", HOUR, 3 * HOUR)]
    page = opened(scenes.outcome_of([load], steps=steps))

    image = page.locator(".panel img").element_handle()
    colours = [page.evaluate(PIXEL, [image, across, 0]) for across in (0.1, 0.5, 0.9)]
    assert colours == [IDLE_COLOUR, BUSY_COLOUR, [0, 0, 0, 0]]
    assert tip_at(page, ".panel .plot", 0.1) == ["step 0 unpack", "n0 GPU 0: 0%"]
    assert tip_at(page, ".panel .plot", 0.9) == ["n0 GPU 0: not measured"]
    for series, value in (("util_pct", "100%"), ("mem_used_mib", "2.0 GiB"), ("power_w", "400 W")):
        assert tip_at(page, f"[data-series={series}]", 0.5) == [
            "step 1 train",
            f"n0 GPU 0: {value}",
        ]
    plot, mark = (page.locator(name).last.bounding_box() for name in (".plot", ".step"))
    assert (mark["x"] - plot["x"], mark["width"]) == pytest.approx(
        (plot["width"] / 4, plot["width"] / 2), abs=1
    )


def test_eight_gpus_in_light_dark_print_and_on_a_phone(opened):
    page = opened(scenes.wasteful_training(Settings()))
    assert page.locator(".headline").inner_text() == "Poor. 2 of 8 GPUs did no work."
    assert page.locator(".verdict code").inner_text() == "--gres=gpu:3"
    assert tip_at(page, ".panel .plot", 0.5, 7.5 / 8)[-1] == "n1 GPU 3: 0%"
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
    assert headings.index("Outliers among 2,048 GPUs") == headings.index("Over time") - 1
    assert page.locator("#outliers .group").first.inner_text().strip() == "n411 GPU 3: 2 errors"
    assert tip_at(page, ".panel .plot", 0.1, 1.5 / 4) == ["n300 GPU 0: 0%"]
    # Node 300's first GPU is row 1200, in the third panel of the whole map.
    image = page.locator(".panel img").nth(3).element_handle()
    assert page.evaluate(PIXEL, [image, 0.1, 1200 - 1024]) == IDLE_COLOUR
    assert page.locator("#gpus tr[data-gpu]").count() == 2048

    page.locator("#outliers").get_by_role("button", name="n300 GPU 0").click()
    assert tip_at(page, POWER, 0.5)[0] == "▸ n300 GPU 0: 68 W"
    assert page.locator(".panel .frame").count() == 2


def test_a_name_stays_text(opened):
    name = '"></title></script><script>alert(1)</script><img src=x> {{7*7}}'
    loads = [gpu((HOUR, 9), name=name)] * 2
    outcome = scenes.outcome_of(loads, name=name, steps=[step(0, name, 0, HOUR)])
    progress = {name: {"count": 1, "per_s": 1, "energy_j_per_unit": 1}}
    outcome.summary.update(
        phases=[phase(name, (0, HOUR), progress=progress)],
        progress=progress,
        earlier_runs=[scenes.earlier_run(name, progress=progress)],
        next_request=[request_line(name, name)],
    )
    outcome.summary["totals"]["unused_by_cause"] = {f"phase:{name}": 1}
    page = opened(outcome)
    assert page.title() == page.locator("h1").inner_text() == f'GPU report for job 7 "{name}"'
    assert tip_at(page, ".plot", 0.5)[:2] == [f"step 0 {name}", f"phase {name}"]
    assert page.locator("#next-run pre").inner_text() == f"#SBATCH {name}"
    assert page.locator(".split i").nth(1).get_attribute("class") == "p0"
    assert (page.locator("script").count(), page.locator("img").count()) == (2, 1)


STALLED_COLOUR = [120, 16, 60, 255]


def test_each_hang_is_marked_and_told_of_and_is_not_drawn_as_work(opened):
    work, hang = (HOUR, 100, 400, 50), (HOUR, 100, 120, 0)
    page = opened(scenes.outcome_of([gpu(work, hang, (20, 100, 400, 50), hang, work)]))
    image = page.locator(".panel img").element_handle()
    colours = [page.evaluate(PIXEL, [image, across, 0]) for across in (0.1, 0.4)]
    assert colours == [BUSY_COLOUR, STALLED_COLOUR]
    assert tip_at(page, ".panel .plot", 0.4) == ["n0 GPU 0: stalled"]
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


@pytest.fixture(scope="module")
def sixteen():
    """GPU number k is at 20 + 5k percent, and draws 100 + 20k watts and then 100 more."""
    loads = [
        gpu(*[(HOUR, 20 + 5 * k, watts + 20 * k, 30) for watts in (100, 200)], mem_mib=1024 * k)
        for k in range(16)
    ]
    return scenes.outcome_of(
        *(loads[first : first + 4] for first in range(0, 16, 4)),
        hosts=[scenes.host(2 * HOUR, cores_used=2 * node) for node in range(4)],
    )


def picked_levels(page):
    """For each curve, how high up it the picked line ends, in percent."""
    return page.locator(".curve .plot").evaluate_all(
        """plots => plots.map(plot => {
            const line = plot.querySelector("path.pick");
            return line && 100 - line.getPointAtLength(line.getTotalLength()).y;
        })"""
    )


def test_a_gpu_chosen_in_the_table_the_map_or_the_menu_is_picked_out_in_every_chart(
    opened, sixteen
):
    page = opened(sixteen)
    heat_map = page.locator(".panel .plot")
    row_px = heat_map.bounding_box()["height"] / 16
    ways = {
        6: page.locator("#gpus").get_by_role("button", name="n1 GPU 2").click,
        9: lambda: heat_map.click(position={"x": 50, "y": 9.5 * row_px}),
        3: page.locator(".panel .labels button").nth(3).click,
        13: lambda: page.select_option("#gpu-menu", label="n3 GPU 1"),
    }
    for k, choose in ways.items():
        choose()
        name = f"n{k // 4} GPU {k % 4}"
        levels = [20 + 5 * k, 100 * k / 80, 100 * (200 + 20 * k) / 500, 25 * (k // 4)]
        assert picked_levels(page)[:4] == pytest.approx(levels, abs=0.2)
        assert None not in picked_levels(page)
        assert tip_at(page, POWER, 0.25)[:2] == [f"▸ {name}: {100 + 20 * k} W", "lowest: 100 W"]
        assert page.locator("#gpus [aria-pressed=true]").inner_text() == name
        top_px = page.locator(".frame").bounding_box()["y"] - heat_map.bounding_box()["y"]
        assert top_px == pytest.approx(k * row_px, abs=1)
    page.get_by_role("button", name="Show all").click()
    assert page.locator(".pick, .picked, #picked:visible").count() == 0


def test_the_legend_picks_one_of_a_few_gpus_and_lets_it_go(opened):
    page = opened(scenes.outcome_of([gpu((HOUR, 30)), gpu((HOUR, 80))]))
    second = page.locator(".legend button").last
    second.click()
    assert picked_levels(page)[0] == pytest.approx(80)
    assert tip_at(page, "[data-series=util_pct]", 0.5) == ["n0 GPU 0: 30%", "▸ n0 GPU 1: 80%"]
    second.click()
    assert picked_levels(page) == [None] * 3


def test_a_stalled_gpu_keeps_its_own_curve(opened):
    hung = gpu((HOUR, 100, 400, 50), (HOUR, 100, 120, 0))
    page = opened(scenes.outcome_of([hung, *[gpu((2 * HOUR, 50))] * 8]))
    page.select_option("#gpu-menu", label="n0 GPU 0")
    assert tip_at(page, ".panel .plot", 0.75, 0.05) == ["n0 GPU 0: stalled"]
    assert tip_at(page, "[data-series=util_pct]", 0.75)[0] == "▸ n0 GPU 0: 100%"


def test_a_page_says_whose_curves_it_has_no_room_for(opened, monkeypatch):
    monkeypatch.setattr("gpu_metrics.report.charts.MAX_ROWS", 20)
    monkeypatch.setattr("gpu_metrics.report.charts._MOST_PICKABLE_HOSTS", 9)
    usual, odd = gpu((HOUR, 90)), gpu((HOUR, 10, 111, 5))
    hosts = [scenes.host(cores_used=4)] * 39 + [scenes.host(cores_used=1)]
    page = opened(scenes.outcome_of(*[[usual]] * 39, [odd], hosts=hosts))
    note = page.locator("#more-data").inner_text()
    assert all(words in note for words in ("20 of the 40 GPUs", "9 of the 40 nodes"))
    assert "gpu-metrics show 7 --timeline --format csv" in note
    assert page.locator("#gpus tr[data-gpu]").count() == 20

    page.select_option("#gpu-menu", label="n39 GPU 0")
    assert tip_at(page, POWER, 0.5)[0] == "▸ n39 GPU 0: 111 W"
    assert picked_levels(page)[3] == pytest.approx(12.5)
    page.select_option("#gpu-menu", label="n36 GPU 0")
    assert page.locator(".absent").first.inner_text() == "n36: its own curve is not in this page"


def test_the_keyboard_reaches_every_value_and_picks_a_gpu(opened, sixteen):
    page = opened(sixteen)
    page.locator(".panel .labels button").last.focus()
    for key in ("Tab", "ArrowDown", "Shift+ArrowDown", "ArrowUp", "Enter"):
        page.keyboard.press(key)
    assert tip(page) == ["n2 GPU 2: 70%"]
    # Past the menu and the two buttons, to the third curve.
    for key in ["Tab"] * 6 + ["End", "ArrowLeft"]:
        page.keyboard.press(key)
    assert page.locator("#tip").inner_text().splitlines()[:2] == [
        "1h59m00s to 1h59m30s into the job",
        "▸ n2 GPU 2: 400 W",
    ]
    page.keyboard.press("Escape")
    assert page.locator("#tip:visible, .pick").count() == 0


def test_a_tooltip_follows_a_finger_and_stays_until_a_tap_elsewhere(opened, sixteen):
    page = opened(sixteen, PHONE)
    page.locator("#gpus").get_by_role("button", name="n0 GPU 1").tap()
    page.get_by_role("button", name="Go to its curves").tap()
    page.locator(POWER).tap(position={"x": 20, "y": 50})
    assert tip(page)[0] == "▸ n0 GPU 1: 120 W"

    box, screen = page.locator(POWER).bounding_box(), page.context.new_cdp_session(page)
    for kind, across in (("Start", 0.2), ("Move", 0.5), ("Move", 0.99), ("End", None)):
        at = [{"x": box["x"] + across * box["width"], "y": box["y"] + 50}] if across else []
        screen.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": at})
    expect(page.locator("#tip")).to_contain_text("n0 GPU 1: 220 W")
    shown = page.locator("#tip").bounding_box()
    assert 0 <= shown["x"] <= shown["x"] + shown["width"] <= 375
    page.locator("h3", has_text="CPU use").tap()
    assert page.locator("#tip").is_hidden()


def test_the_lines_for_the_next_run_are_copied_whole_from_a_file(opened):
    outcome = scenes.outcome_of([gpu((HOUR, 90)), gpu((HOUR, 0), mem_mib=0)])
    changed = request_line("--gres=gpu:1", "gpu:2", "for each node")
    outcome.summary["next_request"] = [request_line("--nodes=1"), changed]
    page = opened(outcome, PHONE)
    assert page.locator("#next-run li").all_inner_texts() == [
        "--gres=gpu:1 in place of gpu:2, for each node"
    ]
    page.evaluate("document.body.append(document.createElement('textarea'))")

    def pasted():
        page.fill("textarea", "")
        page.keyboard.press("Control+V")
        return page.input_value("textarea")

    page.locator("#next-run .copy").tap()
    assert page.locator("#next-run .copy").inner_text() == "Copied"
    assert pasted() == "#SBATCH --nodes=1\n#SBATCH --gres=gpu:1"
    page.locator(".verdict .copy").press("Enter")
    assert pasted() == "--gres=gpu:1"


def test_a_silent_node_marks_each_partial_total_and_has_unknown_rows(opened):
    settings = Settings(co2_g_per_kwh=100, price_per_gpu_hour=2, price_per_kwh=1)
    load = gpu((HOUR, 0), (HOUR, 90))
    page = opened(scenes.outcome_of([load, load], silent=1, gpu_count=4, settings=settings))
    terms = page.locator("dt:has(+ dd:has-text('from only 1 of 2 nodes'))").all_text_contents()
    marked = {"Used", "Idle", "Utilization", "GPU memory", "GPU energy", "CO₂", "Cost", "GPUs"}
    assert set(terms) == marked
    assert page.locator("#unreported .labels").inner_text() == "n1"
    assert tip_at(page, "#unreported .plot", 0.5) == ["2 GPUs: not measured"]
    seen, unseen = (page.locator(f"{at} .plot").bounding_box() for at in (".panel", "#unreported"))
    assert (unseen["width"], unseen["height"]) == (seen["width"], seen["height"])


def test_a_running_job_does_not_look_finished(opened):
    page = opened(scenes.outcome_of([gpu((HOUR, 95))]))
    expect(page.locator(".headline")).to_have_css("color", "rgb(29, 122, 77)")
    assert page.locator(".provisional, .partial, #unreported").count() == 0
    page = opened(scenes.outcome_of([gpu((HOUR, 95))], final=False))
    expect(page.locator(".headline")).to_have_css("color", "rgb(91, 102, 116)")
    assert page.locator(".headline").inner_text().startswith("Provisional.")
    assert "as of 2025-07-01 01:00:00 UTC" in page.locator(".banner").inner_text()


def test_phases_are_on_the_time_axis_in_the_tooltip_and_in_the_split(opened):
    outcome = scenes.outcome_of([gpu((HOUR, 0), (3 * HOUR, 90))])
    outcome.summary["phases"] = [
        phase("load", (0, HOUR)),
        phase("train", (HOUR, 4 * HOUR)),
        phase("save", (2 * HOUR, 2 * HOUR + 15), (3 * HOUR, 3.5 * HOUR), parent="train"),
    ]
    outcome.summary["totals"]["unused_by_cause"] = {"phase:load": 1, "unexplained": 0.3}
    page = opened(outcome)
    assert page.locator(".phases .labels span").all_inner_texts() == ["load", "train", "save"]
    plot, train = (page.locator(at).bounding_box() for at in (POWER, ".phases .p1 path >> nth=0"))
    assert (train["x"] - plot["x"], train["width"]) == pytest.approx(
        (plot["width"] / 4, plot["width"] * 3 / 4), abs=1
    )
    assert tip_at(page, POWER, 0.1)[:-1] == ["phase load"]
    assert tip_at(page, POWER, 0.502)[:-1] == ["phase train", "phase save, for 25% of it"]
    assert tip_at(page, ".phases .plot", 0.8) == ["phase train", "phase save"]
    in_split = page.locator(".slices li", has_text='Idle in phase "load" 25%').locator("i")
    colour = in_split.evaluate("key => getComputedStyle(key).backgroundColor")
    expect(page.locator(".phases path").first).to_have_css("fill", colour)
    assert page.locator("section:has(> h2:text-is('Phases')) tbody tr").count() == 3


def test_progress_is_set_beside_that_of_earlier_runs(opened):
    def at(per_s):
        return {"samples": {"count": per_s * HOUR, "per_s": per_s, "energy_j_per_unit": 2}}

    outcome = scenes.outcome_of([gpu((HOUR, 90))])
    earlier = scenes.earlier_run("5", used_pct=60, progress=at(80))
    outcome.summary.update(progress=at(100), earlier_runs=[earlier])
    page = opened(outcome)
    assert "100 samples/s" in page.locator("#progress").inner_text()
    assert "25% faster than job 5" in page.locator("#compared").inner_text()
    assert (column(page, "#earlier", "Used"), column(page, "#earlier", "Rate of samples")) == (
        ["90%", "60%"],
        ["100/s", "80/s"],
    )


def column(page, section, heading):
    place = page.locator(f"{section} thead th").all_inner_texts().index(heading)
    return page.locator(f"{section} td:nth-child({place + 1})").all_inner_texts()


def test_uuids_show_on_request_even_without_the_script(opened, sixteen):
    page = opened(sixteen, DESKTOP | {"java_script_enabled": False})
    assert "GPU-0" not in page.inner_text("body")
    assert page.locator(".copy:visible, #gpu-menu:visible").count() == 0
    page.check("#uuids")
    assert column(page, "#gpus", "GPU")[6].split() == [
        *("n1", "GPU", "2"),
        "GPU-00010002-0000-0000-0000-000000000000",
    ]


def array_of_two(settings):
    """Task 1 was requeued."""
    tasks = [
        scenes.outcome_of(
            [gpu((HOUR / 2, 0), (HOUR / 2, util_pct))],
            job={"id": str(11 + task)},
            display_id=f"10_{task}",
            array_id="10",
            state=state,
        )
        for task, util_pct, state in ((0, 80, "COMPLETED"), (1, 20, "REQUEUED"))
    ]
    array = summarize_array("10", [Run(None, task.summary) for task in tasks], 0, settings)
    return render_array("html", *array, settings), tasks


def test_an_array_has_units_a_true_median_and_a_way_to_each_task(opened, tmp_path):
    html, tasks = array_of_two(Settings())
    for task in tasks:
        names = report_names(task.summary["job"])
        write_reports(task, Settings(), tmp_path / "gpu-metrics-10", {"html": names["html"]})
    page = opened(html)
    assert column(page, "#spread", "Median")[0] == "25%"
    assert column(page, "#worst", "Idle GPU\N{NON-BREAKING HYPHEN}hours") == ["0.5", "0.5"]
    assert page.locator("#worst code").all_inner_texts() == [
        "gpu-metrics show 10_1 --restart 0",
        "gpu-metrics show 10_0",
    ]
    for task in ("10_0", "10_1"):
        page.locator("#worst").get_by_role("link", name=task).click()
        assert page.title() == f'GPU report for job {task} "train.sh"'
        page.go_back()


def site_with(tmp_path, name, content):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates" / name).write_text(content)
    return Settings(file=tmp_path / "config.yaml")


def test_a_site_can_say_where_a_tasks_report_is_served(tmp_path):
    own = '{% extends "builtin/array.html.j2" %}{% set task_address = "/job/{id}?run={restart}" %}'
    html, _ = array_of_two(site_with(tmp_path, "array.html.j2", own))
    assert set(re.findall(r'href="(.*?)"', html)) == {"/job/10_0?run=0", "/job/10_1?run=0"}


def test_a_sites_own_styles_lie_over_ours(opened, sixteen, tmp_path):
    page = opened(sixteen, settings=site_with(tmp_path, "report.css", "body { color: #010203; }"))
    expect(page.locator("body")).to_have_css("color", "rgb(1, 2, 3)")
    expect(page.locator("#picked")).to_have_css("position", "fixed")


# Each word that is split over two lines, or that shows only in part.
BROKEN_WORDS = """selector => [...document.querySelectorAll(selector)].flatMap(element => {
    const frame = element.getBoundingClientRect(), broken = [];
    const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) for (const word of texts.currentNode.data.matchAll(/[^\\s-]+/g)) {
        const range = new Range();
        range.setStart(texts.currentNode, word.index);
        range.setEnd(texts.currentNode, word.index + word[0].length);
        const [box, ...more] = range.getClientRects();
        const isCut = box && (box.left < frame.left - 1 || box.right > frame.right + 1);
        if (more.length || (isCut && box.top < frame.bottom - 3)) broken.push(word[0]);
    }
    return broken;
})"""


def test_on_a_phone_no_word_is_cut_and_a_table_keeps_its_headings(opened):
    steps = [step(0, "preprocess_imagenet_shards.py", 0, 600), step(1, "train", 600, HOUR)]
    parts, facts = scenes.run_of([gpu((HOUR, 90))] * 24, steps=steps)
    parts[0]["node"] = parts[0]["job"]["nodes"] = "gpu-a100-rack12-node0017"
    outcome = summarize(parts, facts, Settings(), final=True)
    outcome.summary["phases"] = [phase("tokenize_and_pack_the_corpus", (0, 600))]
    page = opened(outcome, PHONE)
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert page.evaluate(BROKEN_WORDS, ".labels > *, .axis span, .step, th, td, dt, h3") == []

    expect(page.locator("#gpus .scroll-sign")).to_contain_text("sideways → and down")
    table = page.locator("#gpus .scroll")
    table.evaluate("box => box.scrollTo(9999, 9999)")
    frame, heading, name = (
        each.bounding_box()
        for each in (table, table.locator("th").nth(10), table.locator("td:first-child").last)
    )
    assert (heading["y"], name["x"]) == pytest.approx((frame["y"], frame["x"]), abs=1)
    assert name["x"] + name["width"] < heading["x"] < 375 - heading["width"]


def test_paper_gets_whole_tables_and_no_buttons(opened, sixteen):
    page = opened(sixteen)
    # The width of A4 between its margins.
    page.set_viewport_size({"width": 718, "height": 300})
    page.check("#uuids")
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 718
    assert page.evaluate(BROKEN_WORDS, "th, td.text") == []
    assert page.locator("#gpus .scroll").evaluate("box => box.scrollHeight == box.clientHeight")
    assert page.locator(".action:visible, select:visible, .scroll-sign:visible").count() == 0


def test_a_shards_use_is_of_its_share(opened):
    page = opened(scenes.outcome_of([gpu((HOUR, 20), sharing="shard", fraction=0.25)]))
    assert " ".join(page.locator(".verdict dd").nth(1).inner_text().split()) == (
        "80% of the job's share; mean utilization is 20% of the whole card"
    )


def test_mig_slices_without_utilization_can_still_be_told_apart(opened):
    slices = [gpu((HOUR, 9), mem_mib=mib, sharing="mig", fraction=0.5) for mib in (8192, 40960)]
    for made, _ in slices:
        made["timeline"]["util_pct"] = [None] * len(made["timeline"]["util_pct"])
    page = opened(scenes.outcome_of(slices))
    assert "as 2 MIG slices" in page.locator(".verdict dd").first.inner_text()
    assert page.locator(".panel").count() == 0
    page.locator("td.gpu button").last.click()
    assert picked_levels(page)[0] == pytest.approx(50)


def test_an_arrays_links_follow_where_the_site_puts_its_tasks_files():
    html, _ = array_of_two(Settings(array_reports="beside"))
    assert 'href="gpu-metrics-10_0.html"' in html
