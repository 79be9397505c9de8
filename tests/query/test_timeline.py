"""A job's timelines as rows, from `show --timeline` and from `gpu_metrics.load`."""

import csv
import io
import json
import shutil
import sys

import pytest

from gpu_metrics import LoadError, load
from gpu_metrics.base import log, progress
from tests.query.rows import at, row
from tests.scenes import gpu, run_of

# A timeline of 1024 s has steps of 4 s.
TRAINING = gpu((256, 0, 70, 0), (768, 80, 300, 40), mem_mib=5000)
LOST = gpu((512, 50, 200, 25), (512, None))
NAME = '=1+1,"x"'


def phase(name, from_s, to_s):
    times = {"start": "2025-07-01T00:00:00Z", "held_s": to_s - from_s}
    counts = {"count": 1, "node_count": 1, "measured_gpu_hours": 1}
    figures = {"spells_s": [[from_s, to_s, to_s - from_s]], "idle_by_cause": {}, "progress": {}}
    return {"name": name} | times | counts | figures


@pytest.fixture
def job(stores):
    phases = [phase(NAME, 0, 256), phase("train", 256, 1000)]
    return stores.keep(*run_of([TRAINING, LOST], [TRAINING]), phases=phases)


def test_a_row_has_its_gpu_its_slice_and_what_ran_then(job):
    rows = load(7).timeline()
    assert len(rows) == 3 * 256
    assert rows[2 * 256 + 64] == {
        "time": "2025-07-01T00:04:16.000Z",
        "elapsed_s": 256,
        "length_s": 4,
        "phase": "train",
        "node": "n1",
        "gpu": 0,
        "uuid": "GPU-00010000-0000-0000-0000-000000000000",
        "util_pct": 80,
        "mem_activity_pct": 40,
        "mem_used_mib": 5000,
        "power_w": 300,
        "job_id": "7",
        "restart": 0,
        "simulated": False,
    }
    assert [rows[n]["phase"] for n in (0, 63, 64, 249, 250)] == [NAME, NAME, "train", "train", None]


def test_what_was_not_read_is_null_and_an_idle_gpu_is_zero(job):
    rows = load(7).timeline()
    assert [row["util_pct"] for row in rows[:512]] == (
        [0] * 64 + [80] * 192 + [50] * 128 + [None] * 128
    )


def test_a_node_that_began_late_has_the_same_slices_as_the_others(stores):
    parts, facts = run_of([TRAINING], [gpu((100, 0), (902, 100))])
    parts[1] |= {"started_at": at(0) + 22, "measured_from": at(0) + 22}
    stores.keep(parts, facts)
    first, late = ([row for row in load(7).timeline() if row["node"] == n] for n in ("n0", "n1"))
    assert [row["time"] for row in late] == [row["time"] for row in first]
    assert [row["util_pct"] for row in late[:32]] == [None] * 5 + [0] * 25 + [50, 100]


def test_the_last_slice_ends_with_the_job(stores):
    stores.keep(*run_of([gpu((1001, 50))]))
    rows = load(7).timeline()
    assert (rows[-1]["length_s"], sum(row["length_s"] for row in rows)) == (1, 1001)


def test_the_command_prints_the_same_rows_in_both_formats(job, gpu_metrics):
    rows = load(7).timeline()
    assert json.loads(gpu_metrics("show", 7, "--timeline", "--format", "json").stdout) == rows
    printed = list(csv.DictReader(io.StringIO(gpu_metrics("show", 7, "--timeline").stdout)))
    powers = [float(line["power_w"]) if line["power_w"] else None for line in printed]
    assert (list(printed[0]), powers) == (list(rows[0]), [row["power_w"] for row in rows])
    # A spreadsheet would run it.
    assert printed[0]["phase"] == f"'{NAME}"


def test_an_array_has_the_rows_of_its_tasks_and_names_those_that_it_lacks(stores, accounting):
    accounting.append(row("12", 0, 1, array_id="10", display_id="10_3", token="gm1:gpus=1"))
    stores.finished("slurm", "c", "11", util_pct=40, array_id="10", display_id="10_1")
    stores.finished("slurm", "c", "10", util_pct=60, array_id="10", display_id="10_2")
    run = load("10_1", array=True)
    utils = {(row["job_id"], row["util_pct"]) for row in run.timeline()}
    assert (run.summary["task_count"], utils) == (3, {("10_1", 40), ("10_2", 60)})
    assert run.warnings == ["there are no rows for 10_3, of which the store has no timeline"]


def test_a_silent_node_is_named(stores):
    stores.keep(*run_of([TRAINING], silent=1))
    run = load(7)
    assert {row["node"] for row in run.timeline()} == {"n0"}
    assert run.warnings == ["there are no rows for n1, from which no figures have come"]


def test_a_job_that_has_only_its_token_has_a_summary_and_no_timeline(stores, accounting):
    accounting.append(row("5", 0, 1, token="gm1:gpus=2"))
    run = load(5)
    assert run.summary["totals"]["gpus"] == 2
    with pytest.raises(LoadError, match="job 5 has no timeline: only the totals"):
        run.timeline()


def test_a_summary_without_its_parts_gets_one_line_and_no_header(job, gpu_metrics, tmp_path):
    shutil.copy(job.path / "summary.json", tmp_path)
    shutil.rmtree(job.path)
    shown = gpu_metrics("show", "summary.json", "--timeline")
    assert (shown.returncode, shown.stdout, shown.stderr.count("\n")) == (1, "", 1)
    assert "has no timeline: that is in parts.json.gz" in shown.stderr


def test_load_takes_an_id_a_name_or_a_path(job):
    names = (
        7,
        "7",
        "last",
        job.path,
        str(job.path / "summary.json"),
        f"~/store/c/{job.user.uid}/7",
    )
    assert {load(name).summary["job"]["id"] for name in names} == {"7"}
    with pytest.raises(TypeError, match="not by a float"):
        load(7.0)


def test_load_takes_a_cluster_for_that_call_alone(stores, monkeypatch):
    monkeypatch.setenv("SLURM_CLUSTERS", "c")
    stores.finished("slurm", "c", "7", util_pct=20)
    stores.finished("slurm", "other", "7", util_pct=30)
    runs = [load(7, cluster="other"), load(7)]
    assert [run.summary["totals"]["util_mean_pct"] for run in runs] == [30, 20]


def test_load_prints_nothing_and_leaves_the_log_as_it_was(stores, capfd, monkeypatch):
    task = stores.finished("slurm", "c", "10", array_id="10", display_id="10_2")
    (task.path / "parts.json.gz").write_bytes(b"x")
    monkeypatch.setattr(progress, "SHOWN_AFTER_S", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("FORCE_COLOR", "1")
    handlers = list(log.logger.handlers)
    for _ in range(2):
        assert "parts.json.gz is damaged" in load(10).warnings[0]
    with pytest.raises(LoadError, match="no report for job 404"):
        load(404)
    assert (tuple(capfd.readouterr()), log.logger.handlers) == (("", ""), handlers)
