"""`show` in each format, and a site's own templates, on jobs that are in a store."""

import csv
import io
import json
import os
import re
import unicodedata

import pytest
from markdown_it import MarkdownIt

from gpu_metrics.config.settings import Settings
from gpu_metrics.report.render import render
from tests import scenes
from tests.scenes import HOUR, gpu, step

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    " @SUM(A1);-2+3",
    "{{7*7}} {held_s}",
    "\x1b[2J\x1b]0;owned\x07\r\nnext\u202e",
    "a|b `c` *d* _e_ [f](http://g) ![h](i) &amp; \\",
    "訓練" * 60,
]


@pytest.fixture
def stored(tmp_path, environ):
    environ["PATH"] = str(tmp_path)  # No Slurm commands: the store alone must do.

    def store(*nodes, **details):
        nodes = nodes or [[gpu((HOUR, 90)), gpu((HOUR, 0))]]
        return scenes.store(tmp_path / "store", *nodes, uid=os.getuid(), **details)

    return store


def columns(line):
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in line)


def test_the_text_opens_with_the_verdict(stored, gpu_metrics):
    stored()
    assert gpu_metrics("show", 7).stdout.splitlines()[3:8] == [
        "  Verdict     Poor. 1 of 2 GPUs did no work.",
        "  Held        2 GPUs for 1h (2 GPU-hours)",
        "  Used        45% mean utilization, peak memory 49% (39.1 GiB)",
        "  Idle        1 GPU-hour (50% of the time measured)",
        "  Change      --gres=gpu:1 in place of gpu:2, for each node",
    ]


@pytest.mark.parametrize(
    ("load", "verdict"),
    [
        (gpu((HOUR, 90)), "Good. The GPUs were put to good use"),
        (gpu((60, 0)), "Too short to judge."),
        (gpu((600, 0), (3000, None)), "Too little of the job's own GPU use is known"),
        (gpu((60, 90), xid_errors={"31": 1}), "The driver reported errors on 1 GPU."),
        (gpu((60, 90), xid_errors={"79": 1}), "A GPU had hardware errors."),
    ],
)
def test_no_advice_is_not_always_praise(load, verdict):
    assert verdict in render("text", *scenes.outcome_of([load]), Settings())


def test_co2_and_cost_appear_only_with_the_sites_factors(stored, gpu_metrics, tmp_path):
    stored()
    assert json.loads(gpu_metrics("show", 7, "--format", "json").stdout)["footprint"] is None
    assert "Cost" not in gpu_metrics("show", 7).stdout
    with (tmp_path / "config.yaml").open("a") as config:
        config.write("co2_g_per_kwh: 250\nprice_per_kwh: 0.5\nprice_per_gpu_hour: 2\ncurrency: EUR")
    report = gpu_metrics("show", 7).stdout
    # Two GPUs at 200 W for an hour.
    assert "CO2         100 g, at 250 g/kWh" in report
    assert "Cost        4.20 EUR, at 2 EUR a GPU-hour and 0.5 EUR a kWh" in report


@pytest.mark.parametrize("locale", [{"LC_ALL": "C"}, {"LANG": "C"}, {"LANG": ""}])
def test_text_in_a_c_locale_is_ascii_and_still_fits(stored, gpu_metrics, locale):
    stored(name=HOSTILE[-1])
    report = gpu_metrics("show", 7, **locale).stdout
    assert report.isascii()
    assert max(map(len, report.splitlines())) == 80
    assert "_" * 64 in report
    assert "訓練" in gpu_metrics("show", 7, "--format", "html", **locale).stdout


@pytest.mark.parametrize("name", HOSTILE)
def test_a_name_stays_text(name):
    steps = [
        step(0, name, 0, 600),
        step(1, name, 500, HOUR, state="OUT_OF_MEMORY", exit_code="0:125"),
    ]
    outcome = scenes.outcome_of([gpu((HOUR, 90), name=name)], name=name, account=name, steps=steps)
    shown = name if name.isprintable() else r"\x1b[2J\x1b]0;owned\x07\r\nnext\u202e"
    text, markdown, table = (
        render(form, *outcome, Settings()) for form in ("text", "markdown", "csv")
    )
    assert all(
        line.isprintable() for report in (text, markdown, table) for line in report.split("\n")
    )

    assert "".join(shown.split()) in "".join(text.split())
    assert max(map(columns, text.splitlines())) <= 80

    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(markdown)
    inline = [child for token in tokens for child in token.children or ()]
    assert f'GPU report for job 7 "{shown}"' in [child.content for child in inline]
    assert sum(shown.strip() in child.content for child in inline if child.type == "text") == 5
    assert not {"html_inline", "link_open", "image"} & {child.type for child in inline}

    (row,) = csv.DictReader(io.StringIO(table))
    assert row["job_name"].replace("'", "") == shown
    for delimiter in ",;":
        cells = [
            cell for line in csv.reader(io.StringIO(table), delimiter=delimiter) for cell in line
        ]
        assert not [cell for cell in cells if cell.strip().startswith(("=", "+", "-", "@"))]


def test_csv_has_a_row_a_gpu_and_leaves_the_unknown_empty(stored, gpu_metrics):
    stored([gpu((HOUR, 90))], [gpu((HOUR, 0), energy_j=None)])
    rows = csv.DictReader(io.StringIO(gpu_metrics("show", 7, "--format", "csv").stdout))
    assert [(row["node"], row["util_mean_pct"], row["energy_j"]) for row in rows] == [
        ("n0", "90", "720000"),
        ("n1", "0", ""),
    ]


@pytest.mark.parametrize("form", ["text", "markdown"])
def test_a_wide_job_leads_with_its_outliers_and_stays_short(wide_job, form):
    report = render(form, *wide_job, Settings())
    outliers = report[report.index("Outliers among 2,048") : report.index("Resources")]
    places = [outliers.index(node) for node in ("n411", "n300", "n77", "n500")]
    assert places == sorted(places)
    assert report.count("\n") < 80


def test_an_array_has_one_report_in_every_format(stored, gpu_metrics):
    for task, util_pct in enumerate([90, 10, 50, 70, 30]):
        job = {"id": str(11 + task)}
        stored([gpu((HOUR, util_pct))], job=job, display_id=f"10_{task}", array_id="10")
    shown = {
        form: gpu_metrics("show", 10, "--format", form).stdout
        for form in ("text", "markdown", "html", "csv", "json")
    }
    array = json.loads(shown["json"])["array"]
    assert array == json.loads(gpu_metrics("show", 12, "--array", "--format", "json").stdout)
    assert list(array["spread"]["util_mean_pct"].values()) == [10, 30, 50, 70, 90]
    assert [task["id"] for task in array["worst"]] == ["10_1", "10_4", "10_2", "10_3", "10_0"]
    assert (array["totals"]["gpu_hours"], array["totals"]["util_mean_pct"]) == (5, 50)
    for form in ("text", "markdown", "html"):
        assert "busy only 10% of the time, in 1 of 5 tasks" in shown[form]
    for form in ("text", "markdown"):
        assert "For a task's own report, run: gpu-metrics show 10_1\n" in shown[form]
    assert "| 10_1 | 10% | 49% | 1h | 1 GPU-hour | 0.9 GPU-hours |" in shown["markdown"]
    assert re.search(r"Unused +Idle\n.* GPU-hours +GPU-hours\n  10_1 .* 0.9 +0\n", shown["text"])
    assert max(map(len, shown["text"].splitlines())) <= 80
    assert [row[0] for row in csv.reader(io.StringIO(shown["csv"]))][1:] == [
        f"10_{n}" for n in range(5)
    ]


def test_an_earlier_array_with_the_same_id_is_left_out(stored, gpu_metrics):
    for task, start in ((1, scenes.JULY_1 - 1000 * HOUR), (2, scenes.JULY_1)):
        stored(job={"id": f"1{task}"}, display_id=f"10_{task}", array_id="10", start=start)
    array = json.loads(gpu_metrics("show", 10, "--array", "--format", "json").stdout)
    assert [task["id"] for task in array["tasks"]] == ["10_2"]


@pytest.fixture
def templates(tmp_path):
    (tmp_path / "templates").mkdir()
    return tmp_path / "templates"


def test_a_site_overrides_one_template_or_phrase_and_keeps_the_rest(stored, gpu_metrics, templates):
    stored(name="<b>")
    (templates / "report.txt.j2").write_text(
        '{% extends "builtin/report.txt.j2" %}\n'
        "{% block footer %}\nAsk at the café.\n{% endblock %}",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    (templates / "phrases.j2").write_text(
        "{% macro title(job, _) %}Ours: {{ job.name }}{% endmacro %}"
    )
    text, page = (gpu_metrics("show", 7, "--format", form) for form in ("text", "html"))
    assert text.stderr == page.stderr == ""
    assert text.stdout.startswith("Ours: <b>\n")
    assert text.stdout.endswith("\nAsk at the café.\ngpu-metrics report, format 1\n")
    assert "<h1>Ours: &lt;b&gt;</h1>" in page.stdout


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("report.txt.j2", b"\n{% if %}", "report.txt.j2, line 2: Expected an expression"),
        (
            "report.txt.j2",
            b"\n{{ job.nmae }}",
            "line 2: 'dict object' has no attribute",
        ),
        ("report.txt.j2", b"{{ 1 / 0 }}", "report.txt.j2, line 1: ZeroDivisionError"),
        ("report.txt.j2", b"{{ job.__class__.__mro__ }}", "is unsafe"),
        ("report.txt.j2", b"{% include 'nothing' %}", "there is no template 'nothing'"),
        ("report.txt.j2", b"{% extends 'report.txt.j2' %}", "RecursionError"),
        ("report.txt.j2", b"caf\xe9", "report.txt.j2 is not UTF-8 text"),
        ("report.txt.j2", b" \n", "report.txt.j2 printed nothing"),
        ("phrases.j2", b"{% macro idle() %}", "phrases.j2, line 1: Unexpected end of template"),
    ],
)
def test_a_broken_override_is_reported_and_the_built_in_one_used(
    stored, gpu_metrics, templates, name, content, cause
):
    stored()
    plain = gpu_metrics("show", 7).stdout
    (templates / name).write_bytes(content)
    shown = gpu_metrics("show", 7)
    assert (shown.returncode, shown.stdout, shown.stderr.count("\n")) == (0, plain, 1)
    assert str(templates) in shown.stderr
    assert cause in shown.stderr


def test_broken_site_rules_are_reported_and_the_built_in_ones_used(gpu_metrics, tmp_path):
    (tmp_path / "advice.yaml").write_text("rules:\n  stalled: off\n")
    shown = gpu_metrics("demo", "--duration", "1s")
    assert "1 of 4 GPUs did no work" in shown.stdout
    assert f"{tmp_path}/advice.yaml, line 2: stalled must be" in shown.stderr
