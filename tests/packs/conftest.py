import pytest

from gpu_metrics.base import log
from gpu_metrics.query.cluster import choose_cluster
from tests.packs.shelf import Shelf


@pytest.fixture
def shelf(tmp_path, environ, monkeypatch, clock):
    """On a host with no scheduler, both in this process and for `gpu_metrics`."""
    environ["PATH"] = str(tmp_path / "bin")
    for name in ("XDG_STATE_HOME", "SLURM_CLUSTERS", "SLURM_CLUSTER_NAME"):
        monkeypatch.delenv(name, raising=False)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    shelf = Shelf(tmp_path / "store", clock)
    log.warn_once.cache_clear()
    monkeypatch.setattr(log, "warn", shelf.lines.append)
    yield shelf
    choose_cluster()
