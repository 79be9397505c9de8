import ctypes
from functools import cache

import pynvml
import pytest

from gpu_metrics.devices.nvidia import procfs
from tests.sampler.program import Program
from tests.sampler.rig import BEGAN_AT, SampledRun, SharedClock
from tests.standin import StandIn, build_library


@pytest.fixture
def clock(monkeypatch):
    shared = SharedClock()
    monkeypatch.setattr("gpu_metrics.base.clock.source", shared)
    return shared


@pytest.fixture(scope="session")
def load_library(compiler, tmp_path_factory):
    @cache
    def load(*flags):
        # Under the driver's own name, it would be found by every later test of this process.
        renamed = "-Wl,-soname,libstandin.so"
        return ctypes.CDLL(build_library(tmp_path_factory.mktemp("driver"), "-O0", renamed, *flags))

    return load


class NvidiaNode(StandIn):
    """Stand-in GPUs under the real pynvml, in this process."""

    def __init__(self, folder, clock):
        super().__init__(folder, minors=())
        self._clock = clock

    def add(self, *traits, util_pct=50, period_s=0.01, mem_mib=2000):
        """Returns its minor. Its load began before the job."""
        minor = len(self.cards)
        self.add_card(minor)
        self.set_traits(minor, *traits)
        self.set_load(minor, util_pct, period_s, mem_mib, start=BEGAN_AT - 3.21)
        return minor

    def show_in_procfs(self):
        self.write_procfs(self.folder / "procfs")

    def run(self, length_s=15, uuids=None, **options):
        uuids = uuids or [card.uuid for card in self.cards.values()]
        return SampledRun(self._clock, self.folder, uuids, length_s, **options)


@pytest.fixture
def driver_flags():
    return ()


@pytest.fixture
def node(load_library, driver_flags, clock, tmp_path, monkeypatch):
    library = load_library(*driver_flags)
    clock.share_with(library)
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setattr(procfs, "_CARDS", tmp_path / "procfs")
    monkeypatch.setenv("NVML_STANDIN_DIR", str(tmp_path))
    return NvidiaNode(tmp_path, clock)


@pytest.fixture
def traced(monkeypatch):
    """For `node.calls`."""
    monkeypatch.setenv("NVML_STANDIN_TRACE", "1")


@pytest.fixture
def program(clock, tmp_path, monkeypatch):
    return Program(clock, tmp_path, monkeypatch)
