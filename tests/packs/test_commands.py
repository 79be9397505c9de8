"""Packs as users, administrators and the last release meet them."""

import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import gpu_metrics as package
from gpu_metrics.query.show import find_one
from tests.packs.shelf import Shelf

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")
# As the last release's sweep applies a `retention` that every run is past.
OLD_RETENTION = """
import sys, time, pathlib
from gpu_metrics.config.settings import Settings
from gpu_metrics.store.layout import user_folders
from gpu_metrics.store.retention import remove_runs_ended_before
for user in user_folders(Settings(store=pathlib.Path(sys.argv[1])).store_for_reading(), "c"):
    print(remove_runs_ended_before(user, time.time(), sys.exit))
"""


def test_every_name_of_a_run_finds_it_in_a_pack(shelf):
    def found():
        names = ("1", "2", "2.restart0", "3_0", "4", "last")
        return [find_one(shelf.settings, name) for name in names], package.load("7").summary

    shelf.fill()
    before = found()
    shelf.pack()
    assert found() == before


@pytest.mark.parametrize(
    "words",
    [
        "show 3 --format json",
        "show 3 --timeline --format csv",
        "compare 4 7",
        "jobs --since 2023-12-01 --format json",
    ],
)
def test_a_command_prints_the_same_of_packed_runs(shelf, gpu_metrics, words):
    shelf.fill()
    before = gpu_metrics(*words.split())
    assert before.returncode == 0, before.stderr
    shelf.pack()
    after = gpu_metrics(*words.split())
    assert (after.stdout, after.stderr) == (before.stdout, before.stderr)


def test_jobs_names_a_damaged_pack_once_and_lists_the_other_runs(shelf, gpu_metrics):
    shelf.fill()
    shelf.pack()
    shelf.packs()[0].write_bytes(b"junk")
    done = gpu_metrics("jobs", "--since=2023-12-01", "--format=json")
    assert len(json.loads(done.stdout)) == 3
    assert done.stderr.count("is a damaged pack") == 1


def test_the_collector_sends_each_run_once_through_packing_and_unpacking(
    shelf, gpu_metrics, tmp_path
):
    sacct = tmp_path / "bin/sacct"
    sacct.parent.mkdir()
    sacct.write_text("#!/bin/sh\necho 'Slurm accounting storage is disabled' >&2; exit 1\n")
    sacct.chmod(0o755)

    def sent():
        done = gpu_metrics("collect", "gpu_jobs", "--once", "--cluster=c")
        assert done.returncode == 0, done.stderr
        return [json.loads(line)["summary"]["job"]["id"] for line in done.stdout.splitlines()]

    shelf.add("1", 1)
    shelf.add("6", 1, node=0)
    assert sent() == ["1", "6"]
    shelf.add("2", 2)
    shelf.pack()
    shelf.add("6", 1, node=1)
    shelf.pack()
    assert sent() == ["2", "6"]
    shelf.unpack()
    assert sent() == []


def test_the_last_release_leaves_packs_alone_and_reads_the_runs_after_unpack(
    shelf, release, environ
):
    def released(*words):
        command = [release.python, "-I", *words]
        return subprocess.run(command, env=environ, capture_output=True, text=True)

    def listed():
        done = released("-m", "gpu_metrics", "jobs", "--since=2023-12-01", "--format=json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    shelf.fill()
    before = listed()
    assert len(before) == 8
    shelf.pack()
    contents = [pack.read_bytes() for pack in shelf.packs()]
    assert listed() == []
    assert released("-c", OLD_RETENTION, shelf.root).stdout == "0\n"
    assert [pack.read_bytes() for pack in shelf.packs()] == contents
    shelf.unpack()
    assert listed() == before


@pytest.fixture
def open_folder():
    """Other accounts can get to it, unlike tmp_path."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


@needs_root
def test_a_root_without_rights_over_files_packs_and_unpacks_for_the_same_readers(
    open_folder, environ, clock
):
    def as_squashed_root(*words):
        no_rights = "--bounding-set=-dac_override,-dac_read_search,-fowner,-chown"
        command = [shutil.which("setpriv"), no_rights, sys.executable, *words]
        done = subprocess.run(command, env=environ, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def can_read(uid, file):
        return (
            subprocess.run(["cat", file], user=uid, group=uid, capture_output=True).returncode == 0
        )

    store, owner, alice = open_folder / "store", pwd.getpwnam("daemon"), 61001
    store.mkdir()
    os.chown(store, owner.pw_uid, owner.pw_gid)
    shelf = Shelf(store, clock, owner.pw_name)
    shelf.add("1", 1, uid=alice)
    keys = {"store": store, "state_dir": open_folder / "state", "store_user": owner.pw_name}
    Path(environ["GPU_METRICS_CONFIG"]).write_text(
        "".join(f"{key}: {value}\n" for key, value in (keys | {"pack_after": "30d"}).items())
    )
    environ["PATH"] = "/nowhere"
    pack_all = "from gpu_metrics.config.reader import load_settings as s; import sys;"
    pack_all += "from gpu_metrics.finish.packing import pack_old_runs as p; p(s(), 'c', sys.exit)"

    as_squashed_root("-c", pack_all)
    (pack,) = store.glob(f"c/{alice}/packs/*")
    assert (can_read(alice, pack), can_read(alice + 1, pack)) == (True, False)
    assert "train.sh" in as_squashed_root("-m", "gpu_metrics", "show", "1")
    assert as_squashed_root("-m", "gpu_metrics", "unpack").startswith("unpacked 1 run of c\n")
    (summary,) = store.glob(f"c/{alice}/1/*/summary.json")
    assert (can_read(alice, summary), can_read(alice + 1, summary)) == (True, False)
    assert {path.stat().st_uid for path in store.rglob("*")} == {owner.pw_uid}
