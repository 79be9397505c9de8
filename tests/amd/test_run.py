"""AMD GPUs through the commands, in a mount namespace. tests/sampler checks their figures."""

import json
import subprocess

import pytest

from tests.amd.sysfs import Load
from tests.conftest import GPU_METRICS


@pytest.fixture
def typed(mountable, environ, tmp_path):
    def type_command(*arguments, **variables):
        command = [*mountable.entered(), GPU_METRICS, *arguments]
        return subprocess.run(
            command, env=environ | variables, cwd=tmp_path, capture_output=True, text=True
        )

    return type_command


@pytest.fixture
def measured(typed, tmp_path):
    def uuids(**variables):
        typed("run", "--output", tmp_path / "out", "true", **variables).check_returncode()
        summary = json.loads((tmp_path / "out/summary.json").read_text())
        return {gpu["uuid"] for gpu in summary["gpus"]}

    return uuids


def test_run_gives_the_load_of_a_card_in_real_time(mountable, typed, tmp_path):
    """The load is steady, so it does not matter how stale the fake tree is at a reading."""
    mountable.add_mi300([Load(70)])
    with mountable.running():
        typed("run", "--output", tmp_path / "out", "sleep", "2").check_returncode()
    (gpu,) = json.loads((tmp_path / "out/summary.json").read_text())["gpus"]
    assert gpu["util_mean_pct"] == pytest.approx(70, abs=0.5)


def test_run_measures_only_the_visible_gpus(mountable, measured, typed):
    uuids = [mountable.add_mi210(bus=bus).gpus[0].uuid for bus in (0xC3, 0x83, 0xA3)]
    assert measured(ROCR_VISIBLE_DEVICES="2,0", HIP_VISIBLE_DEVICES="1") == {uuids[0]}
    hidden = typed("run", "echo", "ran", ROCR_VISIBLE_DEVICES="")
    assert (hidden.stdout, "no GPU is visible" in hidden.stderr) == ("ran\n", True)


def test_beside_nvidia_gpus_only_instincts_count(mountable, measured, gpus):
    instinct = mountable.add_mi210().gpus[0]
    mountable.add("0x164e", 100306, (2, 1), [Load()])
    assert measured() == {instinct.uuid, *(card.uuid for card in gpus.cards.values())}


def test_doctor_lists_them_and_names_an_unknown_table(mountable, typed):
    known, unknown = mountable.add_mi300().gpus[0], mountable.add_mi300(version=(1, 10)).gpus[0]
    printed = typed("doctor").stdout
    assert f"0 in ROCm's order: {known.uuid}, AMD Instinct MI300X" in printed
    assert f"{unknown.uuid} has no accumulators: this GPU's gpu_metrics 1.10" in printed
    assert "NVIDIA driver" not in printed
