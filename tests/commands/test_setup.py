"""Getting the package onto a machine."""

import shutil
import subprocess
import sys

import pytest

from tests.cluster import REPOSITORY


def find_python(folder):
    environ = {"PATH": str(folder), "PYTHON_FOLDERS": ""}
    script = REPOSITORY / "scripts/find-python"
    return subprocess.run([script], env=environ, capture_output=True, text=True)


def test_where_python3_is_too_old_a_newer_one_is_found_or_named(tmp_path):
    for name in ("python3", "dnf"):
        (tmp_path / name).symlink_to(shutil.which("false"))
    refused = find_python(tmp_path)
    assert refused.returncode == 1
    assert refused.stderr == "gpu-metrics needs Python 3.10 or later: dnf install python3.12\n"
    (tmp_path / "python3.12").symlink_to(sys.executable)
    assert find_python(tmp_path).stdout == f"{tmp_path}/python3.12\n"


@pytest.mark.skipif(not shutil.which("git"), reason="there is no git")
def test_installed_from_a_git_url_it_needs_no_checkout(tmp_path, environ):
    source, venv = tmp_path / "source", tmp_path / "venv"
    shutil.copytree(REPOSITORY, source, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    commit = "git init -q && git add . && git -c user.name=t -c user.email=t@localhost commit -qm t"
    subprocess.run(commit, shell=True, cwd=source, check=True)
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    subprocess.run(
        [venv / "bin/pip", "-qq", "install", f"git+file://localhost{source}"], check=True
    )
    shutil.rmtree(source)

    def output(*arguments):
        command = [venv / "bin/gpu-metrics", *arguments]
        return subprocess.check_output(command, env=environ, cwd="/", text=True)

    assert "SIMULATED" in output("demo", "--duration", "0.5")
    output("install", "slurm", "--root", tmp_path / "image")
    assert f"python={venv}/bin/python" in (tmp_path / "image/etc/gpu-metrics/prolog").read_text()
