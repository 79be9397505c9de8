"""From parts to a summary and its token."""

import itertools

import pytest

from gpu_metrics.model.hostlist import expand
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.model.token import format_token, parse_token
from tests.parts import START, part_of, totals_of

HOUR = 3600


def test_totals_are_weighted_by_what_was_measured_and_count_silent_nodes_as_held():
    parts = [
        part_of(
            "n1", [totals_of([(HOUR, 90)], 4000, 8000), totals_of([(HOUR, 0)])], HOUR, "n[1-3]"
        ),
        part_of("n2", [totals_of([(HOUR / 2, 60)], 6000, 80000)], HOUR / 2, "n[1-3]", final=False),
    ]
    summary = merge(parts, JobFacts(start=START, end=START + HOUR, gpu_count=5), final=True)
    assert summary["nodes"] == {
        "expected": 3,
        "reported": 2,
        "missing": ["n3"],
        "partial": ["n2"],
        "left": [],
    }
    assert summary["totals"] == {
        "gpus": 5,
        "gpu_hours": 5,
        "measured_gpu_hours": 2.5,
        "coverage_pct": 50,
        "idle_gpu_hours": 1,
        "unused_gpu_hours": 1.3,
        "unused_by_cause": None,
        "util_mean_pct": 48,
        "mem_peak_mib": 4000,
        "mem_peak_pct": 50,
        "energy_j": 200 * 2.5 * HOUR,
    }
    assert (summary["job"]["start"], summary["job"]["end"]) == (
        "2027-01-15T08:00:00Z",
        "2027-01-15T09:00:00Z",
    )
    assert format_token(summary) == (
        "gm1:gpus=5,nodes=3,nodes_seen=2,gpu_h=5.0,idle_h=1.0,util=48,mem_peak=50,wh=500.0,cov=50,unused_h=1.3"
    )


def test_without_the_schedulers_count_silent_nodes_are_assumed_alike_and_it_says_so():
    part = part_of("n1", [totals_of([(10, 50)])] * 2, 10, "n[1-2]")
    summary = merge([part], JobFacts(), final=True)
    assert summary["totals"]["gpus"] == 4
    assert "assumes" in summary["notes"][0]


def test_order_and_duplicates_do_not_matter_and_a_final_part_beats_a_checkpoint():
    parts = [
        part_of("n2", [totals_of([(20, 30)])], 20, "n[2,10]"),
        part_of("n10", [totals_of([(20, 70)])], 20, "n[2,10]"),
        part_of("n10", [totals_of([(10, 5)])], 10, "n[2,10]", final=False),
    ]
    for order in itertools.permutations([*parts, parts[0]]):
        gpus = merge(order, JobFacts(), final=True)["gpus"]
        assert [(gpu["node"], gpu["util_mean_pct"]) for gpu in gpus] == [("n2", 30), ("n10", 70)]


def test_tokens_of_many_short_idle_tasks_add_up():
    summary = merge([part_of("n", [totals_of([(50, 0)])], 50)], JobFacts(), final=True)
    assert 10_000 * parse_token(format_token(summary))["idle_h"] == pytest.approx(138.9, abs=0.1)


def test_a_token_leaves_out_what_is_unknown_and_marks_simulation():
    part = part_of("n", [totals_of([(HOUR, None)])], HOUR) | {"simulated": True}
    token = format_token(merge([part], JobFacts(), final=True))
    assert token == "gm1:gpus=1,nodes=1,nodes_seen=1,gpu_h=1.0,cov=0,sim=1"


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        ("a note gm1:gpus=4,later=x,wh=1520.4 more", {"gpus": 4, "wh": 1520.4}),
        ("gm1:util=nan,gpus=1e999,cov=", {}),
        ("xgm1:gpus=4", None),
        ("", None),
    ],
)
def test_reading_a_token(text, pairs):
    assert parse_token(text) == pairs


def test_host_lists():
    assert expand("a[08-10,3],b,r[1-2]n[1-2]x") == [
        *("a08", "a09", "a10", "a3", "b", "r1n1x", "r1n2x", "r2n1x", "r2n2x")
    ]


@pytest.mark.parametrize("step_s", [3600, -3600])
@pytest.mark.parametrize("scheduler_saw_it", [True, False])
def test_a_step_of_the_clock_is_no_time_held(step_s, scheduler_saw_it):
    part = part_of("n1", [totals_of([(7200, 50)])], 7200) | {"clock_step_s": step_s}
    facts = JobFacts(start=START, end=START + 7200 + step_s * scheduler_saw_it)
    totals = merge([part], facts, final=True)["totals"]
    assert (totals["gpu_hours"], totals["coverage_pct"]) == (2, 100)
