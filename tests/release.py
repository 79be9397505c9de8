"""The last release, from the repository's history, as an installation beside the checkout's."""

import subprocess
import sysconfig
import venv
from pathlib import Path

from tests.cluster import REPOSITORY

COMMIT = "6eace6c"


def is_in_history():
    found = subprocess.run(["git", "-C", REPOSITORY, "cat-file", "-e", COMMIT], capture_output=True)
    return found.returncode == 0


class Release:
    """Its own Python, because a sampler starts with -I, which ignores PYTHONPATH."""

    def __init__(self, folder):
        self.checkout = folder / "checkout"
        self.checkout.mkdir()
        archive = subprocess.check_output(["git", "-C", REPOSITORY, "archive", COMMIT])
        subprocess.run(["tar", "-x", "-C", self.checkout], input=archive, check=True)
        venv.create(folder / "venv", symlinks=True)
        self.python = folder / "venv/bin/python"
        (packages,) = folder.glob("venv/lib/*/site-packages")
        dependencies = Path(sysconfig.get_path("purelib"))
        (packages / "release.pth").write_text(f"{self.checkout}/src\n{dependencies}\n")
