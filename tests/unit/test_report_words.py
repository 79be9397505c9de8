"""What the text and Markdown reports say, on summaries whose figures are written out here."""

import re

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from gpu_metrics.base import units
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize_array
from gpu_metrics.model.row import Run
from gpu_metrics.report.render import render, render_array
from tests import scenes
from tests.commands.test_reports import HOSTILE
from tests.scenes import HOUR, gpu, step

FORMS = pytest.mark.parametrize("form", ["text", "markdown"])
UUID = "GPU-00000001-0000-0000-0000-000000000000"


def report(form="text", *nodes, settings=Settings(), uuids=False, fields=(), **details):  # noqa: B008
    summary, parts = scenes.outcome_of(
        *nodes or [[gpu((HOUR, 90))] * 2], settings=settings, **details
    )
    summary |= dict(fields)
    shown = render(form, summary, parts, settings, uuids=uuids)
    if form == "text":
        assert max(map(cell_len, shown.splitlines())) <= 80
    return shown


def words(shown):
    """The same in either form."""
    return " ".join(shown.replace(":**", "").replace("*", "").replace("|", "").split())


def counter(per_s, energy_j_per_unit=2, count=1000):
    return {"count": count, "per_s": per_s, "energy_j_per_unit": energy_j_per_unit}


def phase(name, from_s, to_s, **figures):
    return {
        "name": name,
        "parent": None,
        "count": 1,
        "held_s": to_s - from_s,
        "spells_s": [[from_s, to_s, to_s - from_s]],
        "node_count": 1,
        "util_mean_pct": 80,
        "mem_peak_mib": 2048,
        "energy_j": 36_000,
        "unused_gpu_hours": 0.25,
        "progress": {},
    } | figures


def earlier(display_id="5", **figures):
    return {
        "display_id": display_id,
        "start": "2025-06-30T00:00:00Z",
        "state": "COMPLETED",
        "held_s": 2 * HOUR,
        "gpus": 2,
        "used_pct": 45,
        "energy_j": 720 * 3600,
        "progress": None,
    } | figures


@pytest.mark.parametrize(
    ("per_s", "shown"),
    [
        (850, "850 steps/s"),
        (0.5, "30 steps/min"),
        (1 / 1800, "2 steps/h"),
        (1 / 172_800, "0.5 steps/day"),
        (2.5e6, "2.5 million steps/s"),
        (3e300, "3e+300 steps/s"),
        (1e-300, "8.64e-296 steps/day"),
        (0, "0 steps/s"),
    ],
)
def test_a_rate_has_a_unit_that_suits_its_size(per_s, shown):
    assert units.pace(per_s, "steps") == shown


@pytest.mark.parametrize(
    ("joules", "shown"),
    [(7.2e6, "2 kWh"), (250, "250 J"), (0.004, "4 mJ"), (2e-12, "2 pJ"), (1e-300, "1e-300 J")],
)
def test_the_energy_for_each_has_a_unit_that_suits_its_size(joules, shown):
    assert units.energy_each(joules) == shown


@FORMS
def test_a_gpu_has_one_name_and_no_uuid(form):
    loads = [gpu((HOUR, 90)), gpu((HOUR, 90), ecc_corrected=1, sm_active_pct=50)]
    loads[1][0]["processes"] = [
        {"pid": 41, "name": "python", "mem_peak_mib": 9, "util_mean_pct": None}
        | {"mps_client": False, "mps_limits": None, "mps_limit_faults": [], "unavailable": {}}
    ]
    summary, parts = scenes.outcome_of(loads, steps=[step(n, "s", 0, HOUR) for n in range(2)])
    summary["steps"][0]["uuids"] = [UUID]
    summary["notes"] = [f"n0: {UUID}: it fell off the bus"]
    shown = words(render(form, summary, parts, Settings()))
    for place in (" 90%", " 50%", " 41 9 MiB", ": 1 corrected", ": it fell off", "; overlaps"):
        assert re.search(f"n0 GPU 1( Simulated GPU 80GB)?{place}", shown), place
    assert "GPU-0" not in shown


@FORMS
def test_uuids_come_on_request(form):
    assert f"n0 GPU 1 {UUID}" in words(report(form, uuids=True))
    summary = scenes.outcome_of([gpu((HOUR, 90))] * 2).summary
    array = summarize_array("7", [Run(None, summary)], 0, Settings())
    assert f"7 n0 GPU 1 {UUID}" in words(render_array(form, *array, Settings(), uuids=True))
    assert UUID not in render_array(form, *array, Settings())


@FORMS
def test_each_total_that_lacks_a_node_says_so(form):
    settings = Settings(co2_g_per_kwh=250, price_per_kwh=1, price_per_gpu_hour=2)
    loads = [gpu((HOUR, 90)), gpu((HOUR, 0))]
    shown = words(report(form, loads, silent=1, settings=settings))
    for total in ("(39.1 GiB),", "time measured),", "400 Wh,", "250 g/kWh,", "with the energy"):
        assert f"{total} from only 1 of 2 nodes" in shown
    assert "from only" not in report(form, loads, settings=settings)


def test_a_cost_by_the_hour_is_whole_though_a_node_is_silent():
    shown = report(silent=1, settings=Settings(price_per_gpu_hour=2))
    assert "  Cost        8.00, at 2 a GPU-hour\n" in shown


def test_the_parts_of_the_held_time_have_one_unit():
    shown = report("text", [gpu((HOUR, 98))])
    assert re.findall(r"%  ([\d.]+ GPU-\w+)", shown) == ["0.98 GPU-hours", "0.02 GPU-hours"]


def test_totals_with_a_long_gap_say_so():
    shown = report("text", [gpu((HOUR / 2, 90), (HOUR / 2, None))])
    assert "100 Wh, from only 50% of the GPU time" in shown


@FORMS
def test_a_running_job_is_provisional_and_dated(form):
    shown = report(form, final=False)
    assert "NOT FINAL: figures as of 2025-07-01 01:00:00 UTC" in shown.splitlines()[0]
    assert "Provisional. " in shown
    assert "Good" not in shown


@pytest.mark.parametrize(
    ("state", "exit_code", "shown"),
    [
        ("FAILED", "1:0", "FAILED (exit status 1)"),
        ("FAILED", "0:9", "FAILED (killed by signal 9)"),
        ("OUT_OF_MEMORY", "0:125", "OUT_OF_MEMORY"),
        ("COMPLETED", "0:0", "COMPLETED"),
    ],
)
def test_an_exit_code_is_put_in_words(state, exit_code, shown):
    assert f" UTC, {shown}\n" in report(state=state, exit_code=exit_code)


@FORMS
def test_phases_have_their_figures_and_a_lane(form):
    save = phase("save", 900, HOUR, parent="train", count=30, spells_s=[[900, HOUR, 60]], held_s=60)
    phases = [phase("load", 0, 900), save, phase("train", 900, HOUR)]
    shown = report(form, fields={"phases": phases})
    assert "train 1 45m 80% 2.0 GiB 10 Wh 0.25 GPU-hours save" in words(shown)
    assert re.search(r"\n    save +30 +1m |save \(in train\) \| 30 \| 1m ", shown)
    lanes = [
        "  load          " + "=" * 16,
        "  train         " + " " * 16 + "=" * 48,
        "    save        " + " " * 16 + "-" * 48,
    ]
    assert "\n".join(lanes) in shown


def test_phases_that_are_each_inside_the_other_are_both_shown():
    phases = [phase("a", 0, 900, parent="b"), phase("b", 0, 900, parent="a")]
    assert re.findall(r"^ +(\w) +1 +15m", report(fields={"phases": phases}), re.M) == ["a", "b"]


def test_a_phase_that_only_some_nodes_had_says_so():
    fields = {"phases": [phase("save", 0, 900), phase("train", 900, HOUR, node_count=2)]}
    shown = report("text", *[[gpu((HOUR, 90))]] * 2, fields=fields)
    assert "The figures of save are from only 1 of 2 nodes." in words(shown)


@FORMS
def test_progress_is_a_rate_and_an_energy_for_the_job_and_each_phase(form):
    fields = {
        "progress": {"items": counter(850, 0.004, 3_060_000)},
        "phases": [phase("train", 0, 1800, progress={"items": counter(1700, 0.002, 3_060_000)})],
    }
    shown = words(report(form, fields=fields))
    assert "Progress 3.06 million items, at 850 items/s and 4 mJ of GPU energy each" in shown
    assert "train items 3.06 million 1,700/s 2 mJ" in shown


def with_idle_phase(name, settings=Settings()):  # noqa: B008
    summary, parts = scenes.outcome_of([gpu((HOUR / 2, 0), (HOUR / 2, 100))])
    summary["totals"]["unused_by_cause"] = {f"phase:{name}": 0.5}
    progress = {name: counter(1e9), "b": counter(None, None), "c": counter(1e-9, 1e300, 1e300)}
    summary["phases"] = [phase(name, 0, 1800, progress=progress), phase("in", 0, 9, parent=name)]
    summary["progress"], summary["earlier_runs"] = progress, [earlier(progress=progress)]
    return summary, parts, settings


@FORMS
def test_idle_time_goes_under_its_phases_name(form):
    shown = words(render(form, *with_idle_phase("load: all")))
    assert re.search(r'Idle in phase "load: all" (\[█{10} \] )?50% 0.5 GPU-hours', shown)


def test_a_sites_words_for_the_causes_need_not_know_of_phases(tmp_path):
    (tmp_path / "templates").mkdir()
    (tmp_path / "templates/phrases.j2").write_text(
        '{% macro slice(name, final) %}{{ {"used": "Ours"}[name] }}{% endmacro %}'
    )
    shown = render("text", *with_idle_phase("load", Settings(file=tmp_path / "config.yaml")))
    assert "\n  Ours " in shown
    assert '\n  Idle in phase "load" ' in shown


@pytest.mark.parametrize("name", [*HOSTILE, "```", "\x01" * 64], ids=range(len(HOSTILE) + 2))
def test_the_name_of_a_phase_or_a_counter_stays_text(name):
    text, markdown = (render(form, *with_idle_phase(name)) for form in ("text", "markdown"))
    in_ascii = render("text", *with_idle_phase(name), ascii=True)
    assert in_ascii.isascii()
    assert max(map(cell_len, (text + in_ascii).splitlines())) <= 80
    assert all(map(str.isprintable, (text + markdown).split("\n")))

    def markup(source):
        tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(source)
        return [each.type for token in tokens for each in [token, *(token.children or ())]]

    assert markup(markdown) == markup(render("markdown", *with_idle_phase("plain")))


@pytest.mark.parametrize(
    ("runs", "details", "line"),
    [
        (
            [earlier(progress={"steps": counter(40, 3)})],
            {},
            "25% faster than job 5: 50 steps/s, up from 40/s; 2 J each, down from 3 J; "
            "90% used, up from 45%.",
        ),
        (
            [earlier(progress={"steps": counter(100, 2)}, used_pct=90, gpus=4)],
            {},
            "50% slower than job 5: 50 steps/s, down from 100/s; 2 J each, about as before; "
            "90% used, about as before; 2 GPUs in place of 4.",
        ),
        (
            [earlier(progress={"other": counter(1)})],
            {},
            "Beside job 5: 90% used, up from 45%; took 1h, down from 2h; 400 Wh, down from 720 Wh.",
        ),
        ([earlier()], {"final": False}, "Beside job 5: 90% used, up from 45%."),
        ([earlier(state="FAILED")], {}, "Beside job 5 (FAILED): 90% used, up from 45%."),
        (
            [earlier(progress={"steps": counter(40)}, gpus=4)],
            {"silent": 1},
            "Beside job 5: 90% used, up from 45%; took 1h, down from 2h.",
        ),
        (
            [
                earlier("6", state="FAILED"),
                earlier("5", progress={"steps": counter(10, None)}, used_pct=None),
                earlier("4", progress={"steps": counter(70)}),
            ],
            {},
            "5 times as fast as job 5: 50 steps/s, up from 10/s. Fastest of 3 runs: job 4.",
        ),
    ],
)
def test_a_run_is_set_beside_the_last_by_what_can_be_compared(runs, details, line):
    fields = {"earlier_runs": runs, "progress": {"steps": counter(50)}}
    assert f"- **Compared:** {line}\n" in report("markdown", fields=fields, **details)
    assert f"Compared {line}" in words(report("text", fields=fields, **details))


@FORMS
def test_the_next_runs_lines_can_be_pasted_and_say_what_they_replace(form):
    kept = {"option": "--nodes=1", "replaces": None, "scope": None, "is_changed": False}
    changed = {"option": "--gres=gpu:3", "replaces": "gpu:4", "scope": "for each node"}
    lines = [
        each | {"line": f"#SBATCH {each['option']}"}
        for each in (kept, changed | {"is_changed": True})
    ]
    shown = report(form, fields={"next_request": lines})
    assert "\n#SBATCH --nodes=1\n#SBATCH --gres=gpu:3\n" in shown
    assert "- --gres=gpu:3 in place of gpu:4, for each node\n" in shown


@FORMS
def test_advice_does_not_offer_an_option_that_clashes_with_the_next_request(form):
    advice = {"rule": "r", "severity": "warning", "text": "More.", "change": "--cpus-per-gpu=16"}
    advice |= dict.fromkeys(("headline", "evidence", "remedy", "link", "gpu_hours"))
    line = {"line": "#SBATCH --cpus-per-task=21", "option": "--cpus-per-task=21"}
    line |= {"replaces": "8", "scope": None, "is_changed": True}
    shown = report(form, fields={"advice": [advice], "next_request": [line]})
    assert "--cpus-per-gpu" not in shown
