"""Figures for each step."""

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.merge import merge
from gpu_metrics.report.render import render
from tests.scenes import HOUR, gpu, outcome_of, rules, run_of, step

FIRST = gpu((600, 0, 100, 0), (2400, 90, 400, 40), (600, 30, 200, 10))
SECOND = gpu((HOUR, 50, 300, 20))


def steps_of(*steps):
    return outcome_of([FIRST], [SECOND], steps=list(steps)).summary["steps"]


def test_each_step_gets_its_own_nodes_and_time_and_none_of_its_neighbours():
    steps = steps_of(
        step(0, "a", 0, 600), step(1, "b", 600, 3000, "n[0-1]"), step(2, "c", 3000, HOUR)
    )
    assert [each["util_mean_pct"] for each in steps] == [0, 70, 30]
    assert [each["energy_j"] for each in steps] == [100 * 600, 700 * 2400, 200 * 600]
    assert [each["overlaps"] for each in steps] == [[], [], []]


def test_steps_overlap_only_in_time_and_on_a_node():
    steps = steps_of(step(0, "a", 0, 900), step(1, "b", 0, 900, "n1"), step(2, "c", 800, 1200))
    assert [each["overlaps"] for each in steps] == [["2"], [], ["0"]]


def test_a_step_shorter_than_a_slice_or_on_a_node_without_gpus_has_no_figures():
    brief, elsewhere = steps_of(step(0, "a", 595, 605), step(1, "b", 700, 900, "cpu"))
    assert (brief["util_mean_pct"], elsewhere["util_mean_pct"]) == (None, None)
    assert "too short" in brief["unavailable"]["util_mean_pct"]


def test_of_very_many_steps_the_longest_are_kept():
    many = [step(n, "small", n, n + 3) for n in range(3000)] + [step(3000, "long", 3000, HOUR)]
    summary, _ = outcome_of([FIRST], steps=many, step_count=len(many))
    assert (len(summary["steps"]), summary["steps"][-1]["name"]) == (200, "long")
    assert "3001 steps" in summary["notes"][0]


@pytest.mark.parametrize("skew_s", [-200, 200])
def test_a_node_with_a_wrong_clock_still_lines_up(skew_s):
    parts, facts = run_of([FIRST], steps=[step(0, "b", 600, 3000)])
    for moment in ("started_at", "measured_from", "updated_at"):
        parts[0][moment] += skew_s
    assert merge(parts, facts, final=True)["steps"][0]["util_mean_pct"] == 90


def side_by_side(step_gpus, gpu_count):
    """Two steps on one node, whose two GPUs are 95% and 20% busy."""
    steps = [step(n, name, 0, HOUR, gpu_count=gpu_count) for n, name in enumerate("ab")]
    parts, facts = run_of([gpu((HOUR, 95)), gpu((HOUR, 20))], steps=steps)
    parts[0]["step_gpus"] = step_gpus
    return summarize(parts, facts, Settings(), final=True)


@pytest.mark.parametrize("gpu_count", [1, None])
def test_steps_side_by_side_have_their_own_gpus_figures(gpu_count):
    summary, _ = side_by_side({"0": [0], "1": [1]}, gpu_count)
    figures = [(s["util_mean_pct"], s["uuids"], s["overlaps"]) for s in summary["steps"]]
    first, second = (each["uuid"] for each in summary["gpus"])
    assert figures == [(95, [first], []), (20, [second], [])]
    assert sum(each["energy_j"] for each in summary["steps"]) == summary["totals"]["energy_j"]
    assert rules(summary) == ["unexplained"]


@pytest.mark.parametrize("gpu_count", [1, None])
def test_where_their_gpus_are_not_known_they_have_no_figures_and_say_so(gpu_count):
    outcome = side_by_side(None, gpu_count)
    assert [each["util_mean_pct"] for each in outcome.summary["steps"]] == [None, None]
    assert rules(outcome.summary) == ["unexplained"]
    assert "which GPUs it had is not known" in " ".join(
        render("text", *outcome, Settings()).split()
    )


def test_steps_on_the_same_gpus_can_have_a_straggler():
    summary, _ = side_by_side(None, 2)
    assert rules(summary) == ["straggler"]


def test_steps_on_different_nodes_have_no_straggler():
    steps = [step(0, "a", 0, HOUR, "n0"), step(1, "b", 0, HOUR, "n1")]
    summary = outcome_of([gpu((HOUR, 95))], [gpu((HOUR, 20))], steps=steps).summary
    assert rules(summary) == ["unexplained"]


def test_a_step_without_gpus_is_credited_with_none():
    helper, main = steps_of(
        step(0, "a", 600, 3000, gpu_count=1), step(1, "b", 0, HOUR, gpu_count=0)
    )
    assert (main["util_mean_pct"], main["overlaps"]) == (90, [])
    assert helper["unavailable"]["util_mean_pct"] == "it had no GPU"


def test_no_step_has_more_energy_than_its_job():
    summary, _ = outcome_of([gpu((9.2, 90))], steps=[step(0, "a", 0, 10)])
    assert summary["steps"][0]["energy_j"] <= summary["totals"]["energy_j"]
