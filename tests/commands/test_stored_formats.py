"""What a release stored must open in every later one. Add to tests/data; never change it."""

import json
import os
import shutil

import pytest

from tests.cluster import REPOSITORY

FORMAT_1 = REPOSITORY / "tests/data/format-1/user"


@pytest.fixture
def folder(tmp_path, environ):
    environ["PATH"] = str(tmp_path)  # No Slurm commands: the store alone must do.
    return shutil.copytree(FORMAT_1, tmp_path / f"store/testing/{os.getuid()}", symlinks=True)


def leaves(value, path=()):
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, key))
    else:
        yield path, value


def test_a_finished_run_opens_whole(gpu_metrics, folder):
    (stored,) = FORMAT_1.glob("1/*/summary.json")
    shown = gpu_metrics("show", "1_3", "--format", "json")
    assert (
        dict(leaves(json.loads(stored.read_text()))).items()
        <= dict(leaves(json.loads(shown.stdout))).items()
    )
    (gpu, *_) = json.loads(shown.stdout)["gpus"]
    assert gpu["idle_tail_s"] is None
    assert "release" in gpu["unavailable"]["idle_tail_s"]
    report = gpu_metrics("show", "1.batch").stdout
    assert "43% mean utilization" in report
    assert report.count("▁" * 50) == 2


@pytest.mark.parametrize("form", ["markdown", "html", "csv"])
def test_it_renders_in_formats_that_came_later(gpu_metrics, folder, form):
    shown = gpu_metrics("show", "1_3", "--format", form)
    assert (shown.stderr, shown.stdout.count("NVIDIA A100") > 1) == ("", True)


def test_the_raw_id_that_is_also_the_arrays_still_gives_that_tasks_json(gpu_metrics, folder):
    shown = json.loads(gpu_metrics("show", "1", "--format", "json").stdout)
    assert shown.pop("array")["task_count"] == 1
    assert shown == json.loads(gpu_metrics("show", "1_3", "--format", "json").stdout)


def test_an_unmerged_checkpoint_opens(gpu_metrics, folder):
    (gpu,) = json.loads(gpu_metrics("show", "3", "--format", "json").stdout)["gpus"]
    assert gpu["util_mean_pct"] == pytest.approx(50, abs=1)


def test_a_damaged_file_is_named_in_one_line_and_the_figures_still_show(gpu_metrics, folder):
    (parts,) = (folder / "1_3").resolve().glob("*/parts.json.gz")
    parts.write_bytes(parts.read_bytes()[:100])
    shown = gpu_metrics("show", "1_3")
    assert (shown.returncode, shown.stderr.count("\n")) == (0, 1)
    assert f"{parts} is damaged" in shown.stderr
    assert "mean utilization" in shown.stdout.lower()


def test_a_flux_job_opens_whole_with_no_flux(gpu_metrics, environ, tmp_path):
    environ["PATH"] = str(tmp_path)
    (file,) = FORMAT_1.parent.glob("flux/user/[0-9]*/*/summary.json")
    stored = json.loads(file.read_text())
    job = stored["job"]
    own = tmp_path / f".local/state/gpu-metrics/{job['cluster']}/{os.getuid()}"
    shutil.copytree(FORMAT_1.parent / "flux/user", own, symlinks=True)
    for name in (job["id"], job["display_id"], f"{job['cluster']}/{hex(int(job['id']))}"):
        shown = json.loads(gpu_metrics("show", name, "--format", "json").stdout)
        assert dict(leaves(stored)).items() <= dict(leaves(shown)).items()
    listed = gpu_metrics("jobs", "--since", job["submit"], "--format", "json")
    assert [row["id"] for row in json.loads(listed.stdout)] == [job["display_id"]]
