"""Sources that answer without an error, and are wrong."""

import os
import random

import pytest

from tests.sampler.rig import BEGAN_AT
from tests.standin import TOTAL_MIB
from tests.truth import assert_exact, true_times_s, window

MIB = 1 << 20


def rules(run):
    return [advice["rule"] for advice in run.summary["advice"]]


@pytest.mark.parametrize("length_s", [15, 600])
@pytest.mark.parametrize("counted_w", [550, 228, 26])
def test_an_energy_counter_that_power_contradicts_gives_way(node, counted_w, length_s):
    node.add(f"energy-factor={counted_w / 400}", util_pct=100)
    run = node.run(length_s)
    (gpu,) = run.gpus
    assert_exact(gpu, node)
    assert "the energy counter contradicted" in gpu["estimated"]["energy_j"]
    timeline_w = run.part["gpus"][0]["timeline"]["power_w"]
    assert timeline_w[len(timeline_w) // 2] == pytest.approx(400, rel=0.01)


def test_it_does_so_under_a_load_in_bursts_too(node):
    minor = node.add("energy-factor=1.5", "instant-power", util_pct=30, period_s=1)
    (gpu,) = node.run(900).gpus
    assert gpu["energy_j"] == pytest.approx(node.true_energy_j(minor, *window(gpu)), rel=0.06)


def test_a_shares_energy_is_corrected_with_its_cards(node):
    minor = node.add("energy-factor=1.375", util_pct=0, mem_mib=0)
    node.add_process(minor, os.getpid(), 100, 3000, start=BEGAN_AT - 3)
    (gpu,) = node.run(30, sharing="shard", fraction=0.25).gpus
    assert (gpu["energy_j"], gpu["device_energy_j"]) == pytest.approx((12_000, 12_000), rel=0.02)


def test_a_true_counter_is_believed_however_the_polls_fall(node):
    dice = random.Random(1)
    for period_s in (1, 2, 2.5, 5, 10, *(0.05 * 400 ** dice.random() for _ in range(11))):
        node.add("instant-power", util_pct=dice.choice([5, 10, 30, 50, 90]), period_s=period_s)
    assert [gpu["estimated"].get("energy_j") for gpu in node.run(120).gpus] == [None] * 16


def test_a_power_gauge_far_above_the_limit_gives_way_to_the_counter(node):
    node.add("stuck-power=590", util_pct=100)
    (gpu,) = node.run().gpus
    assert_exact(gpu, node)
    assert "power gauge contradicted" in gpu["unavailable"]["power_max_w"]


def test_a_power_gauge_that_ignores_the_load_gives_way_to_the_counter(node):
    node.set_load(node.add("stuck-power=100", util_pct=0), 100, start=BEGAN_AT + 30)
    (gpu,) = node.run(200).gpus
    assert_exact(gpu, node)
    assert gpu["power_max_w"] is None


def test_no_load_at_full_power_is_not_believed(node):
    node.add("dead-samples", util_pct=100)
    run = node.run(90)
    assert (run.gpus[0]["util_mean_pct"], run.gpus[0]["idle_s"], rules(run)) == (None, None, [])
    assert "drew nearly its power limit" in run.gpus[0]["unavailable"]["util_mean_pct"]


def test_samples_that_the_sms_contradict_are_replaced(node):
    node.add("hopper", "dead-samples", util_pct=60, mem_mib=40_000)
    run = node.run(90)
    assert run.gpus[0]["util_mean_pct"] == pytest.approx(60, abs=1)
    assert "SMs' counters" in run.gpus[0]["estimated"]["util_mean_pct"]
    assert rules(run) == ["unexplained"]
    assert "had no work for 40%" in run.report()


def test_sm_counters_that_show_no_work_bring_no_advice(node):
    node.add("hopper", "dead-gpm", util_pct=90)
    run = node.run(90)
    assert (run.gpus[0]["sm_active_pct"], rules(run)) == (None, [])
    assert "far less work" in run.gpus[0]["unavailable"]["sm_active_pct"]


def test_link_counters_that_stand_still_give_way_to_the_rates(node):
    node.add("hopper", "still-nvlink")
    (gpu,) = node.run().gpus
    assert gpu["nvlink_tx_bytes"] == pytest.approx(
        8000 * MIB * true_times_s(gpu, node)[0], rel=0.01
    )
    assert "stood still" in gpu["estimated"]["nvlink_tx_bytes"]


@pytest.mark.parametrize("trait", ["page-cache=60000", "blind-memory"])
def test_memory_is_the_processes_where_the_cards_figure_is_not(node, trait):
    minor = node.add(trait, util_pct=0, mem_mib=0)
    node.add_process(minor, os.getpid(), 20, 3000, start=BEGAN_AT)
    run = node.run(60)
    assert run.gpus[0]["mem_peak_mib"] == 3000
    assert "sum of its processes" in run.gpus[0]["estimated"]["mem_peak_mib"]
    assert "fits-smaller-gpu" in rules(run)


def test_memory_that_anothers_process_holds_gets_a_note_and_no_advice(node):
    minor = node.add(util_pct=0, mem_mib=0)
    node.add_process(minor, 1, 0, 78_000, start=BEGAN_AT - 100)
    node.add_process(minor, os.getpid(), 90, TOTAL_MIB - 78_100, start=BEGAN_AT)
    run = node.run()
    assert (run.gpus[0]["others_mem_peak_mib"], rules(run)) == (78_000, [])
    assert "processes outside the job held 76.2 GiB of its memory" in run.report()


def test_a_display_servers_memory_is_no_reason_to_withhold_advice(node):
    minor = node.add(util_pct=0, mem_mib=0)
    node.add_process(minor, 1, 0, 214, start=BEGAN_AT - 100)
    node.add_process(minor, os.getpid(), 90, 80_000, start=BEGAN_AT)
    assert rules(node.run()) == ["memory-nearly-full"]


@pytest.mark.parametrize("lasts_s", [0.1, 0.4, 3, 100])
def test_load_from_before_any_program_is_not_the_jobs(node, lasts_s):
    minor = node.add("hopper", util_pct=100, mem_mib=0)
    node.set_load(minor, 0, start=BEGAN_AT + lasts_s)
    run = node.run(70)
    assert (run.gpus[0]["util_mean_pct"], run.gpus[0]["idle_start_s"]) == pytest.approx(
        (0, 70), abs=0.3
    )
    assert run.summary["advice"][0]["headline"] == "No GPU did any work"


def test_a_program_that_comes_and_goes_between_two_readings_is_the_jobs(node):
    minor = node.add(util_pct=0, mem_mib=0)
    node.set_load(minor, 100, mem_mib=0, start=BEGAN_AT + 30)
    node.set_load(minor, 0, start=BEGAN_AT + 33)
    assert_exact(node.run(60).gpus[0], node)
