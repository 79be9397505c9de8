"""Which schedulers a host has, and whose a store's folder is."""

import subprocess
import sys

import pytest

from gpu_metrics.admin.doctor import schedulers as doctor
from gpu_metrics.base.errors import Failure
from gpu_metrics.schedulers import registry

INSTANCE = "flux-n0-0123abcd"


@pytest.fixture
def put_on_path(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def put(*programs):
        for program in programs:
            (tmp_path / program).touch(0o755)

    return put


@pytest.mark.parametrize(
    ("cluster", "personal", "owner"),
    [
        ("hpc", False, "slurm"),
        ("flux-test", False, "slurm"),
        ("laptop", True, "standalone"),
        (INSTANCE, False, "flux"),
        (INSTANCE, True, "flux"),
    ],
)
def test_a_folders_name_and_store_tell_its_scheduler(cluster, personal, owner):
    assert registry.owner_of(cluster, personal=personal).name == owner


@pytest.mark.parametrize(
    ("programs", "swept"),
    [([], ["c", INSTANCE]), (["scontrol", "flux"], ["c", INSTANCE]), (["flux"], [INSTANCE])],
)
def test_a_host_sweeps_its_own_slurm_cluster_and_every_flux_instance(
    stores, put_on_path, tmp_path, monkeypatch, programs, swept
):
    put_on_path(*programs)
    (tmp_path / "slurm.conf").write_text("ClusterName=C\n")
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    for cluster in ("c", "other", INSTANCE):
        (stores.settings.store / cluster).mkdir()
    store = stores.settings.store_for_reading()
    assert sorted(c for each in registry.every() for c in each.swept_clusters(store)) == swept


@pytest.mark.parametrize(
    ("programs", "named", "has_trial", "checked"),
    [
        ([], None, False, []),
        (["flux"], None, False, [("flux", True)]),
        (["scontrol", "flux"], None, False, [("slurm", True), ("flux", False)]),
        (["scontrol", "flux"], "flux", False, [("flux", True)]),
        (["flux"], None, True, [("slurm", True), ("flux", False)]),
    ],
)
def test_doctor_checks_the_schedulers_on_path_or_the_one_named(
    put_on_path, monkeypatch, programs, named, has_trial, checked
):
    put_on_path(*programs)
    for name in ("slurm", "flux"):
        monkeypatch.setattr(
            f"gpu_metrics.admin.doctor.{name}.checks.check_scheduler",
            lambda request, name=name: [(name, request.is_main_scheduler)],
        )
    trial = doctor.TrialJob([], 1) if has_trial else None
    assert list(doctor.check_schedulers(named, None, trial, has_gpus=False)) == checked


def test_a_scheduler_of_a_later_release_is_one_clear_line():
    with pytest.raises(Failure, match="knows no scheduler 'pbs'"):
        registry.part_of("pbs", "ending")


def test_importing_the_registry_loads_no_scheduler():
    program = "import sys, gpu_metrics.schedulers.registry; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    ours = [name for name in loaded if name.startswith("gpu_metrics.schedulers.")]
    assert ours == ["gpu_metrics.schedulers.registry"]
