"""What docs/researchers/python.md and docs/researchers/phases.md promise to Python programs.

Names may be added.
"""

import inspect
import os
import re
import shutil
from pathlib import Path

import pytest

import gpu_metrics
from tests.cluster import REPOSITORY

COLUMNS = [
    *("time", "elapsed_s", "length_s", "phase", "node", "gpu", "uuid"),
    *("util_pct", "mem_activity_pct", "mem_used_mib", "power_w", "job_id", "restart", "simulated"),
]


@pytest.fixture
def run(tmp_path, environ, monkeypatch):
    """A run that the first release stored."""
    folder = tmp_path / f"store/testing/{os.getuid()}"
    shutil.copytree(REPOSITORY / "tests/data/format-1/user", folder, symlinks=True)
    for name, value in (environ | {"PATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    return gpu_metrics.load(job="1_3", restart=0, array=False, cluster=None)


def test_the_package_has_its_names_and_is_marked_as_typed():
    assert {"LoadError", "LoadedRun", "load", "log_progress", "phase"} <= set(gpu_metrics.__all__)
    assert Path(gpu_metrics.__file__).with_name("py.typed").exists()


def test_the_calls_take_their_documented_arguments():
    inspect.signature(gpu_metrics.load).bind(1838)
    inspect.signature(gpu_metrics.phase).bind("train")
    inspect.signature(gpu_metrics.log_progress).bind(samples=512)


def test_a_run_has_its_members(run):
    assert isinstance(run, gpu_metrics.LoadedRun)
    assert (run.summary["job"]["display_id"], run.warnings) == ("1_3", [])
    assert run._repr_html_().startswith("<iframe ")


def test_no_column_of_the_timeline_has_gone_or_moved(run):
    assert list(run.timeline()[0])[: len(COLUMNS)] == COLUMNS


def test_every_column_is_documented(run):
    documented = re.findall(r"`(\w+)`", (REPOSITORY / "docs/researchers/python.md").read_text())
    assert set(run.timeline()[0]) <= set(documented)


@pytest.mark.usefixtures("run")
def test_a_job_that_is_not_there_raises_the_documented_error():
    with pytest.raises(gpu_metrics.LoadError):
        gpu_metrics.load(404)
