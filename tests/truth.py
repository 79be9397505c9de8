"""Compares a summary's figures with the stand-in's true load."""

from datetime import datetime

import pytest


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
