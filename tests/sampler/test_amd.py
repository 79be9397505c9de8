"""AMD GPUs, on a fake sysfs tree that is fresh at each of the sampler's readings."""

import os

import pytest

from tests.amd import sysfs as fake
from tests.amd.conftest import tree  # noqa: F401
from tests.amd.sysfs import Load
from tests.sampler.rig import BEGAN_AT, SampledRun
from tests.truth import window

LENGTH_S = 15


@pytest.fixture
def sysfs(tree, clock):  # noqa: F811
    tree.born_s = BEGAN_AT
    clock.after_sleep = lambda: tree.refresh(clock.monotonic())
    return tree


@pytest.fixture
def sampled(sysfs, clock, tmp_path):
    def run(**options):
        sysfs.refresh()
        return SampledRun(clock, tmp_path, [gpu.uuid for gpu in sysfs.gpus], LENGTH_S, **options)

    return run


def true_util(gpu, figures):
    return pytest.approx(gpu.true_util_pct(*window(figures)), abs=0.05)


def true_energy(card, figures):
    return pytest.approx(card.true_energy_j(*window(figures)), rel=0.001)


@pytest.fixture(params=["mi210", "mi300"])
def wrapping_card(request, sysfs):
    if request.param == "mi210":
        return sysfs.add_mi210(Load(30, 1), wraps_at_s=4)
    return sysfs.add_mi300([Load(70, 0.4)], (1, 9), wraps_at_s=4)


def test_counters_that_wrap_give_the_true_load(wrapping_card, sampled):
    (figures,) = sampled().gpus
    assert figures["util_mean_pct"] == true_util(wrapping_card.gpus[0], figures)
    assert figures["energy_j"] == true_energy(wrapping_card, figures)
    assert not {"util_mean_pct", "energy_j"} & figures["estimated"].keys()


def test_the_gauges(wrapping_card, sampled):
    (figures,) = sampled().gpus
    assert (figures["temp_max_c"], figures["sm_clock_mean_mhz"]) == (fake.HOTSPOT_C, fake.CLOCK_MHZ)
    assert (figures["pcie_lanes"], figures["pcie_gt_per_s"]) == (fake.LANES, fake.GT_PER_S)
    assert "AMD Instinct" in figures["name"]
    assert "not measured" not in figures["unavailable"].values()


@pytest.mark.parametrize(
    ("version", "fields"),
    [((1, 10), {}), ((1, 8), {"energy": 1 << 40, "gfx_acc": 12345})],
    ids=["an unknown table", "stuck counters"],
)
def test_polling_is_labelled(sysfs, sampled, version, fields):
    card = sysfs.add_mi300([Load(40)], version)
    card.fields = fields
    (figures,) = sampled().gpus
    assert figures["util_mean_pct"] == 40
    assert figures["energy_j"] == true_energy(card, figures)
    assert figures["estimated"]["util_mean_pct"] == "polled"
    assert figures["estimated"]["energy_j"] == "integrated from power"


def test_garbage_is_null_with_a_reason(sysfs, sampled):
    sysfs.add_mi210(Load(50)).files = {"gpu_metrics": b"\xff" * 9, "gpu_busy_percent": 65535}
    (figures,) = sampled().gpus
    assert figures["util_mean_pct"] is None
    assert "impossible" in figures["unavailable"]["util_mean_pct"]
    assert figures["rejected_readings"] > 0


def test_a_vanished_gpu_keeps_its_figures_so_far(sysfs, sampled, clock):
    clock.at(8.001, sysfs.add_mi210(Load(80)).vanish)
    run = sampled(script=[(8, "request")])
    assert run.gpus[0]["util_mean_pct"] == pytest.approx(80, abs=0.05)
    assert run.gpus[0]["measured_s"] == pytest.approx(8, abs=0.01)
    assert "vanished" in run.report()


def test_an_mi250s_energy_is_counted_once(sysfs, sampled):
    dies = sysfs.add_mi250([Load(100), Load(25, 1)])
    first, second = sampled().gpus
    assert first["energy_j"] + second["energy_j"] == true_energy(dies[0], first)
    assert "half" in first["estimated"]["energy_j"]
    assert second["util_mean_pct"] == true_util(dies[1].gpus[0], second)


def test_partitions_have_their_own_load_and_no_energy(sysfs, sampled):
    card = sysfs.add_mi300([Load(20, 0.5), Load(90, 0.5)])
    for gpu, figures in zip(card.gpus, sampled().gpus, strict=True):
        assert figures["util_mean_pct"] == true_util(gpu, figures)
        assert figures["energy_j"] is None
        assert "whole card" in figures["unavailable"]["energy_j"]


def test_a_process_has_its_memory(sysfs, sampled, clock):
    (gpu,) = sysfs.add_mi300().gpus
    clock.at(2, gpu.allocate, os.getpid(), 3000)
    run = sampled()
    assert run.gpus[0]["mem_peak_mib"] == 3000 + fake.RESERVE_MIB
    listed = [(p["uuid"], p["pid"], p["mem_peak_mib"]) for p in run.summary["processes"]]
    assert listed == [(gpu.uuid, os.getpid(), 3000)]


def test_a_card_that_only_decodes_video_is_not_idle(sysfs, sampled):
    sysfs.add_mi300().files = {"vcn_busy_percent": 70}
    (figures,) = sampled().gpus
    assert (figures["util_mean_pct"], figures["decoder_pct"], figures["idle_s"]) == (0, 70, 0)
