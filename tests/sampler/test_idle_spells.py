"""The idle stretches that a summary keeps, against loads whose times the test chose."""

import random

import pytest

from gpu_metrics.model.idle_spells import MAX_IDLE_SPELLS
from gpu_metrics.sampler.idle_spells import IdleSpellTracker
from tests.sampler.test_phases import add_gpu

# Idleness is judged in windows of 5 s, and noted at a reading.
EDGE_S = 11


def test_a_stretch_is_a_time_in_which_all_the_gpus_idle(node):
    add_gpu(node, (0, 90), (100, 0), (900, 90), (1000, 0))
    add_gpu(node, (0, 90), (300, 0), (1100, 90), (1200, 0))
    idle = node.run(1800).summary["idle"]
    assert idle["spells_s"] == [
        pytest.approx(spell, abs=EDGE_S) for spell in ([300, 900], [1200, 1800])
    ]
    assert (idle["is_under_way"], idle["unlisted_max_s"]) == (True, pytest.approx(100, abs=EDGE_S))


def test_a_job_that_ends_at_work_has_no_stretch_under_way(node):
    add_gpu(node, (0, 0), (400, 90))
    idle = node.run(500).summary["idle"]
    assert (idle["spells_s"], idle["is_under_way"]) == (
        [pytest.approx([0, 400], abs=EDGE_S)],
        False,
    )


@pytest.mark.parametrize("seed", range(3))
def test_however_long_the_job_the_first_stretch_of_any_length_is_kept(seed):
    chance, tracker, now_s, true_spells = random.Random(seed), IdleSpellTracker(), 0, []
    for _ in range(1000):
        length_s = round(10 + chance.expovariate(1 / 3000))
        true_spells.append([now_s, now_s + length_s])
        tracker.add(now_s + length_s, [length_s])
        now_s += length_s + 60
        tracker.add(now_s, [0])
    kept = tracker.export()["spells_s"]
    assert len(kept) <= MAX_IDLE_SPELLS + 1
    for window_s in range(60, 30_000, 600):
        first_true, first_kept = (
            next((spell for spell in spells if spell[1] - spell[0] >= window_s), None)
            for spells in (true_spells, kept)
        )
        assert first_kept == first_true
