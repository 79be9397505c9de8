"""A phase across nodes, of which only some were told of it."""

from pathlib import Path

import pytest

from gpu_metrics.base.files import Damaged
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.conform import conformed_part
from gpu_metrics.model.row import spread_of
from gpu_metrics.model.summary import JobFacts
from tests.parts import START, part_of, totals_of

HOUR = 3600
NODES = "n[1-2]"


def told(name, from_s, to_s, util_pct, progress=None):
    """As a sampler has it, for one GPU at 200 W."""
    held_s = to_s - from_s
    phase = {"name": name, "parent": None, "count": 1, "skipped_count": 0, "held_s": held_s}
    phase |= {"spells_s": [[from_s, to_s, held_s]], "measured_gpu_s": held_s}
    phase |= {"util_pct_s": util_pct * held_s, "unused_gpu_s": held_s * (1 - util_pct / 100)}
    return phase | {"mem_peak_mib": 1000, "energy_j": 200 * held_s, "progress": progress or {}}


def node(name, stretches, *phases, progress=None):
    part = part_of(name, [totals_of(stretches)], 1000, NODES)
    if phases or progress:
        part["phases"] = {"phases": list(phases), "progress": progress or {}}
    return part


def summary_of(*parts):
    return summarize(parts, JobFacts(start=START, end=START + 1000), Settings(), final=True).summary


def test_a_scripts_mark_covers_the_other_nodes_gpus_and_progress():
    first = node(
        "n1",
        [(200, 0), (800, 90)],
        *(told("load", 0, 200, 0), told("train", 200, 1000, 90, {"samples": 500})),
        progress={"samples": [[210, 990, 500]]},
    )
    first["gpus"][0]["idle_by_phase"] = {"load": {"idle_s": 200, "waits_s": {}}}
    second = node("n2", [(200, 0), (800, 50)], progress={"samples": [[210, 990, 300]]})
    summary = summary_of(first, second)
    load, train = summary["phases"]
    assert (train["node_count"], train["util_mean_pct"], train["energy_j"]) == (2, 70, 320_000)
    assert train["progress"] == {"samples": {"count": 800, "per_s": 1, "energy_j_per_unit": 400}}
    assert load["progress"] == {}
    assert summary["totals"]["unused_by_cause"]["phase:load"] * HOUR == pytest.approx(400, abs=0.1)


def test_a_phase_too_brief_for_a_timeline_covers_only_its_own_node():
    first = node("n1", [(1000, 90)], told("save", 500, 503, 0, {"files": 3}))
    (phase,) = summary_of(first, node("n2", [(1000, 90)]))["phases"]
    assert (phase["node_count"], phase["util_mean_pct"]) == (1, 0)
    assert phase["progress"]["files"] == {"count": 3, "per_s": 1, "energy_j_per_unit": None}


def test_rank_0s_phase_takes_the_idle_time_from_everybodys_outer_one():
    stretches = [(400, 90), (200, 0), (400, 90)]
    first = node("n1", stretches, told("train", 0, 1000, 72), told("save", 400, 600, 0))
    first["gpus"][0]["idle_by_phase"] = {"save": {"idle_s": 200, "waits_s": {}}}
    second = node("n2", stretches, told("train", 0, 1000, 72))
    second["gpus"][0]["idle_by_phase"] = {"train": {"idle_s": 195, "waits_s": {}}}
    by_cause = summary_of(first, second)["totals"]["unused_by_cause"]
    named_s = {cause: hours * HOUR for cause, hours in by_cause.items() if ":" in cause}
    assert named_s == pytest.approx({"phase:save": 400}, abs=0.1)


def test_a_silent_node_leaves_the_energy_for_each_unit_unknown():
    summary = summary_of(node("n1", [(1000, 90)], progress={"samples": [[1, 2, 2000]]}))
    assert summary["progress"]["samples"] == {"count": 2000, "per_s": 2, "energy_j_per_unit": None}


@pytest.mark.parametrize("spells_s", [[[1, 2]], [[2, 1, 1]], [[0, 1e300, 1]], [[0, 1, 1]] * 65])
def test_a_part_with_impossible_phases_is_damaged(spells_s):
    part = node("n1", [(1000, 90)], told("train", 0, 1000, 90) | {"spells_s": spells_s})
    with pytest.raises(Damaged, match="bad times of a phase"):
        conformed_part(part, Path("part"))


def test_the_median_of_two_values_is_their_mean():
    assert spread_of([10, None, 90]) == {"min": 10, "p25": 30, "median": 50, "p75": 70, "max": 90}
