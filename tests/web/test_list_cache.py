"""A user's own copy of her list never tells other than the store does."""

import shutil

import pytest

from gpu_metrics.query.listing import cache
from gpu_metrics.store import job_summaries
from gpu_metrics.store.packing import pack_runs_ended_before
from tests.scenes import HOUR, JULY_1


@pytest.fixture
def listed(stores, tmp_path):
    for job_id in "12":
        stores.finished("slurm", "c", job_id, name=f"job {job_id}")

    def names(on_gap=pytest.fail):
        entries = cache.finished_entries(stores.folder("c"), tmp_path / "cache", on_gap)
        return sorted(entry.name for entry in entries)

    assert names() == ["job 1", "job 2"]
    return names


def test_only_a_new_job_is_read(listed, stores, monkeypatch):
    stores.finished("slurm", "c", "3", name="job 3")
    opened, read = [], job_summaries.read_summary
    monkeypatch.setattr(job_summaries, "read_summary", lambda f: opened.append(f) or read(f))
    assert listed() == ["job 1", "job 2", "job 3"]
    assert [file.parts[-3] for file in opened] == ["3"]


def test_a_removed_job_goes(listed, stores):
    shutil.rmtree(stores.folder("c").path / "1")
    assert listed() == ["job 2"]


def test_a_run_that_is_merged_again_is_read_again(listed, stores):
    # Its open folder comes and goes, as for a node's late part.
    stores.unfinished("slurm", "c", "1")
    stores.finished("slurm", "c", "1", name="revised")
    shutil.rmtree(stores.folder("c").path / "open/1.0")
    assert listed() == ["job 2", "revised"]


def test_packed_runs_stay(listed, stores):
    assert pack_runs_ended_before(stores.folder("c"), JULY_1 + 900 * HOUR, pytest.fail) == 2
    assert listed() == ["job 1", "job 2"]


def test_a_damaged_summary_is_told_until_it_is_mended(listed, stores):
    stores.finished("slurm", "c", "3", name="job 3")
    (file,) = stores.folder("c").path.glob("3/*/summary.json")
    sound, gaps = file.read_bytes(), []
    file.write_text("{")
    assert listed(gaps.append) == listed(gaps.append) == ["job 1", "job 2"]
    assert [str(file) in gap for gap in gaps] == [True, True]
    file.write_bytes(sound)
    assert listed() == ["job 1", "job 2", "job 3"]


@pytest.mark.parametrize("spoil", [lambda _: b"", lambda text: text.replace(b"job 1", b"job 9")])
def test_a_damaged_copy_is_made_again(listed, tmp_path, spoil):
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(spoil(file.read_bytes()))
    assert listed() == ["job 1", "job 2"]


def test_a_copy_of_another_format_is_made_again(listed, tmp_path, monkeypatch):
    monkeypatch.setattr(cache.formats, "LISTING", cache.formats.LISTING._replace(version=2))
    assert listed() == ["job 1", "job 2"]
    assert b'"schema":2' in next((tmp_path / "cache").iterdir()).read_bytes()


def test_only_she_may_read_it(listed, tmp_path):
    assert [file.stat().st_mode & 0o777 for file in (tmp_path / "cache").iterdir()] == [0o600]


def test_a_home_that_refuses_it_loses_no_job(listed, tmp_path):
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    assert listed() == ["job 1", "job 2"]


def test_her_first_visit_starts_from_what_sweep_left(listed, stores, tmp_path, monkeypatch):
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setattr(cache, "MANY_JOBS", 2)
    cache.leave_entries(stores.settings.store_spec(), "c")
    shutil.rmtree(stores.folder("c").path / "1")
    monkeypatch.setattr(job_summaries, "read_summary", pytest.fail)
    assert listed() == ["job 2"]


def test_sweep_leaves_a_quiet_folder_alone_and_nothing_of_jobs_that_went(
    listed, stores, monkeypatch
):
    folder, store = stores.folder("c").path, stores.settings.store_spec()
    monkeypatch.setattr(cache, "MANY_JOBS", 2)
    cache.leave_entries(store, "c")
    inode = (folder / cache.LEFT).stat().st_ino
    cache.leave_entries(store, "c")
    assert (folder / cache.LEFT).stat().st_ino == inode
    for job_id in "12":
        shutil.rmtree(folder / job_id)
    cache.leave_entries(store, "c")
    assert not (folder / cache.LEFT).exists()
