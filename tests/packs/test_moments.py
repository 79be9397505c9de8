"""A kill, a reader, a merger or a second sweep comes before each act that others can see."""

import itertools
import os
import pickle
import sys
from contextlib import nullcontext, suppress

import pytest

from gpu_metrics.query.last import last_job
from gpu_metrics.store import packing
from gpu_metrics.store.archive import archived_runs
from gpu_metrics.store.claim import ClaimHeld, claimed
from gpu_metrics.store.open_runs import OpenRun
from tests.finish.test_kills import ACTS, die_at

LOOKS = ("open", "os.listdir", "os.scandir")


def interrupted(shelf, moment, events, work, interruption):
    """What the work returned, and whether it had so many such events in the store."""
    result_file = shelf.root.with_name("result")
    # In a child, because an audit hook cannot be removed.
    if (child := os.fork()) == 0:
        events_left, came = itertools.count(moment, -1), []

        def count(event, arguments):
            is_counted = not came and event in events and str(shelf.root) in str(arguments)
            if is_counted and next(events_left) == 0:
                came.append(event)
                interruption()

        try:
            sys.addaudithook(count)
            result = work()
        except BaseException as error:
            result = error
        finally:
            has_come = bool(came)
            result_file.write_bytes(pickle.dumps((result, has_come, shelf.lines)))
            os._exit(0)
    os.waitpid(child, 0)
    result, has_come, lines = pickle.loads(result_file.read_bytes())
    assert not isinstance(result, BaseException), (moment, result)
    assert lines == [], moment
    return result, has_come


@pytest.fixture
def moments(request):
    """Every one with --thorough, and else every few."""
    return lambda step: itertools.count(0, 1 if request.config.getoption("--thorough") else step)


@pytest.fixture
def partly_packed(shelf):
    """A pack to add to, with a run that has been merged again; an array's task; a declined run."""
    shelf.add("6", 1, node=0)
    shelf.pack()
    shelf.add("6", 1, node=1)
    shelf.add("4", 3, array_id="3", display_id="3_0")
    shelf.decline("5", 4)
    return shelf


def after_claims_lapse(shelf):
    """One that its holder had no time to sign counts as dead only by its age."""
    for claim in shelf.user.path.glob("open/*/claim-*"):
        if not (claim / "holder").exists():
            os.utime(claim, (0, 0))


def test_whenever_packing_is_killed_all_reads_the_same_and_the_next_sweep_completes_it(
    partly_packed, tmp_path
):
    shelf = partly_packed
    view, restore = shelf.view(), shelf.save()
    for moment in itertools.count():
        act = die_at(moment, shelf.pack, tmp_path / "act")
        assert shelf.view() == view, act
        after_claims_lapse(shelf)
        shelf.pack()
        assert (shelf.names(), len(os.listdir(shelf.user.path / "packs"))) == ([], 1), act
        assert (shelf.view(), shelf.lines) == (view, []), act
        if act is None:
            break
        restore()
    assert moment > 40


def test_whenever_unpack_is_killed_the_next_completes_it(partly_packed, tmp_path, moments):
    shelf = partly_packed
    view, files = shelf.view(), shelf.files()
    shelf.pack()
    restore = shelf.save()
    for moment in moments(3):
        act = die_at(moment, shelf.unpack, tmp_path / "act")
        assert shelf.view() == view, act
        after_claims_lapse(shelf)
        shelf.unpack()
        assert (shelf.files(), shelf.packs(), shelf.lines) == (files, [], []), act
        if act is None:
            break
        restore()
    assert moment > 30


def test_whenever_retention_is_killed_the_younger_runs_stay(partly_packed, tmp_path):
    shelf = partly_packed
    shelf.pack()
    younger, restore = shelf.by_id(["3_0"]), shelf.save()
    for moment in itertools.count():
        act = die_at(moment, lambda: shelf.expire(2), tmp_path / "act")
        assert shelf.by_id(["3_0"]) == younger, act
        after_claims_lapse(shelf)
        shelf.expire(2)
        assert (len(shelf.listed()), len(shelf.packs()), shelf.lines) == (1, 1, []), act
        if act is None:
            break
        restore()
    assert moment > 5


@pytest.mark.parametrize("rival", ["pack", "unpack"])
def test_a_reader_sees_the_same_wherever_the_move_falls(partly_packed, moments, rival):
    shelf = partly_packed

    def read():
        found = shelf.by_id(["6", "3_0"]), shelf.listed(), shelf.collected()
        return found, shelf.tasks(), shelf.declined(), last_job(shelf.settings, or_pending=False)[1]

    if rival == "unpack":
        shelf.pack()
    expected, restore = read(), shelf.save()
    for moment in moments(7):
        found, has_come = interrupted(shelf, moment, LOOKS, read, getattr(shelf, rival))
        assert found == expected, moment
        if not has_come:
            break
        restore()
    assert moment > 40


@pytest.mark.parametrize("has_claims", [True, False])
def test_two_sweeps_lose_and_double_nothing_even_if_claims_fail(
    partly_packed, moments, monkeypatch, has_claims
):
    shelf = partly_packed
    view, restore = shelf.view(), shelf.save()

    def sweep():
        shelf.pack()
        # Without claims one may remove the other's draft, which costs a line.
        del shelf.lines[: 0 if has_claims else None]

    if not has_claims:
        monkeypatch.setattr(packing, "packs_claimed", nullcontext)
    for moment in moments(5):
        _, has_come = interrupted(shelf, moment, ACTS, sweep, sweep)
        assert shelf.view() == view, moment
        shelf.pack()
        assert (shelf.names(), shelf.view()) == ([], view), moment
        assert len(shelf.packs()) == 1 or not has_claims
        if not has_come:
            break
        restore()
    assert moment > 15


def test_unpack_in_the_middle_of_a_sweep_leaves_every_run_in_its_folder(
    partly_packed, moments, monkeypatch
):
    shelf = partly_packed
    files, restore = shelf.files(), shelf.save()
    monkeypatch.setattr("gpu_metrics.store.unpacking.CLAIM_WAIT_S", 0)

    def quietly(work):
        return lambda: (work(), shelf.lines.clear())

    for moment in moments(4):
        _, has_come = interrupted(shelf, moment, ACTS, quietly(shelf.pack), quietly(shelf.unpack))
        shelf.unpack()
        assert (shelf.files(), shelf.packs()) == (files, []), moment
        if not has_come:
            break
        restore()
    assert moment > 30


def test_a_late_part_counts_wherever_it_falls_in_packing(shelf, moments):
    shelf.add("6", 1, 60, node=0)
    restore, open_run = shelf.save(), OpenRun(shelf.user, "6", 0)
    note = shelf.root.with_name("merged")

    def merge():
        open_run.prepare()
        with suppress(ClaimHeld), claimed(open_run):
            note.write_text(shelf.add("6", 1, 20, node=1)["revision"])

    merged = 0
    for moment in moments(7):
        _, has_come = interrupted(shelf, moment, ACTS + LOOKS, shelf.pack, merge)
        if note.exists():
            merged += 1
            assert shelf.listed() == [note.read_text()], moment
            shelf.pack()
            assert (shelf.listed(), shelf.names()) == ([note.read_text()], []), moment
            (run,) = archived_runs(shelf.user, "6")
            assert len(run.sources()[0]) == len(run.summary["gpus"]) == 2
            note.unlink()
        if not has_come:
            break
        restore()
    assert merged > 4
