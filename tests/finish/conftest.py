import time

import pytest

from tests.clock import FakeClock
from tests.finish.nodes import FakeSite


@pytest.fixture
def clock(monkeypatch):
    """It begins at the true time, because some ages are read off files."""
    fake = FakeClock(time.time())
    monkeypatch.setattr("gpu_metrics.base.clock.source", fake)
    return fake


@pytest.fixture
def site(tmp_path, monkeypatch, clock):
    return FakeSite(tmp_path, monkeypatch)
