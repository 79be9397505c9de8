"""Throttling on each driver, whose counters have different ids or none."""

import pytest

LENGTH_S = 15
DRIVERS = {535.16: True, 570.86: True, 575.51: False, 580.65: False, 580.82: False, 595.71: False}


def times_s(gpu):
    return [gpu[f"throttled{cause}_s"] for cause in ("", "_power", "_thermal")]


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("trait", "shares"), [("power-brake", (1, 1, 0)), ("too-hot", (1, 0, 1))])
def test_the_hardwares_slowdowns(node, driver, trait, shares):
    node.add(f"driver={driver}", trait)
    (gpu,) = node.run(LENGTH_S).gpus
    assert times_s(gpu) == pytest.approx([LENGTH_S * share for share in shares], abs=0.01)
    assert (gpu["estimated"].get("throttled_s") == "polled") == DRIVERS[driver]


@pytest.mark.parametrize("driver", DRIVERS)
def test_none_at_all(node, driver):
    node.add(f"driver={driver}")
    assert times_s(node.run().gpus[0]) == [0, 0, 0]


def test_a_slowdown_that_no_counter_has(node):
    node.add("slowed")
    assert times_s(node.run(LENGTH_S).gpus[0]) == pytest.approx([LENGTH_S, 0, 0], abs=0.01)


@pytest.mark.parametrize("util_pct", [0, 10, 50])
def test_time_at_the_cap_does_not_count_far_below_the_limit(node, util_pct):
    node.add("false-cap", *["stuck-power=140"] * (util_pct == 50), util_pct=util_pct)
    run = node.run(60)
    assert times_s(run.gpus[0]) == [0, 0, 0]
    assert "throttled" not in [advice["rule"] for advice in run.summary["advice"]]
