"""What has changed since the last sweep is in the answer, and is found cheaply."""

import os
import shutil

import pytest

from gpu_metrics.finish.packing import pack_old_runs, unpack_all_runs
from gpu_metrics.finish.sweep import apply_retention
from gpu_metrics.model.token import format_token
from gpu_metrics.query.index.days import DAY_S
from gpu_metrics.query.rollup import Selection
from gpu_metrics.store import changes, job_summaries
from tests.index.site import ALICE, BOB, gpu
from tests.query.rows import at
from tests.scenes import HOUR

INSTANCE = "flux-n0-0123abcd"


@pytest.fixture
def looks(monkeypatch):
    """The summaries that are read and the users whose jobs are listed, by their folders' names."""
    looks = []

    def watch(module, name, label_of):
        function = getattr(module, name)

        def watched(first, *others):
            result = function(first, *others)
            looks.append(label_of(first))
            return result

        monkeypatch.setattr(module, name, watched)

    watch(job_summaries, "read_summary", lambda file: file.parent.parent.name)
    for module in (job_summaries, changes):
        watch(module, "job_folders", lambda user: user.uid)
    return looks


def test_a_swept_store_is_not_listed_or_read_again(site, accounting, looks):
    site.store("1")
    site.store("2", uid=BOB)
    accounting.book("1", 0, 1)
    accounting.book("3", 5, 7, gpus=4)
    assert site.sweep() == 3
    for uid in (ALICE, BOB):
        site.folder(uid).prepare()
    looks.clear()
    accounting.rows_told = 0
    assert site.sweep() == 0
    assert site.listed("id", "gpu_hours") == [("1", 1), ("2", 1), ("3", 8)]
    assert site.listed("id", selection=Selection(since=at(0), until=at(6))) == [("1",), ("2",)]
    assert looks == []
    accounting.rows_told = 0
    site.listed("id", selection=Selection(since=at(4)))
    assert accounting.rows_told == 0


def test_only_a_new_run_is_read_and_only_its_owner_is_listed(site, looks):
    site.store("1")
    site.store("2", uid=BOB)
    site.sweep()
    site.store("3", 30)
    looks.clear()
    assert site.listed("id") == [("1",), ("2",), ("3",)]
    assert looks == [ALICE, "3"]


def test_a_late_node_replaces_its_runs_row_even_on_another_day(site):
    site.store("1", 22.5, [gpu(1, 10)], silent=1)
    site.sweep()
    site.store("1", 22.5, [gpu(2, 10)], [gpu(2, 90)])
    assert site.listed("gpu_hours", "util_mean_pct") == [(4, 50)]
    site.sweep()
    assert site.in_files("SELECT count(*), sum(gpu_hours) FROM runs") == [(1, 4)]
    assert [file.name for file in (site.index / "gpus").iterdir()] == ["2025-07-02.parquet"]


def test_a_restore_is_noticed_though_it_sets_every_time_back(site, tmp_path):
    site.store("1")
    site.store("2")
    user = site.folder().path
    shutil.move(user / "2", tmp_path / "2")
    site.sweep()
    before = user.stat()
    shutil.copytree(tmp_path / "2", user / "2")
    os.utime(user, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert site.listed("id") == [("1",), ("2",)]


def test_a_removed_user_leaves_the_answer_and_the_files(site):
    site.store("1")
    site.store("2", uid=BOB)
    site.sweep()
    shutil.rmtree(site.folder(BOB).path)
    assert site.listed("id") == [("1",)]
    site.sweep()
    assert site.in_files("SELECT job_id FROM gpus") == [("1",)]


def test_a_change_within_a_second_is_seen_where_times_are_whole_seconds(site, monkeypatch):
    whole_second_ns = site.settings.store.stat().st_ctime_ns // 10**9 * 10**9 + 60 * 10**9
    monkeypatch.setattr(
        changes.ChangeFinder, "_stamp_of", lambda *_: ([whole_second_ns], whole_second_ns)
    )
    site.store("1")
    site.sweep()
    site.store("2")
    assert site.listed("id") == [("1",), ("2",)]


def test_runs_are_followed_into_packs_and_out(site, looks):
    site.settings = site.settings._replace(pack_after_s=HOUR)
    site.store("1")
    site.sweep()
    assert pack_old_runs(site.settings, "c") == 1
    assert site.listed("id", "source") == [("1", "parts")]
    site.sweep()
    site.store("2", 2)
    pack_old_runs(site.settings, "c")
    looks.clear()
    assert site.listed("id") == [("1",), ("2",)]
    assert "1" not in looks
    unpack_all_runs(site.settings, "c", pytest.fail)
    site.sweep()
    assert site.in_files("SELECT job_id FROM runs ORDER BY 1") == [("1",), ("2",)]


def test_what_retention_removes_is_in_no_file_and_accounting_still_tells_of_it(site, accounting):
    accounting.book("1", 0, 1, token=format_token(site.store("1")))
    accounting.book("2", 2, 3)
    site.store("3", 90)
    site.sweep()
    site.settings = site.settings._replace(retention_s=2 * DAY_S)
    assert apply_retention(site.settings, "c") == 1
    site.sweep()
    assert (
        site.in_files("SELECT job_id FROM runs UNION ALL SELECT job_id FROM gpus") == [("3",)] * 2
    )
    assert site.listed("source") == [("record",), ("scheduler",), ("parts",)]


def test_a_job_that_ends_unmeasured_after_a_sweep_is_counted_once(site, accounting, alone):
    site.store("1")
    accounting.book("2", 99)
    site.sweep()
    assert site.listed("id", "state")[1:] == [("2", "RUNNING")]
    alone.sleep(2 * HOUR)
    accounting.book("2", 99, 101)
    assert site.listed("id", "gpu_hours")[1:] == [("2", 2)]
    assert site.sweep() == 1
    assert site.listed("id", "gpu_hours")[1:] == [("2", 2)]


def test_later_sweeps_take_in_what_accounting_has_amended_and_purged(site, accounting, alone):
    site.store("1", 70)
    accounting.book("2", 71, 72)
    site.sweep()
    accounting.rows = []
    accounting.book("3", 73, 74)
    alone.sleep(2 * DAY_S)
    for _ in range(3):
        site.sweep()
    assert site.in_files("SELECT job_id FROM runs ORDER BY 1") == [("1",), ("3",)]


def test_runs_indexed_while_accounting_was_down_get_its_word_later(site, accounting):
    site.store("1")
    site.sweep()
    site.store("2", 2)
    accounting.book("2", 2, 3, gpus=2, state="TIMEOUT")
    accounting.is_down = True
    site.sweep()
    accounting.is_down = False
    assert site.listed("state", "gpu_hours")[1] == ("TIMEOUT", 2)
    site.sweep()
    assert site.in_files("SELECT state FROM runs WHERE job_id = '2'") == [("TIMEOUT",)]


def test_a_damaged_summary_is_named_until_it_is_mended(site):
    site.store("1")
    site.store("2")
    file = site.summary_file("2")
    sound = file.read_bytes()
    file.write_text("{")
    site.sweep()
    (gap,) = site.answer(lambda survey: survey.runs().gaps)
    assert str(file) in gap
    file.write_bytes(sound)
    assert site.listed("id") == [("1",), ("2",)]
    assert site.sweep() == 1


@pytest.mark.parametrize("swept", [["c"], [INSTANCE], ["c", INSTANCE]])
def test_a_job_stands_for_the_flux_jobs_inside_it_even_if_it_ended_later(site, swept):
    site.store("1", 0, [gpu(30)])
    site.store(str(1 << 33), 1, cluster=INSTANCE, parent_id="1")
    site.store(str(1 << 34), 1, cluster=INSTANCE, parent_id="99")
    for cluster in swept:
        site.sweep(cluster)
    assert site.listed("raw_id") == [("1",), (str(1 << 34),)]
    assert site.listed("raw_id", selection=Selection(until=at(5))) == [(str(1 << 34),)]


def test_a_flux_job_in_both_stores_counts_once(site, tmp_path):
    site.store(str(1 << 33), uid=os.getuid(), cluster=INSTANCE)
    shutil.copytree(site.settings.store / INSTANCE, tmp_path / "state/gpu-metrics" / INSTANCE)
    site.sweep(INSTANCE)
    assert len(site.listed("id", selection=Selection([os.getuid()]))) == 1
