"""What the policy makes of the real sampler's checkpoints."""

import os

import pytest

from gpu_metrics.policy.sighting import Doubt, sight
from gpu_metrics.schedulers.control import RunningJob
from tests.sampler import rig
from tests.sampler.rig import BEGAN_AT

JOB = RunningJob("slurm", "c", "7", "7", os.getuid(), "user", BEGAN_AT, ["n0"], None)
LENGTH_S = 120


def sighted(node, **options):
    part = node.run(LENGTH_S, **options).part | {"final": False}
    return sight(JOB, [part], BEGAN_AT + LENGTH_S)


def test_a_job_is_idle_from_when_its_last_gpu_stopped(node):
    for stops_s in (20, 50):
        node.set_load(node.add(), 0, start=BEGAN_AT + stops_s)
    kind, since, until = sighted(node).lull
    assert kind == "idle"
    assert 50 <= since - BEGAN_AT <= 56
    assert LENGTH_S - 11 <= until - BEGAN_AT <= LENGTH_S


def test_light_work_is_work(node):
    node.add(util_pct=3)
    assert sighted(node).lull is None


def test_a_known_share_of_a_busy_card_can_be_idle(node):
    node.add_process(node.add(util_pct=0, mem_mib=0), 1, 60, 9000, start=BEGAN_AT - 3)
    sighting = sighted(node, sharing="shard", fraction=0.25)
    assert (sighting.lull.kind, sighting.gpu_count) == ("idle", 0.25)


def test_an_unknown_share_is_a_doubt(node):
    node.add(util_pct=0)
    with pytest.raises(Doubt, match="utilization is not known"):
        sighted(node, sharing="mps", fraction=0.25)


def test_no_load_at_full_power_is_a_doubt_even_once_it_is_over(node):
    node.set_load(node.add("dead-samples", util_pct=100), 0, start=BEGAN_AT + 30)
    with pytest.raises(Doubt, match="drew nearly its power limit"):
        sighted(node)


def test_samples_that_the_sms_contradicted_are_a_doubt(node):
    node.set_load(node.add("hopper", "dead-samples", util_pct=60), 0, start=BEGAN_AT + 30)
    with pytest.raises(Doubt, match="estimate: from the SMs' counters"):
        sighted(node)


def test_another_persons_process_is_a_doubt(node):
    node.add_process(node.add(util_pct=0, mem_mib=0), 1, 0, 9000, start=BEGAN_AT - 3)
    with pytest.raises(Doubt, match="processes outside the job"):
        sighted(node)


def test_a_step_of_the_nodes_clock_is_a_doubt(node, clock):
    node.add(util_pct=0)
    clock.at(30, setattr, clock, "wall_step_s", 3)
    with pytest.raises(Doubt, match="clock has stepped"):
        sighted(node)


def test_numbers_that_lead_to_other_gpus_are_a_doubt(node, monkeypatch):
    given, numbered = (node.uuid(node.add(util_pct=0)) for _ in range(2))
    plain = rig._allocation
    others = {"numbered_gpus": [rig.whole_gpu(numbered, 0)]}
    monkeypatch.setattr(rig, "_allocation", lambda *arguments: plain(*arguments) | others)
    with pytest.raises(Doubt, match="GPUs are in doubt"):
        sighted(node, uuids=[given])
