"""The guard that keeps a green run from meaning a skipped one."""

import re
import subprocess
import sys

import pytest

from tests.cluster import REPOSITORY

NO_GPU = "there is no whole NVIDIA GPU here"
SKIPPING = f"""
import pytest

@pytest.fixture
def lacking():
    pytest.skip("in a fixture")

def test_fixture(lacking): pass

@pytest.mark.skipif(True, reason="by a mark")
def test_mark(): pass

def test_body(): pytest.skip("in the body")

def test_no_gpu(): pytest.skip({NO_GPU!r})
"""
OF_TESTS = {"test_fixture", "test_mark", "test_body"}


@pytest.fixture
def run_pytest(tmp_path):
    for folder in ("hardware", "unit"):
        (tmp_path / f"tests/{folder}").mkdir(parents=True)
        (tmp_path / f"tests/{folder}/test_{folder}.py").write_text(SKIPPING)
    (tmp_path / "tests/unit/test_module.py").write_text("import pytest; pytest.importorskip('x_')")
    (tmp_path / "skips.py").symlink_to(REPOSITORY / "tests/skips.py")

    def status_and_failures(*options):
        plugins = ["--disable-plugin-autoload", "-p", "skips", "-p", "xdist.plugin"]
        command = [sys.executable, "-m", "pytest", *plugins, "--rootdir=.", *options]
        done = subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)
        return done.returncode, set(re.findall(r"(?m)^(?:FAILED|ERROR) tests/(\S+)", done.stdout))

    return status_and_failures


@pytest.mark.parametrize("workers", [0, 1])
def test_every_skip_fails_but_a_listed_one_in_its_own_place(run_pytest, workers):
    options = ("--forbid-skips", f"--numprocesses={workers}", "--continue-on-collection-errors")
    expected = {f"hardware/test_hardware.py::{name}" for name in OF_TESTS}
    expected |= {f"unit/test_unit.py::{name}" for name in (*OF_TESTS, "test_no_gpu")}
    assert run_pytest(*options) == (1, {*expected, "unit/test_module.py"})


def test_without_the_option_a_skip_is_a_skip(run_pytest):
    assert run_pytest() == (0, set())
