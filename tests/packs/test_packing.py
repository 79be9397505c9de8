"""What goes into packs, what stays, and the way back."""

import errno
import json
import os
import shutil
import subprocess
import zipfile

import pytest

from gpu_metrics.admin.doctor.site_checks import check_store
from gpu_metrics.model import formats
from gpu_metrics.model.formats import NewerFormat
from gpu_metrics.store import archive, mount, pack_file, pack_writer, packing
from gpu_metrics.store.claim import claimed
from gpu_metrics.store.ledger import Ledger, LedgerFile
from gpu_metrics.store.open_runs import PART, OpenRun
from gpu_metrics.store.recent import earlier_runs_of


def utils_of(shelf, job_id):
    runs = archive.archived_runs(shelf.user, job_id)
    return [[gpu["util_mean_pct"] for gpu in run.summary["gpus"]] for run in runs]


def flip_bit(pack, member):
    with zipfile.ZipFile(pack) as opened:
        header = next(each for each in opened.infolist() if each.filename.endswith(member))
    content = bytearray(pack.read_bytes())
    content[header.header_offset + 30 + len(header.filename) + header.compress_size // 2] ^= 4
    pack.write_bytes(content)


def test_a_users_old_runs_become_one_file_a_month_and_read_the_same(shelf):
    shelf.fill()
    view = shelf.view()
    assert shelf.pack() == 8
    assert [pack.name.rsplit(".", 2)[0] for pack in shelf.packs()] == ["2024-01.1-6", "2024-02.1-7"]
    assert shelf.names() == []
    assert shelf.view() == view
    assert shelf.lines == []


def test_a_sweep_with_nothing_new_changes_no_pack(shelf):
    shelf.fill()
    shelf.pack()
    packs = shelf.packs()
    assert shelf.pack() == 0
    assert shelf.packs() == packs


def test_each_days_runs_join_the_months_pack(shelf):
    shelf.fill()
    view = shelf.view()
    assert [shelf.pack(day) for day in (1.005, 2, 3, 4, 6)] == [0, 1, 1, 2, 1]
    assert len(shelf.packs()) == 1
    assert shelf.names() == ["1", "2", "7"]
    assert shelf.view() == view


def test_a_full_pack_is_not_copied_again(shelf, monkeypatch):
    monkeypatch.setattr(packing, "MOST_RUNS", 2)
    for number in range(1, 6):
        shelf.add(str(number), number)
    shelf.pack(4)
    full = shelf.packs()[0]
    shelf.pack()
    assert [pack.name.split(".")[1] for pack in shelf.packs()] == ["1-2", "3-3", "4-5"]
    assert full.exists()


def test_unpack_restores_every_byte_time_mode_and_link(shelf):
    shelf.fill()
    (next(shelf.user.path.glob("7/*")) / "notes é.txt").write_text("a site's own")
    files = shelf.files()
    previous = os.umask(0o077)
    try:
        shelf.pack()
        assert shelf.unpack() == 8
    finally:
        os.umask(previous)
    assert shelf.files() == files
    assert not (shelf.user.path / "packs").exists()


def test_unzip_gives_the_folders_and_links(shelf):
    unzip = shutil.which("unzip", path=os.defpath) or pytest.skip("there is no unzip")

    def contents():
        found = shelf.files().items()
        return {
            name: each if isinstance(each, str) else (each[0] or [0])[0] for name, each in found
        }

    shelf.fill()
    before = contents()
    shelf.pack()
    for pack in shelf.packs():
        command = [unzip, "-q", pack, "-d", shelf.user.path, "-x", "ids.txt", "contents.json"]
        subprocess.run(command, check=True)
    assert contents() == before


def test_after_unpack_a_sweep_packs_nothing_and_says_why(shelf):
    shelf.fill()
    shelf.pack()
    shelf.unpack()
    assert shelf.pack() == 0
    (line,) = shelf.lines
    assert line.endswith(f"to pack again, delete {shelf.root}/c/.unpacked")
    results = check_store(shelf.settings._replace(pack_after_s=1e6), has_gpus=False)
    assert line in [result.text for result in results]
    shelf.lift_hold()
    assert shelf.pack() == 8


def test_of_two_arrays_with_one_id_the_later_gets_the_link_back(shelf):
    shelf.add("4", 1, array_id="3", display_id="3_0")
    shelf.add("9", 40, array_id="3", display_id="3_0")
    shelf.pack()
    shelf.unpack()
    assert os.readlink(shelf.user.path / "3_0") == "9"


def test_a_run_that_owes_a_duty_or_has_a_part_waiting_stays(shelf):
    for job_id in "123":
        shelf.add(job_id, 1)
    LedgerFile(OpenRun(shelf.user, "1", 0)).write(Ledger())
    OpenRun(shelf.user, "2", 0).put("n1", PART, b"{}")
    assert shelf.pack() == 1
    assert shelf.names() == ["1", "2"]


def test_a_run_stays_while_a_merger_has_its_claim(shelf):
    shelf.add("1", 1)
    open_run = OpenRun(shelf.user, "1", 0)
    open_run.prepare()
    with claimed(open_run):
        assert shelf.pack() == 0
    assert shelf.names() == ["1"]
    assert shelf.pack() == 1


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda run: (run / "summary.json").write_text("junk"), "is damaged"),
        (lambda run: (run / "parts.json.gz").write_text("junk"), "is damaged"),
        (lambda run: (run / "summary.json").write_text('{"schema": 2}'), "upgrade"),
        (lambda run: (run / "report.txt").chmod(0o600), "a pack cannot keep"),
        (lambda run: (run / "link").symlink_to("report.txt"), "a pack cannot keep"),
    ],
)
def test_an_unsound_run_stays_as_it_is_for_one_line(shelf, spoil, words):
    shelf.add("1", 1)
    spoil(next(shelf.user.path.glob("1/*")))
    files = shelf.files()
    shelf.add("2", 1)
    assert shelf.pack() == 1
    assert shelf.files() == files
    (line,) = shelf.lines
    assert words in line


def test_a_late_part_is_merged_with_the_packed_ones_and_packed_in_their_place(shelf):
    shelf.add("6", 5, 60, node=0)
    shelf.pack()
    shelf.add("6", 5, 20, node=1)
    view = shelf.view()
    assert utils_of(shelf, "6") == [[60, 20]]
    assert len(shelf.listed()) == 1
    assert shelf.pack() == 1
    assert len(shelf.packs()) == 1
    assert shelf.view() == view


def test_unpack_keeps_a_later_merge(shelf):
    shelf.add("6", 5, 60, node=0)
    shelf.pack()
    shelf.add("6", 5, 20, node=1)
    files = shelf.files()
    assert shelf.unpack() == 0
    assert (shelf.files(), shelf.packs()) == (files, [])


def test_a_late_part_that_was_stored_by_itself_never_replaces_the_packed_run(shelf):
    shelf.add("6", 5, 60, node=0)
    shelf.pack()
    (pack,) = shelf.packs()
    hidden = pack.rename(shelf.root / "hidden")
    shelf.add("6", 5, 20, node=1)
    hidden.rename(pack)
    assert (shelf.pack(), shelf.unpack()) == (0, 0)
    assert ["lacks nodes" in line for line in shelf.lines] == [True, True]
    shutil.rmtree(shelf.user.path / "6")
    assert utils_of(shelf, "6") == [[60]]


def test_a_new_run_is_set_beside_packed_ones(shelf):
    shelf.add("1", 1, 10)
    shelf.add("2", 2, 20)
    shelf.pack()
    earlier = earlier_runs_of(shelf.user, shelf.add("3", 200))
    assert [(run["display_id"], run["used_pct"]) for run in earlier] == [("2", 20), ("1", 10)]


def test_a_search_opens_only_the_pack_that_has_the_run(shelf, monkeypatch):
    for month in range(12):
        shelf.add(str(100 + month), 31 * month)
    shelf.pack(400)
    opened, original = set(), pack_file._opened
    monkeypatch.setattr(pack_file, "_opened", lambda path: opened.add(path) or original(path))
    assert utils_of(shelf, "103") == [[50]]
    assert utils_of(shelf, "999") == []
    assert opened == {shelf.packs()[3]}


def test_retention_removes_from_packs_the_runs_that_it_would_from_folders(shelf):
    shelf.fill()
    restore = shelf.save()
    expected = [(shelf.expire(day), shelf.view()) for day in (2.5, 41.5, 50)]
    assert [count for count, _ in expected] == [2, 5, 1]
    restore()
    shelf.pack()
    assert [(shelf.expire(day), shelf.view()) for day in (2.5, 41.5, 50)] == expected
    assert (shelf.packs(), shelf.lines) == ([], [])


def test_retention_removes_both_copies_of_a_run_and_counts_one(shelf):
    shelf.add("6", 5, node=0)
    shelf.pack()
    shelf.add("6", 5, node=1)
    assert shelf.expire(10) == 1
    assert (shelf.names(), shelf.packs()) == ([], [])


def test_retention_keeps_a_packed_run_whose_late_part_waits(shelf):
    shelf.add("6", 5, node=0)
    shelf.pack()
    OpenRun(shelf.user, "6", 0).put("n1", PART, b"{}")
    assert shelf.expire(10) == 0


@pytest.mark.parametrize(
    "spoil",
    [
        lambda pack: pack.write_bytes(b""),
        lambda pack: pack.write_bytes(pack.read_bytes()[:-900]),
        lambda pack: flip_bit(pack, "contents.json"),
        lambda pack: flip_bit(pack, "summary.json"),
    ],
)
def test_a_damaged_pack_costs_one_line_and_is_never_changed(shelf, spoil):
    shelf.fill()
    shelf.pack()
    january = shelf.packs()[0]
    spoil(january)
    content = january.read_bytes()
    shelf.add("8", 6, 80)
    for work in (shelf.listed, lambda: shelf.by_id(["1"]), shelf.pack, shelf.unpack):
        shelf.lines.clear()
        work()
        (line,) = shelf.lines
        assert line.startswith(f"{january} is a damaged pack")
    assert utils_of(shelf, "8") + utils_of(shelf, "7") == [[80], [70]]
    shelf.lines.clear()
    shelf.expire(100)
    assert len(shelf.lines) == 1
    assert shelf.packs() == [january]
    assert january.read_bytes() == content


def test_a_merge_sets_no_pack_aside(shelf):
    shelf.add("6", 5, 60, node=0)
    shelf.pack()
    packs = shelf.packs()
    flip_bit(packs[0], "parts.json.gz")
    shelf.add("6", 5, 20, node=1)
    assert utils_of(shelf, "6") == [[60, 20]]
    assert shelf.packs() == packs


def test_a_pack_of_a_newer_format_is_named_and_left(shelf, monkeypatch):
    shelf.add("1", 1)
    shelf.pack()
    (older,) = shelf.packs()
    with monkeypatch.context() as patch:
        patch.setattr(formats, "PACK", formats.Format(2))
        shelf.add("2", 2)
        shelf.pack()
    pack_file._runs_in.cache_clear()
    (newer,) = shelf.packs()
    with pytest.raises(NewerFormat):
        archive.archived_runs(shelf.user, "1")
    shelf.add("3", 3)
    assert (shelf.pack(), shelf.unpack(), shelf.expire(100)) == (1, 1, 1)
    assert shelf.packs() == [newer] != [older]
    assert all("upgrade gpu-metrics" in line for line in shelf.lines)


def test_unpack_writes_nothing_outside_a_runs_folder(shelf, monkeypatch):
    def with_stray_member(record):
        members = record["runs"][0]["members"]
        members["1/../../stray"] = next(iter(members.values()))
        return json.dumps(record).encode()

    shelf.add("1", 1)
    monkeypatch.setattr(pack_writer, "to_json", with_stray_member)
    monkeypatch.setattr(pack_writer, "_reads_back", lambda *_: True)
    shelf.pack()
    shelf.lines.clear()
    shelf.unpack()
    assert not list(shelf.root.rglob("stray"))
    assert "damaged pack" in shelf.lines[0]


def test_no_folder_goes_if_the_pack_does_not_read_back(shelf, monkeypatch):
    def spoil(descriptor, *_):
        os.pwrite(descriptor, b"junk", 200)

    shelf.add("1", 1)
    files = shelf.files()
    monkeypatch.setattr(os, "posix_fadvise", spoil)
    assert shelf.pack() == 0
    assert shelf.files() == files
    assert os.listdir(shelf.user.path / "packs") == []
    assert "did not read back" in shelf.lines[0]


def test_a_quota_that_refuses_the_pack_costs_a_line_and_no_run(shelf, monkeypatch):
    def refuse(_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    shelf.fill()
    shelf.pack(3)
    view, packs = shelf.view(), shelf.packs()
    monkeypatch.setattr(os, "fsync", refuse)
    assert shelf.pack() == 0
    assert shelf.view() == view
    assert list((shelf.user.path / "packs").iterdir()) == packs
    (line,) = shelf.lines
    assert line.startswith(f"{shelf.user.path}/packs: Disk quota exceeded")


def test_a_copy_of_a_packed_store_without_its_marker_is_still_a_store(shelf):
    shelf.add("1", 1)
    shelf.pack()
    assert mount._holds_a_run(shelf.root)


@pytest.mark.parametrize(
    ("free", "whole", "is_low"), [(99_000, 10**6, True), (100_000, 10**6, False), (0, 0, False)]
)
def test_doctor_warns_below_a_tenth_of_the_inodes(shelf, monkeypatch, free, whole, is_low):
    shelf.add("1", 1)
    status = os.statvfs_result((4096, 4096, 10**6, 10**6, 10**6, whole, free, free, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: status)
    results = [
        each for each in check_store(shelf.settings, has_gpus=False) if "inodes" in each.text
    ]
    assert len(results) == is_low
    for result in results:
        assert "19,800 more runs" in result.text
        assert "`pack_after`" in result.remedy
