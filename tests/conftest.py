import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests import scenes
from tests.clock import FakeClock
from tests.cluster import why_unavailable
from tests.cluster.cgroups import equal_share_of_cores
from tests.release import Release, is_in_history
from tests.standin import StandIn, build_library

pytest_plugins = ["tests.skips"]

GPU_METRICS = str(Path(sys.executable).with_name("gpu-metrics"))


def pytest_addoption(parser):
    parser.addoption(
        "--require-cluster", action="store_true", help="fail, not skip, without the test cluster"
    )
    parser.addoption(
        "--thorough", action="store_true", help="the full size of the tests that take minutes"
    )
    parser.addoption("--guest", metavar="DIR", help="a virtual machine from scripts/build-guest")
    parser.addoption(
        "--recordings",
        metavar="DIR",
        default=os.environ.get("GPU_METRICS_RECORDINGS"),
        help="recordings of real GPUs; by default $GPU_METRICS_RECORDINGS",
    )


def pytest_configure():
    # Under nohup or `&` our children would ignore these too. They do not inherit a handler.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "real_flux" in item.fixturenames:
            item.add_marker(pytest.mark.flux)
            if not shutil.which("flux"):
                item.add_marker(pytest.mark.skip(reason="there is no `flux` on PATH"))
    on_cluster = [item for item in items if "cluster_image" in item.fixturenames]
    reason = why_unavailable() if on_cluster else None
    if reason and config.getoption("--require-cluster"):
        raise pytest.UsageError(reason)
    for item in on_cluster:
        item.add_marker(pytest.mark.cluster)
        if reason:
            item.add_marker(pytest.mark.skip(reason=reason))
    # The slowest files first, so that the workers end together. Size stands for time.
    slow_files = {item.path for item in items if item.get_closest_marker("flux")}
    slow_files |= {item.path for item in on_cluster}
    weights = {file: file.stat().st_size for file in slow_files}
    if hasattr(config, "workerinput"):
        items.sort(key=lambda item: -weights.get(item.path, 0))


@pytest.fixture(scope="session", autouse=True)
def _share_of_cores():
    with equal_share_of_cores():
        yield


@pytest.fixture(scope="session")
def cluster_image(request, tmp_path_factory):
    """One folder for all of a run's workers."""
    folder = tmp_path_factory.getbasetemp()
    return (folder.parent if hasattr(request.config, "workerinput") else folder) / "cluster-image"


@pytest.fixture(scope="session")
def real_flux():
    return Path(shutil.which("flux")).resolve()


@pytest.fixture(scope="session")
def recordings_folder(request):
    folder = request.config.getoption("--recordings")
    if not folder:
        pytest.skip("there are no recordings of real GPUs: give --recordings=DIR")
    return Path(folder)


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    if not is_in_history():
        pytest.skip("this checkout lacks the history")
    return Release(tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="session")
def compiler():
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")


@pytest.fixture(scope="session")
def library_folder(compiler, tmp_path_factory):
    return build_library(tmp_path_factory.mktemp("driver")).parent


@pytest.fixture
def environ(tmp_path):
    """The environment of a user outside any job, on a site with default settings."""
    (tmp_path / "config.yaml").write_text(f"store: {tmp_path}/store\n")
    return {
        "PATH": os.environ["PATH"],
        "LANG": "C.UTF-8",
        "HOME": str(tmp_path),
        "GPU_METRICS_CONFIG": str(tmp_path / "config.yaml"),
    }


@pytest.fixture
def gpus(library_folder, environ, tmp_path):
    """Four stand-in GPUs, which processes with `environ` see."""
    environ |= {"LD_LIBRARY_PATH": str(library_folder), "NVML_STANDIN_DIR": str(tmp_path / "gpus")}
    return StandIn(tmp_path / "gpus")


@pytest.fixture
def gpu_metrics(environ, tmp_path):
    """Types a gpu-metrics command. Upper-case keywords are environment variables."""

    def type_command(*arguments, input="", **variables):
        return subprocess.run(
            [GPU_METRICS, *map(str, arguments)],
            env=environ | variables,
            cwd=tmp_path,
            input=input,
            capture_output=True,
            text=True,
            timeout=90,
        )

    return type_command


@pytest.fixture(scope="session")
def wide_job():
    return scenes.wide_training()


@pytest.fixture
def clock(monkeypatch):
    """Stands in for the product's clock, in this process."""
    fake = FakeClock()
    monkeypatch.setattr("gpu_metrics.base.clock.source", fake)
    return fake
