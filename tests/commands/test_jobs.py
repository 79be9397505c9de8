"""`jobs` and `compare` on a store alone. tests/slurm/test_jobs.py adds Slurm's side."""

import csv
import io
import itertools
import json
import os
import re
import subprocess
import sys

import pytest

from gpu_metrics.report.tables import ROW_FIELDS, sorted_by
from tests import scenes
from tests.scenes import HOUR, JULY_1, gpu

DAY = 24 * HOUR
YEAR = ("--since", "2025-01-01", "--until", "2026-01-01")


@pytest.fixture
def listed(tmp_path, environ, gpu_metrics):
    environ |= {"PATH": str(tmp_path), "TZ": "UTC"}
    for job_id, start, hours, utils, facts in [
        (9, JULY_1 - 9 * DAY, 1, [50], {"account": "a", "name": "=1+1"}),
        (10, JULY_1 - HOUR, 2, [100, 0], {"account": "b", "state": "FAILED"}),
        (11, JULY_1 - HOUR, 1, [20], {"account": "a", "name": "\x1b[2J"}),
        (12, JULY_1 + 95 * DAY, 4, [80], {"display_id": "12_1", "array_id": "12"}),
    ]:
        node = [gpu((hours * HOUR, pct)) for pct in utils]
        job = {"id": str(job_id), "partition": "long" if hours > 2 else "short"}
        scenes.store(tmp_path / "store", node, uid=os.getuid(), job=job, start=start, **facts)

    def list_jobs(*options, field="id"):
        rows = json.loads(gpu_metrics("jobs", *options, "--format", "json").stdout)
        return [row[field] for row in rows] if field else rows

    return list_jobs


def test_filters_and_order(listed):
    assert listed(*YEAR, "--sort", "job") == ["9", "10", "11", "12_1"]
    assert listed(*YEAR, "--sort", "-util") == ["12_1", "9", "10", "11"]
    assert listed(*YEAR, "--sort", "-account")[::3] == ["10", "12_1"]
    assert listed(*YEAR, "--account", "a") == ["9", "11"]
    assert listed(*YEAR, "--partition", "long,other") == ["12_1"]
    assert listed(*YEAR, "--state", "failed") == ["10"]


def test_a_row_has_the_documented_fields(listed):
    assert set(listed(*YEAR, field=None)[0]) == {*ROW_FIELDS, "all_jobs_seen", "schema"}


def test_every_column_sorts_both_ways_with_unknown_values_last(listed):
    rows = listed(*YEAR, field=None)
    # As text, 9 would come last.
    as_numbers = {"id": ["9", "10", "11", "12_1"], "raw_id": ["9", "10", "11", "12"]}
    for field in set(ROW_FIELDS) - {"unused_by_cause"}:
        known = [row[field] for row in rows if row[field] is not None]
        rising = as_numbers.get(field, sorted(known))
        unknown = [None] * (len(rows) - len(known))
        for reverse, wanted in ((False, rising), (True, rising[::-1])):
            found = [row[field] for row in sorted_by(rows, field, reverse=reverse)]
            assert found == wanted + unknown, field


def test_a_run_counts_in_the_one_quarter_that_it_ended_in(listed):
    edges = ["2025-04-01", "2025-07-01", "2025-10-01", "2026-01-01"]
    quarters = [
        listed("--since", a, "--until", b, "--sort", "id") for a, b in itertools.pairwise(edges)
    ]
    assert quarters == [["9"], ["10", "11"], ["12_1"]]
    assert listed("--since", "2025-07-01T03:00+02:00", "--until", "2025-08-01") == ["10"]


def test_a_roll_up_weights_by_measured_time(listed, gpu_metrics):
    done = gpu_metrics("jobs", *YEAR, "--by", "account", "--sort", "account", "--format", "csv")
    fields = ("account", "jobs", "gpu_hours", "idle_gpu_hours", "util_mean_pct", "energy_kwh")
    assert [
        [row[field] for field in fields] for row in csv.DictReader(io.StringIO(done.stdout))
    ] == [
        ["a", "2", "2", "0", "35", "0.4"],
        ["b", "1", "4", "2", "50", "0.8"],
        ["", "1", "4", "0", "80", "0.8"],
    ]
    assert listed(*YEAR, "--by", "array", "--sort", "array", field="array") == [
        "9",
        "10",
        "11",
        "12",
    ]
    table = gpu_metrics("jobs", *YEAR, "--by", "array").stdout
    (total,) = re.findall("(?m)^Total .*", table)
    assert total.split() == ["Total", "4", "10.00", "10.00", "2.00", "0.00", "59%", "2.00", "4.10"]


def test_two_keys_give_a_row_for_each_pair_and_a_limit_keeps_the_total(listed, gpu_metrics):
    rows = listed(*YEAR, "--by", "month,partition", field=None)
    assert [(row["month"], row["partition"], row["gpu_hours"]) for row in rows] == [
        ("2025-06", "short", 1),
        ("2025-07", "short", 5),
        ("2025-10", "long", 4),
    ]
    table = gpu_metrics("jobs", *YEAR, "--by", "state,node", "--limit", 1).stdout
    assert re.findall(r"(?m)^(\w+) +(?:n0)? +(\d) +([\d.]+)", table) == [
        ("COMPLETED", "3", "6.00"),
        ("Total", "4", "10.00"),
    ]
    assert "1 row that --limit left out" in table


def test_cost_is_at_todays_prices_and_follows_the_older_columns(listed, gpu_metrics, tmp_path):
    with (tmp_path / "config.yaml").open("a") as config:
        config.write("price_per_gpu_hour: 2\nprice_per_kwh: 0.5\n")
    sheet = gpu_metrics("jobs", *YEAR, "--name", "=1+1", "--by", "qos", "--format", "csv").stdout
    heads, cells = csv.reader(io.StringIO(sheet))
    assert (heads[0], heads[-3:]) == ("qos", ["unused_gpu_hours", "unused_by_cause", "cost"])
    assert float(cells[-1]) == 2 * 1 + 0.5 * 0.2


def test_without_sacct_it_says_that_jobs_may_be_missing(listed, gpu_metrics):
    table = gpu_metrics("jobs", *YEAR)
    assert "These may not be all the jobs" in table.stdout
    assert "cannot run sacct" in table.stderr
    assert set(listed(*YEAR, field="all_jobs_seen")) == {False}


def test_names_stay_text(listed, gpu_metrics):
    table, sheet = (
        gpu_metrics("jobs", *YEAR, "--format", form).stdout for form in ("table", "csv")
    )
    assert "\x1b" not in table + sheet
    assert {"'=1+1", r"\x1b[2J"} < {row["name"] for row in csv.DictReader(io.StringIO(sheet))}


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:100],
        lambda text: "",
        lambda text: "[]",
        lambda text: '{"schema": 1}',
        lambda text: text.replace('"schema":1', '"schema":2'),
        lambda text: text.replace('"gpu_hours":4.0', '"gpu_hours":"4"'),
        lambda text: text.replace('"gpu_hours":4.0', '"gpu_hours":NaN'),
        lambda text: text.replace("2025-07-01T01", "yesterday"),
    ],
)
def test_a_damaged_file_is_named_and_the_other_jobs_still_list(
    listed, gpu_metrics, tmp_path, damage
):
    (file,) = tmp_path.glob("store/*/*/10/*/summary.json")
    file.write_text(damage(file.read_text()))
    done = gpu_metrics("jobs", *YEAR, "--format", "json")
    assert [row["id"] for row in json.loads(done.stdout)] == ["9", "11", "12_1"]
    assert (done.returncode, done.stderr.count(str(file))) == (0, 1)


@pytest.mark.usefixtures("listed")
def test_show_names_a_damaged_summary_and_makes_it_again_from_the_parts(gpu_metrics, tmp_path):
    (file,) = tmp_path.glob("store/*/*/10/*/summary.json")
    file.write_text("")
    shown = gpu_metrics("show", 10, "--format", "json")
    (line,) = shown.stderr.splitlines()
    assert str(file) in line
    assert json.loads(shown.stdout)["totals"]["gpu_hours"] == 2 * 2


@pytest.mark.usefixtures("listed")
def test_show_refuses_a_summary_of_a_newer_format(gpu_metrics, tmp_path):
    (file,) = tmp_path.glob("store/*/*/10/*/summary.json")
    file.write_text(file.read_text().replace('"schema":1', '"schema":2'))
    shown = gpu_metrics("show", 10)
    assert shown.returncode == 1
    (line,) = shown.stderr.splitlines()
    assert f"{file} has format 2" in line


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--since", "July"], 2, "a date such as 2026-07-01"),
        (["--since", "2026"], 2, "a date such as 2026-07-01"),
        (["--since", "2025-07-01", "--until", "2025-06-01"], 2, "--since must be before"),
        (["--sort", "speed"], 2, "There is no column 'speed'"),
        (["--by", "user,colour"], 2, "there is no key 'colour'"),
        (["--state", "done"], 2, "There is no state 'DONE'"),
        (["--user", "no-such"], 1, "there is no user 'no-such'"),
        (["--running"], 1, "cannot run squeue"),
    ],
)
def test_bad_input(listed, gpu_metrics, options, status, message):
    done = gpu_metrics("jobs", *options)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr.splitlines()[-1]


def test_own_runs_are_listed_and_compared_with_a_slurm_job(listed, gpu_metrics, gpus):
    gpu_metrics("run", "--output", "out", "--", "/bin/sleep", "1")
    (run_id,) = listed("--since", "1h")
    done = gpu_metrics("compare", 10, run_id, "out", "out/summary.json", "--format", "json")
    assert [(job["scheduler"], job["gpus"]) for job in json.loads(done.stdout)] == [
        ("slurm", 2),
        *[("standalone", 4)] * 3,
    ]


def test_compare_sets_jobs_arrays_and_files_side_by_side(listed, gpu_metrics, tmp_path):
    other = {"schema": 1, "job": {"id": "f5Xy", "scheduler": "flux"}, "totals": {"gpu_hours": 2}}
    (tmp_path / "other.json").write_text(json.dumps(other), encoding="utf-16")
    lines = [
        line.split() for line in gpu_metrics("compare", 10, 12, "other.json").stdout.splitlines()
    ]
    assert ["Job", "10", "12", "f5Xy"] in lines
    assert ["GPU-hours", "4", "4", "2", "(x0.5)"] in lines
    assert ["Utilization", "50%", "80%", "-"] in lines
    assert ["Advice", "unused-gpus"] in lines
    table = gpu_metrics("compare", 9, 11, "--format", "csv").stdout
    assert [row["name"] for row in csv.DictReader(io.StringIO(table))] == ["'=1+1", r"\x1b[2J"]


@pytest.fixture
def with_phases(tmp_path):
    """Two summary files. The second run loads in half the time, and trains twice as fast."""
    for name, load_s, per_s in (("a.json", 1800, 100), ("b.json", 900, 200)):
        summary = scenes.outcome_of([gpu((load_s, 0), (HOUR, 100))]).summary
        rate = {"samples": {"count": per_s * HOUR, "per_s": per_s, "energy_j_per_unit": 2}}
        summary["totals"]["unused_by_cause"] |= {"start": 0, "phase:=load, it": load_s / HOUR}
        summary["phases"] = [
            scenes.phase("=load, it", (0, load_s)),
            scenes.phase("train\x1b", (load_s, load_s + HOUR), progress=rate),
        ]
        (tmp_path / name).write_text(json.dumps(summary | {"progress": rate}))
    return "a.json", "b.json"


def test_compare_has_causes_phases_and_rates(listed, gpu_metrics, with_phases):
    table = gpu_metrics("compare", *with_phases, 10).stdout
    lines = [re.split(" {2,}", line.strip()) for line in table.splitlines()]
    assert ['Idle in phase "=load, it"', "0.5 GPU-hours", "0.25 GPU-hours", "0 GPU-hours"] in lines
    assert ["On GPUs never used", "0 GPU-hours", "0 GPU-hours", "2 GPU-hours"] in lines
    assert lines[lines.index(['Phase "=load, it"']) + 1] == ["Time", "30m", "15m (x0.5)", "-"]
    assert lines.count(["Rate", "100 samples/s", "200 samples/s (x2)", "-"]) == 2
    assert [r'Phase "train\x1b"'] in lines


def test_compares_new_fields_follow_those_that_it_had(listed, gpu_metrics, with_phases):
    printed = gpu_metrics("compare", 10, *with_phases, "--format", "csv").stdout
    plain, _, second = csv.DictReader(io.StringIO(printed))
    assert "final,simulated,unused_gpu_hours,unused_by_cause,verdict,unused:" in printed
    rate = r"phase:train\x1b:progress:samples:per_s"
    assert (plain[rate], second[rate], second["progress:samples:count"]) == ("", "200", "720000")
    assert second["unused:phase:=load, it:gpu_hours"] == "0.25"
    _, job = json.loads(gpu_metrics("compare", *with_phases, "--format", "json").stdout)
    assert list(job)[-5:] == ["simulated", "verdict", "progress", "phases", "source"]
    assert [phase["held_s"] for phase in job["phases"]] == [900, HOUR]


def test_a_command_under_run_is_set_beside_its_last_run(gpu_metrics, gpus, tmp_path):
    for folder in ("one", "two"):
        gpu_metrics("run", "--output", folder, "--", "sleep", "0.5")
    one, two = json.loads(gpu_metrics("compare", "one", "last", "--format", "json").stdout)
    summary = json.loads((tmp_path / "two/summary.json").read_text())
    assert two["id"] == summary["job"]["id"]
    assert [run["display_id"] for run in summary["earlier_runs"]] == [one["id"]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("gone.json", None, "no file or folder 'gone.json'"),
        ("report.txt", "GPU report", "give the job's .json file"),
        ("list.json", "[1]", "list.json is not a job's summary"),
        ("other.json", '{"schema": 1}', "other.json is not a job's summary"),
    ],
)
def test_compare_names_a_bad_file(listed, gpu_metrics, tmp_path, name, content, message):
    if content:
        (tmp_path / name).write_text(content)
    done = gpu_metrics("compare", 10, name)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert message in done.stderr


def test_slow_work_shows_a_bar_on_a_terminal_and_nowhere_else():
    program = (
        "import time; from gpu_metrics.base.progress import tracked\n"
        "print(sum(time.sleep(0.1) or n for n in tracked(range(15), 'Reading jobs')))"
    )
    command = [sys.executable, "-c", program]
    piped = subprocess.run(command, capture_output=True)
    assert (piped.stdout, piped.stderr) == (b"105\n", b"")
    screen, terminal = os.openpty()
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env={"TERM": "xterm"})
    assert done.stdout == b"105\n"
    assert re.search(rb"Reading jobs.*15/15", os.read(screen, 65536), re.DOTALL)


def test_the_most_unused_time_comes_first(listed):
    assert listed(*YEAR, "--sort", "-unused", field="unused_gpu_hours") == [2, 0.8, 0.8, 0.5]
    by_account = listed(*YEAR, "--by", "account", "--sort", "-unused", field=None)
    assert [(row["account"], row["unused_gpu_hours"]) for row in by_account][:2] == [
        ("b", 2),
        ("a", 1.3),
    ]
