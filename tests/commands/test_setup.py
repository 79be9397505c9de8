"""Getting the package onto a machine."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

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
    assert f"python={venv}/bin/python" in (tmp_path / "image/etc/gpu-metrics/detached").read_text()


def test_doctor_measures_the_drivers_buffers_and_each_call(gpus, gpu_metrics):
    gpus.set_traits(1, "no-samples")
    report = json.loads(gpu_metrics("doctor", "flux", "--hardware", "--format=json").stdout)
    rings = {(ring["uuid"], ring["kind"]): ring for ring in report["hardware"]["rings"]}
    ring = rings[gpus.uuid(0), "utilization"]
    assert (ring["samples"], ring["period_s"]) == (71, pytest.approx(0.2023, abs=1e-3))
    assert rings[gpus.uuid(0), "power"]["depth_s"] == pytest.approx(2.4, abs=0.01)
    assert rings[gpus.uuid(1), "utilization"]["period_s"] is None
    calls = {call["name"]: call for call in report["hardware"]["calls"]}
    assert calls["nvmlDeviceGetTotalEnergyConsumption"]["count"] == 4 * 10
    assert all(0 < call["median_us"] <= call["longest_us"] for call in calls.values())
    assert "is an estimate" in json.dumps(report["findings"])


def test_the_node_check_passes_on_a_host_without_gpus(gpu_metrics):
    if list(Path("/dev").glob("nvidia[0-9]*")):
        pytest.skip("this host has GPUs")
    done = gpu_metrics("doctor", "--node")
    assert (done.returncode, "fail" in done.stdout) == (0, False)
