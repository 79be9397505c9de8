"""Compares a summary's figures with the stand-in's true load."""

from datetime import datetime

import pytest

# The driver's sample of utilization.
SAMPLE_S = 0.2023
# It holds no whole number of a load's periods.
SAMPLE_ERROR_PCT = 3


def epoch(rfc3339):
    return datetime.fromisoformat(rfc3339.replace("Z", "+00:00")).timestamp()


def window(gpu):
    return epoch(gpu["measured_from"]), epoch(gpu["measured_to"])


def true_times_s(gpu, stand_in):
    """How long it was busy between its first and last reading, and how long that was."""
    start, end = window(gpu)
    return stand_in.true_busy_s(stand_in.minor(gpu["uuid"]), start, end), end - start


def assert_exact(gpu, stand_in):
    """The promised bounds, for a job of 15 s or more: 1 point of utilization and 1% of energy."""
    minor = stand_in.minor(gpu["uuid"])
    assert gpu["util_mean_pct"] == pytest.approx(stand_in.true_util_pct(minor, *window(gpu)), abs=1)
    assert gpu["energy_j"] == pytest.approx(stand_in.true_energy_j(minor, *window(gpu)), rel=0.01)


def assert_loads(summary, stand_ins, *levels_pct):
    """Each GPU ran the load that the test gave it, and its figures are the truth of that.

    One level stands for all the GPUs. `stand_ins` has each node's.
    """
    gpus = summary["gpus"]
    assert gpus
    levels_pct = levels_pct * len(gpus) if len(levels_pct) == 1 else levels_pct
    for gpu, level_pct in zip(gpus, levels_pct, strict=True):
        assert_load(gpu, stand_ins[gpu["node"]], level_pct)


def assert_load(gpu, stand_in, level_pct):
    """However long the GPU was idle before and after it, which depends on the machine."""
    samples = sorted(_true_samples_pct(gpu, stand_in))
    assert samples[-1] == pytest.approx(level_pct, abs=SAMPLE_ERROR_PCT)
    busy_s, all_s = true_times_s(gpu, stand_in)
    one_sample_pct = level_pct * SAMPLE_S / all_s
    assert gpu["util_mean_pct"] == pytest.approx(100 * busy_s / all_s, abs=1 + one_sample_pct)
    for percent in (50, 95):
        # The driver's samples begin at other moments than these, which can move a rank by two.
        rank = int(len(samples) * percent / 100)
        near = samples[max(rank - 2, 0) : rank + 3]
        measured_pct = gpu[f"util_p{percent}_pct"]
        assert near[0] - SAMPLE_ERROR_PCT <= measured_pct <= near[-1] + SAMPLE_ERROR_PCT


def true_mean_pct(gpus, stand_ins):
    """Of several GPUs, each over the time that it was measured."""
    times_s = [true_times_s(gpu, stand_ins[gpu["node"]]) for gpu in gpus]
    return 100 * sum(busy_s for busy_s, _ in times_s) / sum(all_s for _, all_s in times_s)


def _true_samples_pct(gpu, stand_in):
    minor, (start, end) = stand_in.minor(gpu["uuid"]), window(gpu)
    starts = [start + n * SAMPLE_S for n in range(int((end - start) / SAMPLE_S))]
    return [stand_in.true_util_pct(minor, begin, begin + SAMPLE_S) for begin in starts]
