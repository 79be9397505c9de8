"""Utilization and energy, against the stand-in's true load."""

import pytest

from tests.sampler.rig import BEGAN_AT
from tests.truth import SAMPLE_S, assert_exact, window

OLD_DRIVER = pytest.mark.parametrize("driver_flags", [("-DOLD_DRIVER",)])


def assert_exact_and_whole(gpu, node):
    assert_exact(gpu, node)
    assert gpu["coverage_pct"] > 98
    assert gpu["rejected_readings"] == 0
    assert not {"util_mean_pct", "energy_j"} & gpu["estimated"].keys()


@pytest.mark.parametrize(
    ("util_pct", "period_s", "length_s"),
    [(30, 1, 15), (30, 1, 15.13), (50, 2.5, 15.06), (73, 0.043, 15)],
)
def test_a_load_that_switches_faster_than_the_sampler_wakes(node, util_pct, period_s, length_s):
    node.add(util_pct=util_pct, period_s=period_s)
    assert_exact_and_whole(node.run(length_s).gpus[0], node)


def test_samples_that_are_stamped_with_epoch_time(node):
    node.add("epoch-stamps", util_pct=40, period_s=0.9)
    assert_exact_and_whole(node.run().gpus[0], node)


def test_the_longest_interval_loses_no_sample(node):
    node.add(util_pct=30, period_s=1)
    assert_exact_and_whole(node.run(45, interval_s=10).gpus[0], node)


@OLD_DRIVER
def test_an_old_driver(node):
    node.add(util_pct=30, period_s=1)
    assert_exact_and_whole(node.run().gpus[0], node)


def test_a_gpu_is_measured_from_its_own_first_reading_however_long_the_others_took(node):
    for _ in range(12):
        node.add("slow-lists")
    gpus = node.run().gpus
    assert window(gpus[-1])[0] - window(gpus[0])[0] > 0.3
    for gpu in gpus:
        assert gpu["util_mean_pct"] == pytest.approx(50, abs=1)
        assert gpu["power_mean_w"] == pytest.approx(250, rel=0.01)
    for gpu in (gpus[0], gpus[-1]):
        assert_exact(gpu, node)


def test_a_job_with_an_idle_start_a_pause_and_an_idle_tail(node):
    minor = node.add(util_pct=0)
    for age_s, util_pct in ((70, 80), (370, 0), (450, 40), (810, 0)):
        node.set_load(minor, util_pct, period_s=SAMPLE_S / 10, start=BEGAN_AT + age_s)
    (gpu,) = node.run(900, interval_s=10).gpus
    busy_s = 0.8 * 300 + 0.4 * 360
    assert gpu["util_mean_pct"] == pytest.approx(100 * busy_s / 900, abs=0.05)
    assert gpu["energy_j"] == pytest.approx(100 * 900 + 300 * busy_s, rel=0.001)
    idle_s = [gpu[field] for field in ("idle_start_s", "idle_tail_s", "idle_s")]
    # Idleness is judged in windows of 5 s.
    assert idle_s == pytest.approx([70, 90, 240], abs=10)
    percentiles = [gpu[f"util_p{percent}_pct"] for percent in (5, 50, 95)]
    assert percentiles == pytest.approx([0, 40, 80], abs=1)


def test_polling_is_labelled_as_an_estimate(node):
    node.add("no-samples", util_pct=30)
    run = node.run()
    assert run.gpus[0]["util_mean_pct"] == pytest.approx(30, abs=1)
    assert run.gpus[0]["estimated"]["util_mean_pct"] == "polled"
    assert "utilization is an estimate: polled" in run.report()


def test_polls_do_not_keep_step_with_a_load_of_their_own_mean_period(node):
    """Polls at a fixed period of 1 s would see it as always busy or never."""
    node.add("no-samples", util_pct=30, period_s=1)
    assert node.run(300).gpus[0]["util_mean_pct"] == pytest.approx(30, abs=3)


def test_a_buffer_that_goes_quiet_on_an_idle_gpu_is_polled(node):
    node.add("quiet-when-idle", util_pct=0)
    (gpu,) = node.run().gpus
    assert gpu["idle_s"] == pytest.approx(15, abs=0.2)
    assert gpu["estimated"]["util_mean_pct"] == "polled"


@pytest.mark.parametrize("trait", ["no-energy", "stuck-energy"])
def test_energy_is_integrated_from_power_where_the_counter_fails(node, trait):
    node.add(trait, util_pct=100 / 3, period_s=0.5)
    (gpu,) = node.run().gpus
    assert_exact(gpu, node)
    assert gpu["estimated"]["energy_j"] == "integrated from power"


def test_energy_is_integrated_only_while_the_counter_restarts(node, clock):
    clock.at(5, node.set_traits, node.add(), f"restart={BEGAN_AT + 4}")
    (gpu,) = node.run().gpus
    assert_exact(gpu, node)
    assert gpu["estimated"]["energy_j"].startswith("integrated from power for ")


def test_a_step_of_the_wall_clock_changes_no_figure(node, clock):
    node.add(util_pct=60)
    clock.at(7, setattr, clock, "wall_step_s", 3600)
    run = node.run()
    assert run.part["clock_step_s"] == 3600
    assert run.gpus[0]["measured_s"] == pytest.approx(15, abs=0.1)
    assert_exact(run.gpus[0], node)
