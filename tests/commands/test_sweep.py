"""`sweep` on a host with no scheduler. tests/finish and tests/slurm have the rest."""

import os

import pytest

from tests import scenes
from tests.scenes import HOUR, gpu

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")


def test_the_timers_sweep_packs_and_indexes_and_no_answer_changes(gpu_metrics, environ, tmp_path):
    environ["PATH"] = str(tmp_path)
    with open(tmp_path / "config.yaml", "a") as config:
        config.write(f"state_dir: {tmp_path}/state\npack_after: 30d\n")
    for job_id in range(3):
        scenes.store(tmp_path / "store", [gpu((HOUR, 30 * job_id))], job={"id": str(job_id + 1)})
    listing = ("jobs", "--all-users", "--since", "2025-01-01", "--format", "csv")
    before = gpu_metrics(*listing).stdout

    swept = gpu_metrics("sweep", "--timer")
    assert (swept.returncode, swept.stdout) == (0, "packed 3 runs of c\n")
    assert list(tmp_path.glob("store/c/.index/runs/*.parquet"))
    assert (tmp_path / "store/c/0/.listing").exists()
    assert (gpu_metrics(*listing).stdout, before.count("\n")) == (before, 4)


def test_a_host_with_only_flux_does_not_pack_a_slurm_clusters_runs(gpu_metrics, environ, tmp_path):
    environ["PATH"] = str(tmp_path)
    (tmp_path / "flux").symlink_to("/bin/false")
    with open(tmp_path / "config.yaml", "a") as config:
        config.write(f"state_dir: {tmp_path}/state\npack_after: 30d\n")
    scenes.store(tmp_path / "store", [gpu((HOUR, 50))])
    assert gpu_metrics("sweep").stdout == ""
    assert list(tmp_path.glob("store/c/0/7/*/summary.json"))
