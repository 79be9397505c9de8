"""Seeded job histories under real passes that are late, killed, lied to and cut off."""

import random
from collections import Counter

import pytest

from tests.policy.simulation import oracle
from tests.policy.simulation.history import random_histories
from tests.policy.simulation.world import World

JOBS_IN_A_WORLD = 20


@pytest.mark.scales
def test_no_cancel_is_wrong_or_unwarned_and_idle_jobs_do_get_cancelled(monkeypatch, request):
    history_count = 100_000 if request.config.getoption("--thorough") else 2_000
    wrongs, counts, logged = [], Counter(), set()
    monkeypatch.setattr("gpu_metrics.base.log.warn", logged.add)
    for seed in range(history_count // JOBS_IN_A_WORLD):
        dice = random.Random(seed)
        world = World(dice, random_histories(dice, JOBS_IN_A_WORLD))
        with monkeypatch.context() as patch:
            patch.setattr("gpu_metrics.base.clock.source", world)
            patch.setattr("gpu_metrics.base.proc.boot_id", world.boot_id)
            world.run()
        assert not world.overfull_passes, seed
        counts.update(world.mishaps)
        for run in world.histories:
            wrongs += [(seed, run.id, run.restart, wrong) for wrong in oracle.wrongs(run)]
            counts.update(warnings=len(run.warnings), signals=len(run.signals))
            counts.update(cancels=len(run.cancels), idle_for_good=oracle.must_be_cancelled(run))
    print(f"{history_count:,} histories: {dict(counts)}")
    assert wrongs[:10] == []
    assert all(counts.values())
    assert counts["cancels"] > 1.5 * counts["idle_for_good"] > history_count / 10
    # A pass logs any exception and goes on, which must not hide a fault of its own.
    assert {line.partition(": ")[2] for line in logged} <= {
        "OSError: writing",
        "look-up",
        "no route",
    }
