"""Hangs, and what only looks like one."""

import pytest

from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.sampler.stalls import MAX_LISTED
from tests.sampler.rig import BEGAN_AT
from tests.scenes import HOUR, JULY_1, gpu, host, outcome_of, rules
from tests.standin import MEMORY_BOUND, SPINNING

# A stall is known to within the reading at either end.
READING_S = 5
DAY = 24 * HOUR
WORK, SPIN = (95, 500, 40), (100, 150, 0)


def run_with(node, length_s, *changes):
    """Each change is an age and a kind of kernel."""
    minor = node.add(util_pct=0)
    for age_s, kernel in changes:
        node.set_load(minor, 100, mem_mib=2000, start=BEGAN_AT + age_s, kernel=kernel)
    return node.run(length_s)


def times_s(stalls, origin=BEGAN_AT):
    return [from_rfc3339(stall[edge]) - origin for stall in stalls for edge in ("start", "end")]


def test_a_hang_from_the_first_second(node):
    run = run_with(node, 400, (0, SPINNING))
    assert run.gpus[0]["stalled_s"] == pytest.approx(400, abs=READING_S)
    assert run.summary["verdict"]["kind"] == "poor"
    assert "stood still from its start" in run.summary["verdict"]["text"]


def test_two_hangs_keep_their_own_times(node):
    run = run_with(node, 800, (0, ()), (50, SPINNING), (380, ()), (400, SPINNING), (750, ()))
    assert times_s(run.summary["stalls"]) == pytest.approx([50, 380, 400, 750], abs=READING_S)
    assert "From 2027-01-15 08:06 UTC, 6m4" in run.report()


def test_a_checkpoint_of_over_a_minute_is_none(node):
    run = run_with(node, 400, (0, ()), (200, SPINNING), (290, ()))
    assert (run.gpus[0]["stalled_s"], run.summary["verdict"]["kind"]) == (0, "good")
    assert run.gpus[0]["spinning_s"] == pytest.approx(90, abs=2 * READING_S)


def test_memory_bound_work_at_low_power_is_none(node):
    run = run_with(node, 400, (0, MEMORY_BOUND))
    assert (run.gpus[0]["spinning_s"], run.summary["verdict"]["kind"]) == (0, "good")


def test_half_an_hour_in_a_week():
    summary = outcome_of([gpu((3 * DAY, *WORK), (1800, *SPIN), (4 * DAY, *WORK))]).summary
    assert summary["gpus"][0]["stalled_s"] == 1800
    assert times_s(summary["stalls"], JULY_1) == [3 * DAY, 3 * DAY + 1800]


def test_one_that_is_under_way():
    summary = outcome_of([gpu((HOUR, *WORK), (600, *SPIN))] * 2, final=False).summary
    (stall,) = summary["stalls"]
    assert (stall["is_under_way"], stall["gpu_count"]) == (True, 2)
    assert summary["verdict"]["text"] == "The job looks busy but has stood still for 10m."
    assert "Since 2025-07-01 01:00 UTC" in summary["advice"][0]["evidence"]


def test_of_very_many_the_longest_are_listed_and_all_are_counted():
    load = [stretch for n in range(100) for stretch in ((600, *WORK), (300 + n, *SPIN))]
    (figures,) = outcome_of([gpu(*load, (60, *WORK))]).summary["gpus"]
    assert (len(figures["stalls"]), figures["stalled_s"]) == (MAX_LISTED, sum(range(300, 400)))


@pytest.mark.parametrize(("spin_s", "stalled_s"), [(600, 0), (3000, 2400)])
def test_the_time_in_which_another_node_writes_a_checkpoint_is_none(spin_s, stalled_s):
    writer = host()
    writer["transfers_s"] = [[HOUR, HOUR + 600]]
    waiting = gpu((HOUR, *WORK), (spin_s, *SPIN), (HOUR, *WORK))
    summary = outcome_of([waiting], [waiting], hosts=[writer, host()]).summary
    assert [each["stalled_s"] for each in summary["gpus"]] == [stalled_s] * 2
    assert ("stalled" in rules(summary)) == bool(stalled_s)


def test_a_low_clock_is_read_from_the_driver(node):
    node.add("sm-clock=600", util_pct=80)
    assert rules(node.run(30).summary) == ["low-clock"]


def test_the_last_memory_is_that_of_the_programs_last_minute(node):
    minor = node.add(mem_mib=70_000)
    node.set_load(minor, 50, mem_mib=9000, start=BEGAN_AT + 30)
    node.set_load(minor, 0, start=BEGAN_AT + 130)
    (figures,) = node.run(230).gpus
    assert (figures["mem_peak_mib"], figures["mem_last_mib"]) == (70_000, 9000)
