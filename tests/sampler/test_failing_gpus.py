"""A GPU that fails is the headline, and costs no other GPU its figures."""

import pytest

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.summary import JobFacts
from tests.sampler.rig import BEGAN_AT
from tests.truth import assert_exact

FAILURES = {
    "lost": "the GPU fell off the bus",
    "error=16": "the GPU needs a reset",
    "error=999": "NVML error 999",
    "recovery-action=1": "the GPU needs a reset",
    f"xid={BEGAN_AT + 10.5},unavailable": "declared the GPU unavailable",
}


@pytest.mark.parametrize("trait", FAILURES)
def test_one_that_fails_a_tenth_of_the_way_in(node, clock, trait):
    node.add(util_pct=90)
    clock.at(10, node.set_traits, node.add(util_pct=90), trait)
    run = node.run(100)
    advice = run.summary["advice"][0]
    assert (advice["rule"], advice["severity"]) == ("hardware-errors", "critical")
    assert FAILURES[trait] in advice["evidence"]
    assert "Verdict Poor. A GPU failed." in run.report()
    assert_exact(run.gpus[0], node)


@pytest.mark.parametrize("trait", ["lost", "error=16", "error=999"])
@pytest.mark.parametrize("has_procfs", [True, False])
def test_one_that_had_failed_before_the_job(node, trait, has_procfs):
    node.add(trait)
    node.add()
    if has_procfs:
        node.show_in_procfs()
    run = node.run()
    assert [bool(gpu["faults"]) for gpu in run.gpus] == [True, False]
    assert run.summary["advice"][0]["headline"] == "A GPU failed"
    assert_exact(run.gpus[1], node)


@pytest.mark.parametrize("has_procfs", [True, False])
def test_a_neighbours_lost_gpu_is_nothing_to_the_job(node, has_procfs):
    node.add("lost")
    own = node.add(util_pct=90)
    if has_procfs:
        node.show_in_procfs()
    run = node.run(uuids=[node.uuid(own)])
    assert_exact(run.gpus[0], node)
    assert (run.summary["advice"], run.summary["notes"]) == ([], [])


def test_a_sampler_opens_only_its_own_gpus(node, traced):
    minors = [node.add() for _ in range(4)]
    node.show_in_procfs()
    node.run(uuids=[node.uuid(2)])
    assert [node.calls("attach", minor) for minor in minors] == [0, 0, 1, 0]


def test_a_slices_sampler_holds_only_its_own_card(node, traced):
    minors = [node.add("mig", "hopper") for _ in range(3)]
    node.run(uuids=[f"MIG-2{node.uuid(1)[5:]}"])
    # The first time is for finding the slice, in a session of its own.
    assert [node.calls("attach", minor) for minor in minors] == [1, 2, 1]


def test_a_failure_is_told_of_a_job_that_is_too_short_for_other_advice(node, clock):
    node.add(util_pct=0)
    clock.at(2, node.set_traits, node.add(), "lost")
    summary = summarize([node.run().part], JobFacts(), Settings(), final=True).summary
    assert [advice["rule"] for advice in summary["advice"]] == ["hardware-errors"]
    assert summary["advice_basis"] == "short"


@pytest.mark.parametrize("sharing", ["shard", "mps"])
def test_a_failure_is_told_of_a_shared_card(node, clock, sharing):
    clock.at(2, node.set_traits, node.add(), "lost")
    run = node.run(sharing=sharing, fraction=0.25)
    assert run.summary["advice"][0]["headline"] == "A GPU failed"


def test_errors_that_pass_are_no_failure(node, clock):
    minor = node.add()
    clock.at(1, node.set_traits, minor, "error=999")
    clock.at(20, node.set_traits, minor)
    assert node.run(40).gpus[0]["faults"] == []
