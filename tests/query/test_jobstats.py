"""A site's history, from the JS1: records in its accounting."""

import csv
import json

import pytest
from click.testing import CliRunner

import gpu_metrics as api
from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.cli.compare import compare
from gpu_metrics.cli.jobs import jobs
from gpu_metrics.cli.show import show
from gpu_metrics.model.jobstats.writing import format_record
from gpu_metrics.schedulers.slurm import adapter, bookings
from tests.js1 import GIB, node, packed, record, unpacked
from tests.query.rows import row
from tests.scenes import HOUR, gpu, outcome_of

PERIOD = ("--since", "2025-06-30", "--until", "2025-07-03")
TWO_GPUS = record(n0=node({"1": 80.0, "3": 20.0}))


@pytest.fixture
def add(stores, accounting, monkeypatch):
    """Puts a job of an hour in accounting."""
    monkeypatch.setattr(adapter.Slurm, "is_present", lambda _: True)
    monkeypatch.setattr(bookings, "blind_spots", lambda **_: [])

    def add_job(raw_id, text, *, gpus=2, nodes="n0", hours=(0, 1), **facts):
        text = text if isinstance(text, str) else packed(text)
        accounting.append(row(raw_id, *hours, gpus=gpus, token=text, **facts)._replace(nodes=nodes))

    return add_job


def typed(command, *arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def as_json(command, *arguments):
    return json.loads(typed(command, *arguments, "--format", "json").stdout)


def test_show_has_what_jobstats_measured(add):
    add("7", TWO_GPUS)
    summary = as_json(show, "7")
    assert summary["source"] == "jobstats"
    assert summary["totals"] == {
        "gpus": 2,
        "gpu_hours": 2,
        "measured_gpu_hours": 2,
        "coverage_pct": 100,
        "util_mean_pct": 50,
        "unused_gpu_hours": 1,
        "mem_peak_mib": 20480,
        "mem_peak_pct": 25,
        "idle_gpu_hours": None,
        "energy_j": None,
        "unused_by_cause": None,
    }
    assert [(g["number"], g["util_mean_pct"]) for g in summary["gpus"]] == [(1, 80), (3, 20)]
    assert (summary["host"]["cpu_util_pct"], summary["host"]["mem_peak_pct"]) == (25, 50)
    assert api.load(7).summary == summary


def test_each_figure_that_jobstats_lacks_is_null_with_a_reason(add):
    add("7", TWO_GPUS)
    summary = as_json(show, "7")
    for figures in (*summary["gpus"], *summary["host"]["nodes"]):
        assert {key for key, value in figures.items() if value is None} == set(
            figures["unavailable"]
        )
        assert [key for key, value in figures.items() if value == 0] in ([], ["rejected_readings"])


@pytest.mark.parametrize("form", ["text", "markdown", "html"])
def test_a_report_says_whose_figures_it_has(add, form):
    add("7", TWO_GPUS)
    report = typed(show, "7", "--format", form).stdout
    assert "These figures come from jobstats" in report
    assert "0 MiB" not in report


def test_every_table_names_the_source(add):
    add("7", TWO_GPUS)
    for command, *names in ((show, "7"), (compare, "7", "7")):
        rows = csv.DictReader(typed(command, *names, "--format", "csv").stdout.splitlines())
        assert [each["source"] for each in rows] == ["jobstats"] * 2
    assert "\n7 * " in typed(jobs, *PERIOD).stdout
    groups = as_json(jobs, *PERIOD, "--by", "node,source")
    assert [(g["node"], g["source"], g["gpu_hours"]) for g in groups] == [("n0", "jobstats", 2)]
    assert "from jobstats" in typed(compare, "7", "7").stdout
    with pytest.raises(Failure, match="come from jobstats"):
        typed(show, "7", "--timeline")


def test_csv_leaves_empty_what_is_unknown(add):
    add("7", TWO_GPUS)
    rows = csv.DictReader(typed(show, "7", "--format", "csv").stdout.splitlines())
    cells = [(float(each["util_mean_pct"]), each["energy_j"], each["idle_s"]) for each in rows]
    assert cells == [(80, "", ""), (20, "", "")]


def test_its_summary_can_be_saved_and_compared(add, tmp_path):
    add("7", TWO_GPUS)
    add("8", record(n0=node({"0": 10})), gpus=1)
    (tmp_path / "7.json").write_text(typed(show, "7", "--format", "json").stdout)
    assert as_json(show, "7.json")["totals"]["util_mean_pct"] == 50
    columns = as_json(compare, "7.json", "8")
    assert [(c["util_mean_pct"], c["energy_j"]) for c in columns] == [(50, None), (10, None)]


def test_jobs_lists_and_sums_a_mixed_history(add):
    add("1", TWO_GPUS)
    add("2", "JS1:Short", gpus=1)
    add("3", "JS1:None", gpus=1)
    add("4", record(n0=node()), gpus=0)
    rows = {each["id"]: each for each in as_json(jobs, *PERIOD)}
    assert {key: (each["source"], each["util_mean_pct"]) for key, each in rows.items()} == {
        "1": ("jobstats", 50),
        "2": ("scheduler", None),
        "3": ("scheduler", None),
    }
    (total,) = as_json(jobs, *PERIOD, "--by", "user")
    assert [total[f"{kind}gpu_hours"] for kind in ("", "measured_", "unused_")] == [4, 2, 1]
    assert (total["util_mean_pct"], total["energy_j"], total["idle_gpu_hours"]) == (50, None, None)


@pytest.mark.parametrize(
    ("text", "gpus", "reason"),
    [
        ("JS1:Short", 1, "too short to measure"),
        ("JS1:None", 1, "nothing was measured"),
        (packed(record(n0=node())), 0, "it had no GPUs"),
    ],
    ids=["short", "none", "no GPUs"],
)
def test_show_says_why_a_record_has_no_figures(add, monkeypatch, text, gpus, reason):
    monkeypatch.setattr("gpu_metrics.schedulers.slurm.absence.submit_line", lambda _: "")
    add("7", text, gpus=gpus)
    with pytest.raises(Failure, match=reason):
        typed(show, "7")


def test_a_mig_slice_has_memory_and_no_utilization(add):
    add("7", record(n0=node({"1": 0}, gpu_utilization=None)), gpus=1)
    totals = as_json(show, "7")["totals"]
    assert (totals["util_mean_pct"], totals["unused_gpu_hours"]) == (None, None)
    assert (totals["mem_peak_pct"], totals["coverage_pct"]) == (25, 0)
    assert "utilization unknown" in typed(show, "7").stdout


def test_a_node_that_jobstats_missed_is_held_and_not_measured(add):
    add("7", record(n0=node({"0": 90}), n1=node({"0": 30})), gpus=3, nodes="n[0-2]")
    summary = as_json(show, "7")
    totals = summary["totals"]
    assert (totals["gpu_hours"], totals["measured_gpu_hours"], totals["util_mean_pct"]) == (
        3,
        2,
        60,
    )
    assert summary["nodes"]["missing"] == ["n2"]
    assert summary["host"]["cpus"] is None


def test_a_resized_job_counts_each_node_for_the_time_that_it_was_held(add):
    whole = record(3 * HOUR, n0=node({"0": 100}), n1=node({"0": 0}))
    add("7", whole, gpus=2, nodes="n[0-1]", state="RESIZING")
    add("7", whole, gpus=1, hours=(1, 3))
    (listed,) = as_json(jobs, *PERIOD)
    assert (listed["gpu_hours"], listed["unused_gpu_hours"], listed["util_mean_pct"]) == (4, 1, 75)


def test_an_array_names_the_tasks_whose_figures_are_jobstats(add):
    for task in (1, 2):
        add(f"1{task}", TWO_GPUS, array_id="12", display_id=f"12_{task}")
    array = as_json(show, "12", "--array")
    assert array["totals"]["unused_gpu_hours"] == 2
    assert "12_1, 12_2 come from jobstats" in array["notes"][0]
    with pytest.raises(Failure, match="name a task"):
        typed(show, "12", "--format", "jobstats")


def test_our_token_comes_before_jobstats_record(add, accounting):
    add("7", TWO_GPUS)
    accounting[0].comments["SystemComment"] = "gm1:gpus=2,gpu_h=2.0,util=51,cov=100"
    summary = as_json(show, "7")
    assert (summary["source"], summary["totals"]["util_mean_pct"]) == ("record", 51)


@pytest.mark.parametrize("token", ["", "gm1:gpus=2,util=40"])
def test_our_own_record_gives_back_our_figures(add, accounting, token):
    ours = outcome_of([gpu((HOUR, 80)), gpu((HOUR, 0))]).summary
    add("7", format_record(ours))
    accounting[0].comments["SystemComment"] = token
    summary = as_json(show, "7")
    assert summary["source"] == "record"
    assert (summary["totals"]["idle_gpu_hours"], summary["totals"]["util_mean_pct"]) == (1, 40)
    assert summary["totals"]["energy_j"] == pytest.approx(ours["totals"]["energy_j"], rel=1e-3)
    assert [each["util_mean_pct"] for each in summary["gpus"]] == [80, 0]


def test_jobstats_figures_are_written_back_as_they_came(add):
    add("7", TWO_GPUS)
    assert unpacked(typed(show, "7", "--format", "jobstats").stdout) == TWO_GPUS


def with_gpu(**changes):
    return packed(record(n0=node({"0": 50}, **changes)))


DAMAGED = {
    "empty": "JS1:",
    "not base64": "JS1:H4s!é",
    "cut short": packed(TWO_GPUS)[:-24],
    "lower case": packed(TWO_GPUS).lower(),
    "another version": "JS2:abc",
    "too long": "JS1:" + "A" * 70_000,
    "a bomb": packed(b" " * (40 << 20)),
    "not JSON": packed(b"\xff{"),
    "deep": packed(b"[" * 100_000),
    "a list": packed([]),
    "nodes in a list": packed({"nodes": [1]}),
    "a node that is a number": packed({"nodes": {"n0": 1}}),
    "an escape in a name": packed(record(**{"\x1b[2J": node({"0": 50})})),
    "a formula for a name": packed(record(**{"=1+1": node({"0": 50})})),
    "a long name": packed(record(**{"n" * 5000: node({"0": 50})})),
    "markup for a GPU": packed(record(n0=node({"<b>": 50}))),
    "too many nodes": packed(record(n0=node({"0": 50}), n1=node())),
    "too many GPUs": packed(record(n0=node({str(n): 50 for n in range(3)}))),
    "negative": with_gpu(gpu_utilization={"0": -1}),
    "over 100%": with_gpu(gpu_utilization={"0": 1e9}),
    "NaN": with_gpu(gpu_utilization={"0": float("nan")}),
    "infinite": with_gpu(total_time=float("inf")),
    "text": with_gpu(gpu_utilization={"0": "50"}),
    "huge": with_gpu(used_memory=10**400),
    "overfull": with_gpu(gpu_used_memory={"0": 81 * GIB}),
    "absurd totals of ours": packed(TWO_GPUS | {"gm1": {"gpus": 2, "gpu_h": 1e12, "cov": 100}}),
}


@pytest.mark.parametrize("text", DAMAGED.values(), ids=DAMAGED)
def test_a_damaged_record_costs_one_line_and_no_other_row(add, text, monkeypatch):
    told = []
    monkeypatch.setattr(log, "warn_once", told.append)
    add("1", TWO_GPUS)
    add("2", text)
    done = typed(jobs, *PERIOD, "--format", "json")
    rows = {r["id"]: (r["gpu_hours"], r["util_mean_pct"]) for r in json.loads(done.stdout)}
    assert rows == {"1": (2, 50), "2": (2, None)}
    (line,) = [line for line in told if "job 2" in line]
    assert "job 2: its jobstats record cannot be read" in line
    assert line.isprintable()
    assert len(line) < 200
    with pytest.raises(Failure, match="its jobstats record cannot be read"):
        typed(show, "2")
