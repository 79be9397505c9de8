"""Each way in which a user may have seen a job written."""

import json
import os
import shutil
from pathlib import Path

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.query.saved_limits import MAX_SUMMARY_BYTES
from gpu_metrics.query.show import find_job_or_array, find_one
from gpu_metrics.report.render import as_json
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobName, OwnJob
from gpu_metrics.schedulers.slurm import own_jobs
from gpu_metrics.store import archive
from tests.query.rows import at
from tests.scenes import step

INSTANCE = "flux-n0-0123abcd"
RUN = "run-20250701-000000-1"


def util_of(stores, name):
    return find_job_or_array(stores.settings, name).summary["totals"]["util_mean_pct"]


def curve_of(stores, name):
    return find_one(stores.settings, name).parts[0]["gpus"][0]["timeline"]


@pytest.fixture
def jobs(stores):
    """Each run has a utilization of its own. That of the array is 50%."""
    stores.finished("slurm", "c", "5", util_pct=10, state="REQUEUED")
    stores.finished("slurm", "c", "5", util_pct=15, start=at(1), restart=1)
    stores.finished("slurm", "c", "7", util_pct=20, steps=[step(0, "a", 0, 9), step(1, "b", 9, 99)])
    stores.finished("slurm", "c", "11", util_pct=40, array_id="10", display_id="10_1")
    stores.finished("slurm", "c", "10", util_pct=60, array_id="10", display_id="10_2")
    stores.finished("slurm", "c", "21", util_pct=70, display_id="20+1")
    stores.finished("flux", INSTANCE, "58", util_pct=80, display_id="f21", personal=True)
    stores.finished("standalone", "host", RUN, util_pct=90, personal=True)
    return stores


def test_each_spelling_finds_its_run(jobs):
    spellings = {
        10: "5.restart0 gpu-metrics-5.restart0.json gpu-metrics-5.restart0",
        15: "5 5.restart1 5.0 gpu-metrics-5.html",
        20: "7 7.0 7.1 7.batch 7.extern slurm-7.out slurm-0007.err slurm-7_4294967294.out",
        40: "10_1 11 10_[1] 10_[1%4] 10_1.batch gpu-metrics-10_1.json slurm-10_1.out",
        50: "10 10_[1-4] 10_[1,3-9:2%2] 10_[1-4,7 10_* gpu-metrics-10 gpu-metrics-10/",
        60: "10_2 10.batch",
        70: "20+1 21 20+1.0 gpu-metrics-20+1.txt",
        80: f"f21 ƒ21 flux-ƒ21.out gpu-metrics-f21.json {INSTANCE}/58.0",
        90: f"{RUN} {RUN}.0",
    }
    expected = {name: pct for pct, names in spellings.items() for name in names.split()}
    assert {name: util_of(jobs, name) for name in expected} == expected


def test_a_name_that_means_nothing_is_refused_with_the_reason(jobs):
    reasons = {
        "7.foo": "'.foo' means nothing after job 7: only .restartN, or a step",
        "7.restart": "'.restart' means nothing",
        "7.": "'.' means nothing",
        "gpu-metrics-7.pdf": "'.pdf' means nothing",
        "f21.batch": "'.batch' means nothing after job f21: leave it out",
        "7.2": "job 7 has no step 2",
        "7.restart1": "job 7 has no restart 1",
        "7_[1-4]": "job 7 is not an array",
        "7;other": "-M other 7",
        "7.json": "there is no file or folder '7.json'",
        "9" * 30: "no job has so large a number",
        "7\0": "neither a job id nor a run",
        "x" * 5000: r"^'x{200}\.\.\.' is neither",
        "404": "no stored run has that id, and this host has no Slurm to ask",
        "0": "Slurm knows no such job",
    }
    for name, reason in reasons.items():
        with pytest.raises(Failure, match=reason):
            find_job_or_array(jobs.settings, name)


def test_a_name_and_an_option_that_ask_for_different_restarts_are_refused(jobs):
    with pytest.raises(Failure, match="asks for restart 0, and not for 1"):
        find_one(jobs.settings, "5.restart0", 1)


def test_a_path_in_the_store_names_its_run(stores):
    first = stores.finished("slurm", "c", "5", util_pct=10)
    stores.finished("slurm", "c", "5", util_pct=15, start=at(1), restart=1)
    stores.unfinished("slurm", "c", "5", util_pct=20, start=at(2), restart=2)
    paths = [first.path, first.path / "report.txt", first.path.parent, first.user.path / "open/5.2"]
    assert [util_of(stores, str(path)) for path in paths] == [10, 10, 15, 20]


def test_a_number_is_the_job_and_a_word_is_the_folder(stores):
    stores.finished("slurm", "c", "7", util_pct=20)
    other = stores.finished("slurm", "c", "8", util_pct=30)
    for name in ("7", "fp16"):
        shutil.copytree(other.path, name)
    assert [util_of(stores, name) for name in ("7", "./7", Path("7"), "fp16")] == [20, 30, 30, 30]


def test_a_saved_summary_has_timelines_from_beside_it_or_from_the_store(stores):
    run = stores.finished("slurm", "c", "7", util_pct=20)
    shutil.copy(run.path / "summary.json", "alone.json")
    assert set(curve_of(stores, "alone.json")["util_pct"]) == {20}
    shutil.move(run.path, "moved")
    assert set(curve_of(stores, "moved")["util_pct"]) == {20}
    assert curve_of(stores, "alone.json") is None


def test_it_gets_no_timelines_of_another_job_with_its_id(stores):
    run = stores.finished("slurm", "c", "7", util_pct=20)
    shutil.move(run.path, "moved")
    later = stores.finished("slurm", "c", "7", util_pct=90, start=at(48))
    shutil.copy(later.path / "parts.json.gz", "moved")
    assert curve_of(stores, "moved") is None


def test_the_json_of_an_array_opens_again(jobs, gpu_metrics):
    for words in (["10"], ["10", "--array"]):
        Path("saved.json").write_text(gpu_metrics("show", *words, "--format", "json").stdout)
        assert util_of(jobs, "saved.json") == 50


def test_a_file_that_is_no_summary_is_refused_unread_or_by_its_fault(stores):
    summary = stores.finished("slurm", "c", "7").summary
    Path("huge.json").touch()
    os.truncate("huge.json", MAX_SUMMARY_BYTES + 1)
    os.mkfifo("pipe")
    Path("empty").mkdir()
    Path("other.json").write_text(json.dumps({"schema": 1}))
    Path("cut.json").write_text(as_json(summary)[:500])
    Path("newer.json").write_text(as_json(summary | {"schema": 2}))
    Path("notes.txt").write_text("x")
    reasons = {
        "huge.json": "too large for a summary: over 256 MiB",
        "pipe": "not a plain file",
        "empty": "holds no summary.json",
        "other.json": "is not a job's summary",
        "cut.json": "is not a job's summary",
        "newer.json": "upgrade gpu-metrics",
        "notes.txt": "give the job's .json file",
    }
    for name, reason in reasons.items():
        with pytest.raises(Failure, match=reason):
            find_job_or_array(stores.settings, name)


def test_last_is_the_run_that_started_last_whatever_its_scheduler(stores):
    with pytest.raises(Failure, match="you have no GPU job yet"):
        util_of(stores, "last")
    stores.finished("slurm", "c", "9", util_pct=10, start=at(1))
    stores.finished("slurm", "c", "99", util_pct=20, start=at(0))
    assert util_of(stores, "last") == 10
    stores.finished("standalone", "host", RUN, util_pct=30, start=at(2), personal=True)
    assert util_of(stores, "last") == 30
    stores.unfinished("flux", INSTANCE, "58", util_pct=40, start=at(3), personal=True)
    assert util_of(stores, "last") == 40


def test_last_is_the_whole_array_of_a_task(stores):
    stores.finished("slurm", "c", "10", util_pct=60, array_id="10", display_id="10_2")
    later = {"submit": at(0), "start": at(1)}
    stores.finished("slurm", "c", "11", util_pct=40, array_id="10", display_id="10_1", **later)
    assert util_of(stores, "last") == 50


def test_last_opens_no_other_run(stores, monkeypatch):
    for hour in range(4):
        stores.finished("slurm", "c", str(hour + 1), start=at(hour))
    opened, read = set(), archive.read_summary
    monkeypatch.setattr(archive, "read_summary", lambda file: opened.add(file) or read(file))
    find_one(stores.settings, "last")
    assert [file.parts[-3] for file in opened] == ["4"]


def test_last_passes_over_a_pending_job_and_says_so(stores, monkeypatch):
    stores.finished("slurm", "c", "5", util_pct=10)
    warnings = []
    monkeypatch.setattr("gpu_metrics.base.log.warn", warnings.append)
    monkeypatch.setattr(registry.named("slurm"), "is_present", lambda: True)
    monkeypatch.setattr(own_jobs, "queued", lambda: [OwnJob(JobName("6"), at(2), None)])
    assert util_of(stores, "last") == 10
    assert warnings == ["job 6 is still pending, so this is the last run that has started"]
