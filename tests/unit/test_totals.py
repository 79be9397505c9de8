"""Means, percentiles, idle time and the timeline."""

import json
import random
import tracemalloc
from itertools import pairwise
from types import SimpleNamespace

import pytest

from gpu_metrics.devices.gpu import Reading, Span
from gpu_metrics.sampler.loop import _sleep_s
from gpu_metrics.sampler.totals import GpuTotals
from tests.parts import part_of, totals_of


def figures_of(stretches):
    return part_of("n", [totals_of(stretches)], sum(seconds for seconds, _ in stretches))["gpus"][
        0
    ]["figures"]


def test_means_and_percentiles_are_weighted_by_time():
    figures = figures_of([(90, 100), *[(0.1, 0)] * 60, (4, 50), (1000, None)])
    assert figures["measured_s"] == 100
    assert figures["util_mean_pct"] == 92
    assert [figures[f"util_p{n}_pct"] for n in (5, 50, 95)] == [0, 100, 100]
    assert (figures["energy_j"], figures["power_mean_w"]) == (20_000, 200)


@pytest.mark.parametrize(
    ("stretches", "idle_s"),
    [
        ([(50, 0)], 50),
        ([(1, 0)], 1),
        ([(1, 10)], 0),
        ([(50, 1.9)], 50),
        ([(600, 2)], 0),
        ([(10, 90), (55, 0), (10, 90)], 0),
        ([(10, 90), (60, 0), (10, 90)], 60),
        ([(100, 0), (10, 90), (63, 0)], 163),
        ([(0.05, 100), (4.95, 0)] * 20, 100),
        ([(0.2, 100), (4.8, 0)] * 20, 0),
        ([(50, 0), (0.125, 30)], 50.125),
        ([(5, 90), (40, 0), (30, None), (40, 0)], 0),
        ([(5, 90), (70, 0), (30, None), (70, 0)], 140),
        ([(5, 90), *[(1 / 6, 0)] * 360, (5, 90)], 60),
    ],
)
def test_idle_time(stretches, idle_s):
    assert figures_of(stretches)["idle_s"] == pytest.approx(idle_s)


def test_nothing_measured_is_null_with_a_reason_and_never_zero():
    figures = figures_of([(10, None)])
    nulls = {field for field, value in figures.items() if value is None}
    assert {"util_mean_pct", "idle_s", "energy_j", "mem_peak_mib", "ecc_corrected"} <= nulls
    assert nulls == figures["unavailable"].keys()


def test_the_timeline_keeps_the_integral_and_the_gaps_as_it_coarsens():
    chance = random.Random(1)
    loads = [(chance.randrange(1, 72) / 8, chance.randrange(101)) for _ in range(2000)]
    length_s = sum(seconds for seconds, _ in loads)
    loads += [(16384 - length_s, 0), (4096, None), (4096, 80)]
    timeline = totals_of(loads).timeline.export()
    assert timeline["step_s"] == 128
    assert sum(timeline["util_pct"][:128]) * 128 == pytest.approx(
        sum(seconds * pct for seconds, pct in loads[:2000]), rel=2e-4
    )
    assert timeline["util_pct"][129:160] == [None] * 31
    assert timeline["util_pct"][160:192] == [80] * 32


def test_a_month_costs_no_more_memory_than_an_hour():
    def memory_and_checkpoint_bytes(length_s, wake_s):
        tracemalloc.start()
        totals = GpuTotals()
        for now_s in range(wake_s, length_s + 1, wake_s):
            spans = [Span(now_s, wake_s, now_s % 101)]
            totals.add(Reading({"util_pct": spans, "power_w": spans}, {}, {}, [now_s % 1000]))
        held_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return held_bytes, len(json.dumps(part_of("n", [totals], length_s)))

    hour, month = memory_and_checkpoint_bytes(3600, 1), memory_and_checkpoint_bytes(30 * 86400, 47)
    assert month[0] <= hour[0] * 1.05
    assert month[1] <= hour[1] * 1.05


@pytest.mark.parametrize("period_s", [0.5, 1, 2])
def test_polls_do_not_keep_step_with_a_load_of_a_round_period(period_s):
    """A load of 30% for 15 s, at any phase. So few polls give only a rough figure."""
    account = SimpleNamespace(
        needs_polling=lambda: True, has_shared_gpu=lambda: False, since_full_reading_s=lambda: 0
    )
    times_s = [0]
    while times_s[-1] < 15:
        times_s.append(
            times_s[-1] + _sleep_s({"interval_s": 5}, account, times_s[-1], len(times_s) - 1)
        )
    for phase in range(100):
        busy_s = sum(
            now_s - before_s
            for before_s, now_s in pairwise(times_s)
            if (now_s / period_s + phase / 100) % 1 < 0.3
        )
        assert 100 * busy_s / times_s[-1] == pytest.approx(30, abs=20)
