"""A store whose mount goes away, and leaves an empty folder in its place."""

import getpass
import os
import shutil
from contextlib import contextmanager

import pytest

from gpu_metrics.admin.doctor.site_checks import check_store
from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.store import mount
from gpu_metrics.store.archive import archive, archived_runs
from gpu_metrics.store.declined import note_declined
from gpu_metrics.store.layout import UserFolder, clusters_in, user_folders
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from gpu_metrics.store.setup import create_store
from gpu_metrics.store.turns import is_due, turn
from tests.parts import START, part_of, totals_of


@pytest.fixture
def settings(tmp_path, monkeypatch):
    for name in ("store", "state", "units"):
        (tmp_path / name).mkdir(0o755)
    monkeypatch.setattr(mount, "FSTAB", tmp_path / "fstab")
    monkeypatch.setattr(mount, "MOUNT_UNITS", tmp_path / "units")
    return Settings(
        store=tmp_path / "store", state_dir=tmp_path / "state", store_user=getpass.getuser()
    )


@pytest.fixture
def store(settings):
    return settings.store_spec()


@contextmanager
def unmounted(root):
    away = root.rename(root.with_name("away"))
    root.mkdir(0o755)
    yield
    root.rmdir()  # which fails if anything was written there
    away.rename(root)


def user_of(store):
    return UserFolder(store, "c", os.getuid())


def put_checkpoint(store):
    OpenRun(user_of(store), "7", 0).put("n1", CHECKPOINT, b"{}")


def take_turn(store):
    with turn(store, "c"):
        pass


def store_run(store):
    parts = [part_of("n1", [totals_of([(60, 50)])], 60)]
    outcome = summarize(parts, JobFacts(), Settings(), final=True)
    archive(user_of(store), *outcome, JobFacts(), "report")


WRITERS = {
    "checkpoint": put_checkpoint,
    "turn": take_turn,
    "archive": store_run,
    "declined": lambda store: note_declined(part_of("n1", [], 1)["job"], store, START, "off"),
    "install": lambda store: create_store(store, getpass.getuser()),
}
USES = WRITERS | {
    "timer": lambda store: is_due(store, "c", "swept", 60),
    "sweep": lambda store: user_folders(store, "c"),
    "earlier runs": lambda store: archived_runs(user_of(store), "7"),
}


@pytest.mark.parametrize("use", USES)
def test_the_bare_folder_is_refused_until_the_mount_is_back(settings, store, use):
    put_checkpoint(store)
    with unmounted(settings.store), pytest.raises(Failure, match="is it mounted"):
        USES[use](store)
    USES[use](store)


@pytest.mark.parametrize("writer", WRITERS)
def test_any_first_write_to_a_new_store_protects_it(settings, store, writer):
    WRITERS[writer](store)
    with unmounted(settings.store), pytest.raises(Failure, match="is it mounted"):
        put_checkpoint(store)


def test_a_host_that_has_only_swept_the_store_remembers_it(settings, store, tmp_path):
    put_checkpoint(settings._replace(state_dir=tmp_path / "other host").store_spec())
    user_folders(store, "c")
    with unmounted(settings.store), pytest.raises(Failure, match="is it mounted"):
        put_checkpoint(store)


def test_the_default_path_is_made_once_but_not_again(settings, store, monkeypatch):
    monkeypatch.setattr(mount, "Settings", lambda: settings)
    settings.store.rmdir()
    put_checkpoint(store)
    shutil.rmtree(settings.store)
    with pytest.raises(Failure, match="is it mounted"):
        put_checkpoint(store)
    assert not settings.store.exists()


def test_what_an_older_release_left_on_the_bare_folder_does_not_make_it_a_store(settings, store):
    put_checkpoint(store)
    shutil.rmtree(settings.store)
    (settings.store / "c/.turns").mkdir(parents=True)
    with pytest.raises(Failure, match="is it mounted"):
        put_checkpoint(store)


def test_a_store_with_runs_and_no_marker_is_marked_by_the_next_write(settings, store):
    store_run(store)
    (settings.store / mount.MARKER).unlink()
    put_checkpoint(store)
    assert (settings.store / mount.MARKER).exists()


def test_a_new_path_in_the_config_is_a_new_store(settings, store, tmp_path):
    put_checkpoint(store)
    (tmp_path / "new").mkdir()
    put_checkpoint(settings._replace(store=tmp_path / "new").store_spec())
    assert list((tmp_path / "new").rglob("n1.checkpoint"))


@pytest.mark.parametrize(
    ("file", "text"), [("fstab", "nas:/gm {} nfs\n"), ("units/gm.mount", "[Mount]\nWhere={}\n")]
)
def test_a_host_that_never_saw_the_store_goes_by_its_configured_mounts(
    settings, store, tmp_path, file, text
):
    (tmp_path / file).write_text(text.format(settings.store))
    with pytest.raises(Failure, match=f"{settings.store} is not mounted"):
        put_checkpoint(store)
    assert not os.listdir(settings.store)


def test_doctor_fails_while_the_store_is_gone(settings, store, monkeypatch):
    # As root reads it, whoever runs the test.
    monkeypatch.setattr(Settings, "store_for_reading", Settings.store_spec)
    put_checkpoint(store)
    with unmounted(settings.store):
        (finding,) = check_store(settings, has_gpus=True)
    assert finding.status == "fail"
    assert "is it mounted" in finding.text


def test_a_reader_on_a_host_that_remembers_nothing_is_warned(settings, tmp_path, monkeypatch):
    lines = []
    monkeypatch.setattr(log, "warn", lines.append)
    create_store(settings.store_spec(), getpass.getuser())
    on_login_node = settings._replace(state_dir=tmp_path / "none").store_for_reading()
    assert clusters_in(on_login_node) == []
    assert lines == []
    with unmounted(settings.store):
        clusters_in(on_login_node)
    assert lines == [
        f"the store {settings.store} is an empty folder: it is new, or it is not mounted"
    ]
