"""What one run says of its GPUs."""

import json

import pytest

from gpu_metrics.model.gpu_evidence import evidence_of
from tests import scenes
from tests.scenes import HOUR, outcome_of, step
from tests.sick_fleet import gpu


def evidence(*nodes, **details):
    return evidence_of(outcome_of(*nodes, **details).summary)


def slow(*nodes, **details):
    found = enumerate(evidence(*nodes, **details))
    return {place: each["slow_kind"] for place, each in found if each["slow_kind"]}


def node(*utils_pct):
    return list(map(gpu, utils_pct))


def test_an_even_job_has_no_sign():
    assert not any(each["is_suspect"] for each in evidence(node(90, 92, 89, 91)))


def test_the_slow_gpu_is_the_one_that_works_while_the_others_wait():
    found = evidence(node(60, 60, 90, 60))
    assert [each["slow_work_pct"] for each in found] == [None, None, 150, None]


def test_a_gpu_that_only_has_less_to_do_is_not_slow():
    assert slow(node(95, 95, 50, 95)) == {}


def test_a_whole_node_can_be_slow():
    assert slow(node(60, 60), node(90, 90)) == {2: "busiest", 3: "busiest"}


def test_busy_sms_tell_the_slow_gpu_from_those_that_spin():
    assert slow([gpu(99, sm_active_pct=pct) for pct in (55, 80, 55, 55)]) == {1: "busiest"}


def test_a_gpu_that_waits_for_its_host_holds_up_those_that_spin():
    starved = gpu(60, waits_s={"reading": 0.4 * HOUR})
    assert slow(node(99), [starved]) == {1: "starved"}


@pytest.mark.parametrize(
    "nodes",
    [
        pytest.param([(90, 60), (60, 60)], id="rank 0"),
        pytest.param([(90, 90), (60, 60)], id="the first node"),
        pytest.param([(90, 60, 60), (90, 60, 60)], id="each node's first"),
        pytest.param([(20, 45, 90, 70)], id="separate tasks"),
        pytest.param([(0, 0, 90, 0)], id="one GPU in use"),
    ],
)
def test_what_the_program_accounts_for_is_no_sign(nodes):
    assert slow(*(node(*utils_pct) for utils_pct in nodes)) == {}


def test_rank_0_of_one_node_is_kept_apart():
    assert slow(node(90, 60, 60, 60)) == {0: "first"}


@pytest.mark.parametrize(("capped_s", "found"), [(0, {0: "busiest"}), (HOUR, {})])
def test_a_lower_clock_shows_rank_0_to_be_slow_unless_its_work_caused_that(capped_s, found):
    first = gpu(90, sm_clock_busy_mhz=1500, throttled_power_s=capped_s)
    assert slow([first], [gpu(60, sm_clock_busy_mhz=1900)]) == found


@pytest.mark.parametrize("other", [{"mem_peak_mib": 70_000}, {"name": "Old"}, {"sharing": "mig"}])
def test_a_gpu_that_is_unlike_the_others_is_not_compared(other):
    assert slow([gpu(60), gpu(60), gpu(90, **other)]) == {}


def test_gpus_that_ran_other_steps_are_not_compared():
    steps = [step(n, "part", 0, HOUR, f"n{n}", gpu_count=2) for n in range(2)]
    assert slow(node(60, 60), node(90, 90), steps=steps) == {}


def test_a_brief_run_shows_errors_and_nothing_else():
    brief = scenes.gpu((20, 90), throttled_thermal_s=20, xid_errors={"79": 1, "31": 2})
    _, found = evidence([scenes.gpu((20, 50)), brief])
    assert (found["xids"], found["hot_pct"], found["slow_kind"]) == ("31,79", None, None)


def test_a_clock_at_the_power_limit_is_no_sign():
    low = {"sm_clock_busy_mhz": 1000, "sm_clock_max_mhz": 2000, "power_limit_w": 700}
    capped = gpu(90, power_max_w=700, throttled_power_s=HOUR, **low)
    assert [each["low_clock_pct"] for each in evidence([capped, gpu(90, **low)])] == [None, 50]


def test_forged_figures_give_values_that_a_column_can_hold():
    summary = outcome_of(node(60, 90), steps=[step(0, "part", 0, HOUR, gpu_count=1)]).summary
    summary["steps"][0]["nodes"] = "n[x"
    summary["gpus"][1] |= {"ecc_uncorrected": 10**30, "throttled_thermal_s": 1e308}
    summary["gpus"][1] |= {"xid_errors": {"=1+1": 1, "9" * 5000: 1, "79": 0}}
    _, found = json.loads(json.dumps(evidence_of(summary), allow_nan=False))
    assert (found["uncorrected_errors"], found["hot_pct"], found["xids"]) == (2**31 - 1, 100, None)
