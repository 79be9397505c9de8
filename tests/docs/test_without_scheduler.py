"""The manual's `sh` blocks that need no scheduler. tests/docs/places.py says where the rest run."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.places import WITHOUT_SCHEDULER
from tests.docs.reader import Reader


@pytest.mark.parametrize("name", WITHOUT_SCHEDULER)
def test_a_pages_commands_succeed(name, environ, tmp_path):
    environ["PATH"] = f"{Path(sys.executable).parent}:{environ['PATH']}"

    def attempt(command):
        return subprocess.run(["bash", "-c", command], env=environ, capture_output=True, text=True)

    assert Reader(attempt, tmp_path / "work").follow_all(name)
