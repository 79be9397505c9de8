"""The Ansible role reads what `install slurm` prints, so a new wording must not get past it."""

import runpy
import subprocess

import pytest

from tests.cluster import REPOSITORY
from tests.conftest import GPU_METRICS

ROLE = REPOSITORY / "ansible/roles/gpu_metrics"
FILTERS = runpy.run_path(ROLE / "filter_plugins/gpu_metrics.py")


@pytest.fixture
def printed_for(gpu_metrics, tmp_path):
    def install(conf, release):
        files = {
            "etc/slurm.conf": conf,
            "etc/my script": "#!/bin/sh\n",
            "sbin/slurmd": f"#!/bin/sh\necho slurm {release}",
            # As from an earlier build.
            "image/usr/local/lib/gpu-metrics/spank_gpu_metrics.so": "",
        }
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
            (tmp_path / name).chmod(0o755)
        options = ("--dry-run", "--slurm-prefix", tmp_path, "--root", tmp_path / "image")
        return gpu_metrics("install", "slurm", *options).stdout

    return install


@pytest.mark.parametrize(
    ("conf", "release", "expected"),
    [
        ("", "22.05.8", ["setting slurm.conf"] * 3),
        (
            "Prolog=/a\nEpilog=/b\nPrologFlags=Serial",
            "24.11.5",
            ["first_epilog slurm.conf", "setting slurm.conf", "flags slurm.conf"],
        ),
        (
            'Prolog="my script"\nEpilog=d/*\nPrologFlags=X11',
            "22.05.8",
            ["link d/zz-gpu-metrics", "call my script"],
        ),
    ],
)
def test_the_role_knows_each_edit_and_its_file(printed_for, tmp_path, conf, release, expected):
    edits = FILTERS["edits"](printed_for(conf, release), is_compute_node=True, owns_conf=True)
    found = [f"{edit['kind']} {edit['file'].removeprefix(f'{tmp_path}/etc/')}" for edit in edits]
    assert found == [*expected, "plugstack plugstack.conf"]


def test_an_unknown_instruction_is_left_to_a_person():
    printed = "Now, in this order:\n\n1. In /etc/slurm/slurm.conf, take out:\n       Prolog=/a\n"
    (edit,) = FILTERS["edits"](printed, is_compute_node=True, owns_conf=True)
    assert edit["kind"] == "by_hand"


@pytest.mark.parametrize(
    ("kind", "line", "must_wait"),
    [
        ("setting", "Prolog=/etc/gpu-metrics/prolog", False),
        ("flags", "PrologFlags=Serial,Alloc", False),
        ("first_epilog", "Epilog=/etc/gpu-metrics/epilog", True),
        ("link", "ln -s /etc/gpu-metrics/prolog /d/00-gpu-metrics", True),
    ],
)
def test_an_edit_that_the_running_slurm_lacks_waits_for_every_node(kind, line, must_wait):
    running = (
        "Epilog[0]               = /b\n"
        "Prolog[1]               = /etc/gpu-metrics/prolog\n"
        "PrologFlags             = Alloc,Serial\n"
    )
    assert FILTERS["need_every_node"]([{"kind": kind, "line": line}], running) == must_wait


@pytest.mark.parametrize(
    ("name", "content"),
    [("advice.yaml", "rules: {low-utilization: {severity: dire}}"), ("config.yaml", "mode: dire")],
)
def test_a_fault_in_a_settings_file_is_refused(environ, name, content):
    done = subprocess.run(
        [ROLE / "files/check-settings.sh", GPU_METRICS, name],
        input=content,
        env=environ,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert f" /etc/gpu-metrics/{name}, line 1: " in done.stderr
    assert "not 'dire'" in done.stderr
