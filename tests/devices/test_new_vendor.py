"""A copy of the product gains one package and one registry line, and nothing else."""

import json
import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.cluster import REPOSITORY

REGISTRY_LINE = '    "gpu_metrics.devices.toy.vendor": ("TOY-",),\n'


@pytest.fixture(scope="module")
def python_with_toy(tmp_path_factory):
    """In an environment of its own, because a sampler takes no PYTHONPATH."""
    root = tmp_path_factory.mktemp("product")
    shutil.copytree(REPOSITORY / "src", root / "src")
    (root / "templates").symlink_to(REPOSITORY / "templates")
    (root / "etc").symlink_to(REPOSITORY / "etc")
    devices = root / "src/gpu_metrics/devices"
    (devices / "toy").mkdir()
    (devices / "toy/__init__.py").touch()
    shutil.copy(Path(__file__).with_name("toy_vendor.py"), devices / "toy/vendor.py")
    before, end, after = (devices / "registry.py").read_text().partition("}\n")
    (devices / "registry.py").write_text(before + REGISTRY_LINE + end + after)

    venv.create(root / "venv", symlinks=True)
    (packages,) = root.glob("venv/lib/*/site-packages")
    (packages / "product.pth").write_text(f"{root}/src\n{sysconfig.get_path('purelib')}\n")
    return root / "venv/bin/python"


@pytest.fixture
def printed(python_with_toy, environ, tmp_path):
    def run(*words, **variables):
        done = subprocess.run(
            [python_with_toy, *words],
            env=environ | variables,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=90,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def snapshot_of(printed, **variables):
    return json.loads(printed("-m", "gpu_metrics", "--format=json", **variables))["devices"]


def test_run_finds_samples_and_reports_the_gpu_that_a_command_would_use(printed, tmp_path):
    printed("-m", "gpu_metrics", "run", "--output", "job", "true", TOY_GPUS="1")
    (gpu,) = json.loads((tmp_path / "job/summary.json").read_text())["gpus"]
    assert (gpu["uuid"], gpu["name"], gpu["util_mean_pct"]) == ("TOY-full", "Toy 1", 75)


def test_slurms_device_file_is_bound(printed):
    program = "from gpu_metrics.schedulers.slurm.device_files import gpus_behind\n"
    program += "print(*(gpu['uuid'] for gpu in gpus_behind(['/dev/full'])))"
    assert printed("-c", program) == "TOY-full\n"


def test_fluxs_ids_are_bound(printed):
    program = "from gpu_metrics.schedulers.flux.binding import bind\n"
    program += "print(*(gpu['uuid'] for gpu in bind([0, 1], '1', None).gpus))"
    assert printed("-c", program) == "None TOY-full\n"


def test_a_snapshot_in_a_job_shows_the_jobs_own(printed):
    (gpu,) = snapshot_of(printed, SLURM_JOB_ID="7", SLURM_JOB_GPUS="1")
    assert (gpu["UUID"], gpu["GPUUtilization"]) == ("TOY-full", 75)


def test_its_gpus_are_numbered_after_another_vendors(printed, gpus):
    shown = [(gpu["Index"], gpu["UUID"]) for gpu in snapshot_of(printed)]
    assert shown[3:] == [(3, gpus.uuid(1)), (4, "TOY-zero"), (5, "TOY-full")]


def test_doctor_lists_them(printed):
    assert "gpu: 1: TOY-full, Toy 1\n" in printed("-m", "gpu_metrics", "doctor", "--node")
