"""Claims, names and formats in the store."""

import multiprocessing
import os
import subprocess
import time

import pytest

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import personal_store
from gpu_metrics.store.claim import ClaimHeld, claimed
from gpu_metrics.store.layout import UserFolder, clusters_in
from gpu_metrics.store.open_runs import PART, OpenRun
from tests.parts import part_of


@pytest.fixture
def open_run(tmp_path):
    open_run = OpenRun(
        UserFolder(personal_store() | {"root": str(tmp_path)}, "c", os.getuid()), "7", 0
    )
    open_run.put("n1", PART, to_json(part_of("n1", [], 1)))
    return open_run


def hold_until_all_have_tried(open_run, barrier, winners):
    barrier.wait(60)
    try:
        with claimed(open_run):
            winners.put(os.getpid())
            barrier.wait(60)
    except ClaimHeld:
        barrier.wait(60)


@pytest.mark.parametrize(("claim_age_s", "winner_count"), [(None, 1), (300, 0), (1000, 1)])
def test_one_of_many_gets_the_claim_and_only_a_stale_one_is_passed(
    open_run, claim_age_s, winner_count
):
    if claim_age_s:
        (open_run.path / "claim-0").mkdir()
        os.utime(open_run.path / "claim-0", (time.time() - claim_age_s,) * 2)
    context = multiprocessing.get_context("fork")
    barrier, winners = context.Barrier(8), context.Queue()
    rivals = [
        context.Process(target=hold_until_all_have_tried, args=(open_run, barrier, winners))
        for _ in range(8)
    ]
    for rival in rivals:
        rival.start()
    for rival in rivals:
        rival.join()
    assert winners.qsize() == winner_count


def test_a_finished_open_run_goes_with_its_stale_claims(open_run):
    (open_run.path / "claim-0").mkdir()
    os.utime(open_run.path / "claim-0", (0, 0))
    with claimed(open_run):
        open_run.remove(["n1.part"])
    assert not open_run.path.exists()


def test_no_name_leads_out_of_the_store(open_run, tmp_path):
    user = UserFolder(open_run.user.store, "../é\udcff", 5)
    OpenRun(user, "../../x", 0).put("../n", PART, b"{}")
    assert (
        len(
            [
                file
                for file in tmp_path.rglob("*.part")
                if len(file.relative_to(tmp_path).parts) == 5
            ]
        )
        == 2
    )
    assert set(clusters_in(user.store)) == {"c", "../é\udcff"}


@pytest.mark.parametrize(
    ("content", "message"), [(b'{"schema": 2}', "has format 2: upgrade"), (b'{"sch', "is damaged")]
)
def test_a_newer_or_damaged_part_is_named_and_kept(open_run, content, message):
    open_run.put("n2", PART, content)
    with pytest.raises(Failure, match=f"n2.part {message}"):
        open_run.read()
    assert (open_run.path / "n2.part").read_bytes() == content


def test_a_store_that_is_not_mounted_is_not_created(open_run, tmp_path):
    user = UserFolder(
        open_run.user.store | {"root": str(tmp_path / "gone"), "personal": False}, "c", 5
    )
    with pytest.raises(Failure, match="is it mounted"):
        OpenRun(user, "7", 0).put("n1", PART, b"{}")
    assert not (tmp_path / "gone").exists()


def test_a_dead_holder_is_passed_at_once_on_its_own_host_but_not_its_children(open_run):
    def die_holding():
        os.setpgid(0, survivor.pid)
        with claimed(open_run):
            os._exit(0)

    # It stands for a command that the holder began, and ends when its input is closed.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, preexec_fn=os.setpgrp) as survivor:
        holder = multiprocessing.get_context("fork").Process(target=die_holding)
        holder.start()
        holder.join()
        with pytest.raises(ClaimHeld), claimed(open_run):
            pass
    with claimed(open_run):
        pass
    assert open_run.names() == {"n1.part"}


def test_a_holders_own_clock_counts_and_not_the_file_servers(open_run):
    with claimed(open_run):
        os.utime(open_run.path / "claim-0", (0, 0))
        with pytest.raises(ClaimHeld), claimed(open_run):
            pass


def test_a_part_beyond_the_limit_is_refused_unread_and_can_be_set_aside(open_run):
    with open(open_run.path / "n2.part", "wb") as file:
        file.truncate(1 << 40)
    with pytest.raises(Failure, match=r"n2\.part is too large for a part: over 16 MiB"):
        open_run.read()
    assert list(open_run.read(on_damage=open_run.set_aside)) == ["n1.part"]
    assert open_run.names() == {"n1.part", "n2.part.damaged"}


def test_a_store_in_project_space_keeps_its_setgid_bit_all_the_way_down(tmp_path):
    tmp_path.chmod(0o2755)
    open_run = OpenRun(
        UserFolder(personal_store() | {"root": str(tmp_path)}, "c", os.getuid()), "7", 0
    )
    open_run.prepare()
    assert [path.stat().st_mode & 0o2000 for path in tmp_path.rglob("*")] == [0o2000] * 4
