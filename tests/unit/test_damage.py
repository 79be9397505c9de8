"""A damaged file in the archive is named, and costs no more than it held."""

import errno
import getpass
import json
import os

import pytest

from gpu_metrics.base import log
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.formats import NewerFormat
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.store import retention
from gpu_metrics.store.archive import archive, archived_runs, read_run, runs_stored_since
from gpu_metrics.store.layout import UserFolder
from tests.parts import START, part_of, totals_of

FACTS = JobFacts(name="train", submit=START - 5, start=START, end=START + 60, cpus=4)
SUMMARY, PARTS = "summary.json", "parts.json.gz"


@pytest.fixture
def user(tmp_path):
    settings = Settings(store=tmp_path, state_dir=tmp_path / "x", store_user=getpass.getuser())
    return UserFolder(settings.store_spec(), "c", os.getuid())


@pytest.fixture
def logged(monkeypatch):
    lines = []
    monkeypatch.setattr(log, "warn", lines.append)
    return lines


def store(user, node, util_pct, restart=0):
    """Merges one more node into a run of job 7, and returns the run's folder."""
    parts, facts = [part_of(node, [totals_of([(60, util_pct)])], 60, "n[1-2]")], FACTS
    parts[0]["job"]["restart"] = restart
    runs = archived_runs(user, "7")
    earlier = next((run for run in runs if run.summary["job"]["restart"] == restart), None)
    if earlier:
        earlier_parts, facts = earlier.newest_sources()
        parts += earlier_parts
    archive(user, *summarize(parts, facts, Settings(), final=True), facts, "report", earlier)
    return user.path / f"7/{restart}-{START}"


def damage(folder, *names):
    for name in names:
        (folder / name).write_bytes(b"junk")


def utils_in(summary):
    return [gpu["util_mean_pct"] for gpu in summary["gpus"]]


@pytest.mark.parametrize("names", [[SUMMARY], [PARTS], [SUMMARY, PARTS]])
def test_a_later_restart_is_stored_and_read(user, names):
    damage(store(user, "n1", 20), *names)
    store(user, "n1", 70, restart=1)
    assert utils_in(archived_runs(user, "7")[-1].summary) == [70]


def test_a_later_restart_mends_the_earlier_summary(user, logged):
    folder = store(user, "n1", 20)
    damage(folder, SUMMARY)
    store(user, "n1", 70, restart=1)
    assert utils_in(read_run(user, folder).summary) == [20]
    assert (folder / f"{SUMMARY}.damaged").read_bytes() == b"junk"
    assert len(logged) == 1


@pytest.mark.parametrize("name", [SUMMARY, PARTS])
def test_a_second_merge_keeps_the_first_nodes_figures_and_sets_the_file_aside(user, logged, name):
    folder = store(user, "n1", 20)
    damage(folder, name)
    store(user, "n2", 70)
    summary = read_run(user, folder).summary
    assert utils_in(summary) == [20, 70]
    assert summary["totals"]["util_mean_pct"] == 45
    assert summary["job"]["name"] == "train"
    assert (folder / f"{name}.damaged").read_bytes() == b"junk"
    (line,) = logged
    assert line.startswith(f"{folder / name} is damaged")


def test_with_both_files_damaged_a_second_merge_begins_anew_and_keeps_them(user):
    folder = store(user, "n1", 20)
    damage(folder, SUMMARY, PARTS)
    store(user, "n2", 70)
    assert read_run(user, folder).summary["nodes"]["missing"] == ["n1"]
    assert len(list(folder.glob("*.damaged"))) == 2


@pytest.mark.parametrize("name", [SUMMARY, PARTS])
def test_a_reader_names_the_file_and_leaves_it(user, logged, name):
    folder = store(user, "n1", 20)
    damage(folder, name)
    (run,) = archived_runs(user, "7")
    (part,), _ = run.sources()
    assert part["gpus"][0]["figures"]["util_mean_pct"] == 20
    assert (folder / name).read_bytes() == b"junk"
    (line,) = logged
    assert str(folder / name) in line


def test_a_collector_is_given_the_runs_beside_a_damaged_one(user):
    damaged, sound = store(user, "n1", 20), store(user, "n1", 70, restart=1)
    damage(damaged, SUMMARY, PARTS)
    assert sound in [entry.folder for entry in runs_stored_since([user], 0)]


def test_a_summary_of_a_newer_format_is_neither_set_aside_nor_replaced(user):
    folder = store(user, "n1", 20)
    (folder / SUMMARY).write_text('{"schema": 2}')
    with pytest.raises(NewerFormat):
        store(user, "n2", 70)
    assert json.loads((folder / SUMMARY).read_text()) == {"schema": 2}


def test_retention_keeps_a_damaged_run_and_removes_the_next(user):
    damaged, sound = store(user, "n1", 20), store(user, "n1", 70, restart=1)
    damage(damaged, SUMMARY)
    lines = []
    assert retention.remove_runs_ended_before(user, START + 100, lines.append) == 1
    assert damaged.exists()
    assert not sound.exists()
    assert len(lines) == 1


def test_retention_names_a_folder_that_refuses_and_returns(user, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", str(path))

    store(user, "n1", 20)
    lines = []
    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refuse)
        assert retention.remove_runs_ended_before(user, START + 100, lines.append) == 0
    assert lines == [f"{user.path}: Permission denied"]
