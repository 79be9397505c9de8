"""What is slow to make and the same for every cluster: made once, and copied into each."""

import fcntl
import importlib.util
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.standin import build_library

HERE = Path(__file__).parent
REPOSITORY = HERE.parent.parent
PATH = "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# An environment cannot be moved, so it is made where the cluster will see it.
_INSTALL = """
mount --bind "$1/opt" /opt && python3 -m venv /opt/gpu-metrics &&
/opt/gpu-metrics/bin/pip install --quiet --no-index --no-cache-dir --find-links "$2" gpu-metrics
"""


def build_once(folder):
    """It gets setup/, opt/ and mysql/. Another process that asks meanwhile waits."""
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            _copy_files(folder / "setup")
            with ThreadPoolExecutor() as pool:
                steps = [pool.submit(step, folder) for step in (_install, _make_database)]
                build_library(folder / "setup")
            for step in steps:
                step.result()
            subprocess.run(["chmod", "-R", "a+rX", folder / "setup"], check=True)
            (folder / "ready").touch()


def _build_wheels(folder, requirement):
    """For the system's Python, because users cannot read one under root's home."""
    pip = [sys.executable, "-m", "pip", "--python", "/usr/bin/python3", "--quiet", "--quiet"]
    subprocess.run([*pip, "wheel", "--wheel-dir", folder, requirement], check=True)


def _copy_files(setup):
    shutil.copytree(HERE, setup, ignore=shutil.ignore_patterns("__pycache__"))
    # For squashing_fs.py. Not imported here, which would need libfuse.
    shutil.copy(importlib.util.find_spec("fuse").origin, setup)
    for package in ("aiosmtpd", "attr", "public"):
        (source,) = importlib.util.find_spec(package).submodule_search_locations
        shutil.copytree(source, setup / "mail" / package)


def _install(folder):
    wheels = folder / "setup/wheels"
    _build_wheels(wheels, f"{REPOSITORY}[exporter]")
    (folder / "opt").mkdir()
    command = ["unshare", "--mount", "sh", "-c", _INSTALL, "sh", folder, wheels]
    subprocess.run(command, env={"PATH": PATH}, check=True, umask=0o022)


def _make_database(folder):
    options = ["--no-defaults", "--user=root", "--innodb-log-file-size=8M", "--skip-test-db"]
    command = ["mariadb-install-db", *options, f"--datadir={folder}/mysql"]
    subprocess.run(command, env={"PATH": PATH}, check=True, stdout=subprocess.DEVNULL)
