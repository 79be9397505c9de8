"""Kills, rivals, damage and strangers."""

import itertools
import os
import pwd
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from gpu_metrics.query import rollup
from gpu_metrics.query.index import engine
from gpu_metrics.query.rollup import Selection
from gpu_metrics.store import claim
from gpu_metrics.store.claim import ClaimHeld, claimed_for_long
from gpu_metrics.store.index_files import Snapshot
from gpu_metrics.store.layout import clusters_in, user_folders
from tests.index.site import ALICE, BOB, EVERYTHING, Site, gpu

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


def hours(site, selection=EVERYTHING):
    return rollup.roll_up(site.settings, selection, ["node"]).groups[0]["gpu_hours"]


def exit_status_of(work):
    if (pid := os.fork()) == 0:
        try:
            os._exit(work() or 0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def killed_at_step(number, work):
    """Just before that one of its renames and removals."""
    steps = itertools.count()

    def on_event(event, _arguments):
        if event in ("os.rename", "os.remove") and next(steps) == number:
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed():
        sys.addaudithook(on_event)
        work()

    return exit_status_of(doomed) == -signal.SIGKILL


def test_a_kill_at_any_step_changes_no_answer_and_the_next_sweep_completes(site, tmp_path, request):
    site.store("1", 22.5)
    site.sweep()
    shutil.copytree(site.index, tmp_path / "before")
    site.store("1", 22.5, [gpu(2)])
    site.store("2", 50, [gpu(4)], uid=BOB)
    for number in itertools.count(step=1 if request.config.getoption("--thorough") else 7):
        shutil.rmtree(site.index)
        shutil.copytree(tmp_path / "before", site.index)
        if not killed_at_step(number, site.sweep):
            break
        assert site.listed("id", "gpu_hours") == [("1", 2), ("2", 4)]
        site.sweep()
        assert site.in_files("SELECT sum(gpu_hours) FROM gpus") == [(6,)]
        assert {path.name for path in site.index.iterdir()} == {
            *("runs", "gpus", "seen", "drafts", "manifest.json")
        }
    assert number > 12


def test_a_second_sweep_leaves_the_index_to_the_first(site):
    site.store("1")
    site.sweep()
    site.store("2")
    with claimed_for_long(site.index, site.settings.store_spec()):
        assert site.sweep() == 0
    assert site.sweep() == 1


def test_a_sweep_that_was_taken_for_dead_stops_and_leaves_its_successors_claim(site, alone):
    store, folder = site.settings.store_spec(), site.settings.store
    slow = claimed_for_long(folder, store)
    renew = slow.__enter__()
    alone.sleep(claim.STALE_AFTER_S + 1)
    with claimed_for_long(folder, store) as renew_second:
        with pytest.raises(ClaimHeld):
            renew()
        slow.__exit__(None, None, None)
        renew_second()


def test_a_reader_keeps_its_own_view_while_a_sweep_rewrites_the_files(site):
    site.store("1")
    site.sweep()

    def ask(survey):
        first = survey.runs().total["gpu_hours"]
        site.store("2")
        site.sweep()
        return first, survey.roll_up(["node"]).groups[0]["gpu_hours"]

    assert site.answer(ask) == (1, 1)


def test_a_reader_that_a_sweep_overtakes_looks_again_and_says_nothing(site, monkeypatch, caplog):
    site.store("1")
    site.sweep()
    site.store("2")
    hold = Snapshot.hold

    def overtaken(*arguments):
        monkeypatch.setattr(Snapshot, "hold", hold)
        site.sweep()
        hold(*arguments)

    monkeypatch.setattr(Snapshot, "hold", overtaken)
    assert site.listed("id") == [("1",), ("2",)]
    assert caplog.messages == []


def flip_a_bit(file):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("gpus/2025-07-01.parquet", flip_a_bit),
        ("runs/2025-07-01.parquet", Path.unlink),
        ("manifest.json", flip_a_bit),
        (f"seen/{ALICE}.json", lambda file: file.write_text("")),
    ],
)
def test_damage_costs_one_line_and_the_next_sweep_mends_it(site, caplog, name, damage):
    site.store("1")
    site.sweep()
    site.store("2")
    damage(site.index / name)
    assert hours(site) == 2
    (line,) = caplog.messages
    assert name in line
    assert site.sweep() == 2
    assert site.listed("id") == [("1",), ("2",)]


def test_the_index_of_a_newer_release_is_neither_used_nor_touched(site, caplog):
    site.store("1")
    site.sweep()
    (site.index / "manifest.json").write_text('{"schema": 2}')
    assert (site.sweep(), hours(site)) == (0, 1)
    assert (site.index / "manifest.json").read_text() == '{"schema": 2}'
    assert "has format 2" in caplog.text


def test_each_file_names_its_version_and_the_folder_is_nobodys(site):
    site.store("1")
    site.sweep()
    metadata = f"parquet_kv_metadata('{site.index}/*/*.parquet')"
    assert (
        site.in_files(f"SELECT key, value FROM {metadata}") == [(b"gpu_metrics_schema", b"1")] * 2
    )
    store = site.settings.store_spec()
    assert (clusters_in(store), [user.uid for user in user_folders(store, "c")]) == (["c"], [ALICE])


def test_without_the_extra_no_index_is_kept(site, monkeypatch):
    monkeypatch.setattr(engine, "is_installed", lambda: False)
    site.store("1")
    assert (site.sweep(), site.index.exists(), hours(site)) == (0, False, 1)


def test_filters_and_paths_are_never_taken_for_sql_or_patterns(accounting, tmp_path):
    site = Site(tmp_path / "it's [a] x=*$files", state_dir=tmp_path)
    name = "x'); DROP TABLE loose_runs; -- $since {runs} \udcff\0"
    site.store("1", name=name)
    site.store("2")
    site.sweep()
    assert site.listed("id", selection=Selection(names=[name])) == [("1",)]
    assert site.listed("id", selection=Selection(accounts=["' OR ''='"])) == []


@pytest.fixture
def guarded_site(accounting):
    """It belongs to `daemon`, and the group `bin` reads it. pytest's folders are root's alone."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        site = Site(Path(folder, "s"), store_user="daemon", readers="bin", state_dir=Path(folder))
        shutil.chown(site.settings.store, "daemon")
        site.store("1")
        site.store("2", uid=BOB)
        site.sweep()
        hours(site)  # Others may be unable to import what that needs.
        yield site


def as_user(uid, groups, work):
    def switched():
        os.environ["XDG_STATE_HOME"] = "/nonexistent"
        os.setgroups(groups)
        os.setgid(uid)
        os.setuid(uid)
        return work()

    return exit_status_of(switched)


@needs_root
def test_only_the_sites_readers_can_open_the_index(guarded_site):
    site, readers = guarded_site, [pwd.getpwnam("bin").pw_gid]

    def can_open():
        return os.access(site.index / "runs/2025-07-01.parquet", os.R_OK)

    assert {path.owner() for path in site.index.rglob("*")} == {"daemon"}
    assert (as_user(BOB, readers, can_open), as_user(ALICE, [], can_open)) == (1, 0)
    assert as_user(BOB, readers, lambda: len(site.listed("id"))) == 2
    assert as_user(ALICE, [], lambda: int(hours(site))) == 1
    site.settings = site.settings._replace(readers=None)
    site.sweep()
    assert as_user(BOB, readers, can_open) == 0


@needs_root
def test_duckdbs_threads_reach_files_as_the_stores_owner(guarded_site, tmp_path):
    """A squashed root could open nothing."""
    before = set(os.listdir("/proc/self/task"))
    opened = engine.Engine(guarded_site.settings.store_spec(), tmp_path)
    for thread in set(os.listdir("/proc/self/task")) - before:
        status = Path(f"/proc/self/task/{thread}/status").read_text()
        (uids,) = (line.split() for line in status.splitlines() if line.startswith("Uid:"))
        assert int(uids[-1]) == pwd.getpwnam("daemon").pw_uid
    (secret := tmp_path / "secret").write_text("root's")
    with pytest.raises(engine.EngineFailure):
        opened.run("SELECT * FROM read_csv($file)", file=str(secret))
    opened.close()
