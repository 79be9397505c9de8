"""An AMD GPU in the live views."""

import pytest

from gpu_metrics.devices.amd.vendor import VENDOR
from tests.amd.sysfs import Load


def test_utilization_is_the_mean_since_the_reading_before(tree):
    """At both readings each GPU is in a burst, and says 100%."""
    tree.add_mi210(Load(30, period_s=1))
    tree.add_mi300([Load(60, period_s=1), Load(10, period_s=1)])
    meters = VENDOR.start_meters(60)
    for age_s in (0, 2):
        tree.refresh(age_s)
        gpus = [meter.read(age_s, with_processes=False) for meter in meters]
    assert [gpu.figures.util_pct for gpu in gpus] == pytest.approx([30, 60, 10], abs=0.01)
