import pytest

from tests.clock import FakeClock
from tests.index.site import NOW, Accounting, Site


@pytest.fixture
def alone(tmp_path, monkeypatch):
    """On a host with no scheduler and no runs of the caller's own, four days after July 1."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("gpu_metrics.base.clock.source", fake := FakeClock(NOW))
    return fake


@pytest.fixture
def accounting(alone, monkeypatch):
    (accounting := Accounting()).install(monkeypatch)
    return accounting


@pytest.fixture
def site(accounting, tmp_path):
    return Site(tmp_path / "store", state_dir=tmp_path / "state")
