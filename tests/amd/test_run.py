"""AMD GPUs through the commands, in a mount namespace."""

import json
import subprocess
import time

import pytest

from tests.amd import sysfs as fake
from tests.amd.sysfs import FakeSysfs, Load
from tests.conftest import GPU_METRICS
from tests.truth import window

LENGTH_S = 6
# A fake tree is as stale as its thread is late, which the kernel's never is.
STALE_S = 0.15


class Run:
    """One run measures them all."""

    def __init__(self, folder):
        tree = FakeSysfs(folder / "amd")
        self.cards = {
            "mi210": tree.add_mi210(Load(30, 1), wraps_at_s=4),
            "mi300": tree.add_mi300([Load(70, 0.4)], (1, 9), wraps_at_s=4),
            "unknown": tree.add_mi300([Load(40)], (1, 10)),
            "stuck": tree.add_mi300([Load(60)]),
            "garbage": tree.add_mi210(Load(50)),
            "vanishing": tree.add_mi210(Load(80)),
            "partitioned": tree.add_mi300([Load(20, 0.5), Load(90, 0.5)]),
        }
        self.dies = tree.add_mi250([Load(100), Load(25, 1)])
        self.cards["stuck"].fields = {"energy": 1 << 40, "gfx_acc": 12345}
        self.cards["garbage"].files = {"gpu_metrics": b"\xff" * 9, "gpu_busy_percent": 65535}
        command = ["/bin/sh", "-c", f"echo $$; exec /bin/sleep {LENGTH_S}"]
        with tree.running():
            process = subprocess.Popen(
                [*tree.entered(), GPU_METRICS, "run", "--output", folder, *command],
                env={"PATH": "/usr/bin:/bin", "HOME": folder, "GPU_METRICS_CONFIG": "/dev/null"},
                stdout=subprocess.PIPE,
            )
            self.pid = int(process.stdout.readline())
            self.cards["mi300"].gpus[0].allocate(self.pid, 3000)
            time.sleep(LENGTH_S / 2)
            self.cards["vanishing"].vanish()
            process.communicate(timeout=60)
        self.summary = json.loads((folder / "summary.json").read_text())
        self.text = (folder / "report.txt").read_text()

    def of(self, gpu):
        return next(found for found in self.summary["gpus"] if found["uuid"] == gpu.uuid)

    def __getitem__(self, name):
        return self.of(self.cards[name].gpus[0])


@pytest.fixture(scope="module")
def run(mount_namespace, tmp_path_factory):
    return Run(tmp_path_factory.mktemp("run"))


def assert_true_util(figures, gpu):
    true_pct = gpu.true_util_pct(*window(figures))
    assert figures["util_mean_pct"] == pytest.approx(true_pct, abs=100 * STALE_S / LENGTH_S)


def near_energy(card, figures):
    return pytest.approx(card.true_energy_j(*window(figures)), abs=2 * fake.BUSY_W * STALE_S)


@pytest.mark.parametrize("name", ["mi210", "mi300"])
def test_counters_that_wrap_give_the_true_load(run, name):
    figures, card = run[name], run.cards[name]
    assert_true_util(figures, card.gpus[0])
    assert figures["energy_j"] == near_energy(card, figures)
    assert not {"util_mean_pct", "energy_j"} & set(figures["estimated"])
    assert (figures["temp_max_c"], figures["sm_clock_mean_mhz"]) == (fake.HOTSPOT_C, fake.CLOCK_MHZ)
    assert (figures["pcie_lanes"], figures["pcie_gt_per_s"]) == (fake.LANES, fake.GT_PER_S)
    assert "not measured" not in figures["unavailable"].values()
    assert "AMD Instinct" in figures["name"]


@pytest.mark.parametrize(("name", "util_pct"), [("unknown", 40), ("stuck", 60)])
def test_polling_is_labelled(run, name, util_pct):
    figures = run[name]
    assert figures["util_mean_pct"] == util_pct
    assert figures["energy_j"] == near_energy(run.cards[name], figures)
    assert figures["estimated"]["util_mean_pct"] == "polled"
    assert figures["estimated"]["energy_j"] == "integrated from power"


def test_garbage_is_null_with_a_reason(run):
    assert run["garbage"]["util_mean_pct"] is None
    assert "impossible" in run["garbage"]["unavailable"]["util_mean_pct"]
    assert run["garbage"]["rejected_readings"] > 0


def test_a_vanished_gpu_keeps_its_first_half(run):
    assert run["vanishing"]["util_mean_pct"] == pytest.approx(80, abs=0.5)
    assert 1 < run["vanishing"]["measured_s"] < LENGTH_S - 1
    assert "vanished" in run.text


def test_an_mi250s_energy_is_counted_once(run):
    first, second = (run.of(die.gpus[0]) for die in run.dies)
    assert first["energy_j"] + second["energy_j"] == near_energy(run.dies[0], first)
    assert "half" in first["estimated"]["energy_j"]
    assert_true_util(second, run.dies[1].gpus[0])


def test_partitions_have_their_own_load_and_no_energy(run):
    for gpu in run.cards["partitioned"].gpus:
        assert_true_util(run.of(gpu), gpu)
        assert run.of(gpu)["energy_j"] is None
        assert "whole card" in run.of(gpu)["unavailable"]["energy_j"]


def test_a_process_has_its_memory(run):
    assert run["mi300"]["mem_peak_mib"] == 3000 + fake.RESERVE_MIB
    listed = [(p["uuid"], p["pid"], p["mem_peak_mib"]) for p in run.summary["processes"]]
    assert listed == [(run["mi300"]["uuid"], run.pid, 3000)]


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
