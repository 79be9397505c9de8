"""AmdGpu on a fake tree, with a clock that the tests move."""

import pytest

from gpu_metrics.devices.amd.card import AmdGpu
from gpu_metrics.devices.gpu import QUANTITIES, DriverError, GpuProcess
from gpu_metrics.sampler.totals import GpuTotals
from tests.amd import sysfs as fake
from tests.amd.sysfs import Load

MI300_VERSIONS = [(1, minor) for minor in range(4, 10)]
# Every reading of it, 5 s apart, falls in a burst.
IN_STEP = Load(30, period_s=5)


class Watch:
    def __init__(self, gpu):
        self.gpu, self.totals = AmdGpu(gpu.uuid), GpuTotals()
        self._tree = gpu.card.tree

    def at(self, *times_s):
        for now_s in times_s:
            self._tree.refresh(now_s)
            self.totals.add(self.gpu.read(now_s, is_full=True))
        return self

    def total(self, level):
        return self.totals.levels[level].total

    def mean(self, level):
        integral = self.totals.levels[level]
        return integral.total / integral.covered_s if integral.covered_s else None

    def estimated_s(self, level):
        return dict(self.totals.levels[level].estimated_s)

    def assert_absences_are_explained(self):
        reported = {level for level, sums in self.totals.levels.items() if sums.covered_s}
        reported |= {*self.totals.peaks, *["processes"] * (self.gpu.processes() is not None)}
        every = set(QUANTITIES)
        assert every - reported == set(self.gpu.problems)


def add(tree, version, load, **options):
    if version == (1, 3):
        return tree.add_mi210(load, **options)
    return tree.add_mi300([load], version, **options)


@pytest.mark.parametrize("wraps_at_s", [-1000, 7], ids=["plain", "wrapping"])
@pytest.mark.parametrize("version", [(1, 3), *MI300_VERSIONS], ids=str)
def test_accumulators_see_what_polls_miss(tree, version, wraps_at_s):
    card = add(tree, version, IN_STEP, wraps_at_s=wraps_at_s)
    card.gpus[0].allocate(4321, 2000)
    watch = Watch(card.gpus[0]).at(0.5, 5.5, 10.5, 15.5)
    assert watch.mean("util_pct") == pytest.approx(30, abs=0.01)
    assert watch.mean("mem_activity_pct") == pytest.approx(12, abs=0.01)
    assert watch.total("power_w") == pytest.approx(15 * (90 + 0.3 * 200))
    assert watch.estimated_s("util_pct") == watch.estimated_s("power_w") == {}
    assert (watch.mean("sm_clock_mhz"), watch.mean("mem_clock_mhz")) == (1700, 1300)
    assert watch.totals.peaks == {
        "mem_peak_mib": 2000 + fake.RESERVE_MIB,
        "mem_last_mib": 2000 + fake.RESERVE_MIB,
        "mem_total_mib": fake.TOTAL_MIB,
        "power_max_w": fake.BUSY_W,
        "power_limit_w": fake.LIMIT_W,
        "temp_max_c": fake.HOTSPOT_C,
        "pcie_lanes": fake.LANES,
        "pcie_gt_per_s": fake.GT_PER_S,
    }
    if version != (1, 3):
        assert watch.mean("pcie_mib_per_s") == pytest.approx(5e9 / 2**20)
        assert "Mb/s" in "".join(watch.estimated_s("pcie_mib_per_s"))
    assert (watch.gpu.needs_polling, watch.gpu.rejected_readings) == (False, 0)
    watch.assert_absences_are_explained()


def test_the_first_reading_has_no_levels(tree):
    reading = AmdGpu(tree.add_mi300([Load(50)]).gpus[0].uuid).read(0, is_full=True)
    assert not any(reading.levels.values())


@pytest.mark.parametrize("case", ["newer", "resized", "no file", "mi100"])
def test_any_other_table_is_polled_and_labelled(tree, case):
    if case == "mi100":
        card = tree.add("0x738c", 90008, (1, 3), [Load(40)])
    else:
        card = tree.add_mi300([Load(40)], (1, 10))
        card.files = {
            "newer": {},
            "resized": {"gpu_metrics": b"\x00\x10\x01\x08".ljust(4096, b"\x01")},
            "no file": {"gpu_metrics": None},
        }[case]
    watch = Watch(card.gpus[0]).at(0)
    assert watch.gpu.needs_polling
    watch.at(1, 2)
    assert (watch.mean("util_pct"), watch.estimated_s("util_pct")) == (40, {"polled": 2})
    assert watch.total("power_w") == 2 * 170
    assert watch.estimated_s("power_w") == {"integrated from power": 2}
    assert (watch.totals.peaks["pcie_lanes"], watch.totals.peaks["pcie_gt_per_s"]) == (16, 32)
    assert "inside the card" in watch.gpu.caveats["pcie_lanes"]
    watch.assert_absences_are_explained()


@pytest.mark.parametrize("scale", [0, 0.01, 100])
@pytest.mark.parametrize("version", [(1, 3), (1, 8)], ids=str)
def test_a_sum_that_is_stuck_or_has_another_scale_is_not_believed(tree, version, scale):
    card = add(tree, version, Load(60))
    card.activity_scale = scale
    watch = Watch(card.gpus[0]).at(0, 1, 2, 3)
    assert (watch.mean("util_pct"), watch.estimated_s("util_pct")) == (60, {"polled": 3})
    assert watch.gpu.needs_polling
    assert watch.gpu.rejected_readings


@pytest.mark.parametrize("version", [(1, 3), (1, 8)], ids=str)
def test_a_table_that_stands_still_is_polled_until_it_moves(tree, version):
    card = add(tree, version, Load(50))
    watch = Watch(card.gpus[0]).at(0, 5)
    card.files["gpu_metrics"] = (card.folder / "gpu_metrics").read_bytes()
    assert watch.at(6, 7, 8).gpu.needs_polling
    card.files.clear()
    assert not watch.at(9, 10, 15).gpu.needs_polling
    assert watch.mean("util_pct") == pytest.approx(50)
    assert watch.total("power_w") == pytest.approx(15 * 190)
    assert watch.estimated_s("power_w") == {"integrated from power": 4}


@pytest.mark.parametrize("version", [(1, 3), (1, 8)], ids=str)
def test_a_restart_of_the_counters_is_not_taken_for_a_wrap(tree, version):
    card = add(tree, version, Load(10))
    watch = Watch(card.gpus[0]).at(0, 5)
    card.wraps_at_s = 8
    watch.at(10, 15)
    assert watch.mean("util_pct") == pytest.approx(10)
    assert watch.total("power_w") == pytest.approx(15 * 110)
    assert watch.gpu.rejected_readings == 3


def test_the_counters_cover_a_stretch_without_answers(tree):
    card = tree.add_mi300([IN_STEP])
    watch = Watch(card.gpus[0]).at(0)
    card.files = dict.fromkeys(["gpu_metrics", "gpu_busy_percent", f"{card.hwmon}/power1_input"])
    watch.at(5, 10, 15, 20)
    card.files.clear()
    watch.at(25)
    assert watch.total("util_pct") == pytest.approx(25 * 30)
    assert watch.total("power_w") == pytest.approx(25 * 150)


def test_an_instant_run_is_polled(tree):
    watch = Watch(tree.add_mi300([Load(40)]).gpus[0]).at(0, 0.002)
    assert (watch.mean("util_pct"), watch.estimated_s("util_pct")) == (40, {"polled": 0.002})


def test_readings_in_quick_succession_reject_nothing(tree):
    watch = Watch(tree.add_mi300([Load(100)]).gpus[0]).at(0, 1, 1, 1.0001, 1.002, 2)
    assert (watch.total("util_pct"), watch.total("power_w")) == pytest.approx((200, 580))
    assert watch.gpu.rejected_readings == 0


@pytest.mark.parametrize(
    "table", [b"", b"\x20\x0f\x01\x08cut", b"\x10\x00\x01\x09" + b"\xff" * 12], ids=repr
)
def test_garbage_is_counted_and_never_reported(tree, table):
    card = tree.add_mi300([Load(50)])
    card.files = {
        "gpu_metrics": table,
        "gpu_busy_percent": 65535,
        "mem_busy_percent": b"\xff\xfe",
        "mem_info_vram_used": 2 * fake.TOTAL_MIB * fake.MIB,
        "current_link_width": 255,
        "current_link_speed": "Unknown",
        f"{card.hwmon}/power1_input": 0,
        f"{card.hwmon}/power1_cap": "nan",
        f"{card.hwmon}/temp2_input": 511_000,
        f"{card.hwmon}/freq1_input": -1,
        f"{card.hwmon}/freq2_input": "",
    }
    watch = Watch(card.gpus[0]).at(0, 1)
    assert watch.totals.peaks == {"mem_total_mib": fake.TOTAL_MIB}
    assert not any(sums.covered_s for sums in watch.totals.levels.values())
    assert watch.gpu.rejected_readings == 2 * len(card.files)
    assert "impossible" in watch.gpu.problems["util_pct"]
    watch.assert_absences_are_explained()


def test_more_traffic_than_the_link_carries_is_rejected(tree):
    card = tree.add_mi300()
    card.fields["pcie_inst"] = 300_000
    watch = Watch(card.gpus[0]).at(0, 1)
    assert (watch.mean("pcie_mib_per_s"), watch.gpu.rejected_readings) == (None, 2)


def test_a_vanished_gpu_keeps_what_was_read(tree):
    card = tree.add_mi300([Load(50)])
    watch = Watch(card.gpus[0]).at(0, 5)
    card.vanish()
    watch.at(10)
    assert watch.totals.levels["util_pct"].covered_s == 5
    assert "vanished" in watch.gpu.fault
    assert watch.gpu.processes() is None
    with pytest.raises(DriverError):
        AmdGpu(card.gpus[0].uuid)


def test_each_die_of_an_mi250_has_half_of_its_own_package(tree):
    # KFD's order is not PCI order, and a package's first die may be either of its two.
    busy = tree.add_mi250([Load(100), Load(20)], buses=(0xD1, 0xD6))
    quiet = tree.add_mi250([Load(0), Load(10)], buses=(0xC6, 0xC1))
    tree.gpus[0].deny()
    for dies, package_w, utils_pct in ((busy, 420, (100, 20)), (quiet, 200, (0, 10))):
        for die, util_pct in zip(dies, utils_pct, strict=True):
            watch = Watch(die.gpus[0]).at(0, 5, 10)
            assert watch.total("power_w") == pytest.approx(10 * package_w / 2)
            assert watch.estimated_s("power_w") == {"half of the two-die package's": 10}
            assert watch.totals.peaks["power_max_w"] == package_w / 2
            assert watch.totals.peaks["power_limit_w"] == fake.LIMIT_W / 2
            assert set(watch.gpu.caveats) == {"power_max_w", "power_limit_w"}
            assert watch.mean("util_pct") == pytest.approx(util_pct)


def test_a_die_whose_fellow_is_in_doubt_has_no_power(tree):
    _, second = tree.add_mi250([Load(50), Load(50)])
    first, _ = tree.add_mi250([Load(50), Load(50)])
    tree.cards[0].vanish()
    watch = Watch(second.gpus[0]).at(0, 5)
    assert watch.mean("power_w") is None
    assert "other die" in watch.gpu.problems["power_w"]
    watch.assert_absences_are_explained()
    assert Watch(first.gpus[0]).at(0, 5).mean("power_w") == pytest.approx(190)


@pytest.mark.parametrize("count", [2, 8])
@pytest.mark.parametrize("version", MI300_VERSIONS, ids=str)
def test_a_partition_has_only_its_own_figures(tree, version, count):
    card = tree.add_mi300([Load(10 + 10 * n, 5) for n in range(count)], version, wraps_at_s=7)
    for number, gpu in enumerate(card.gpus):
        gpu.allocate(100 + number, 1000 + number)
    for number, gpu in enumerate(card.gpus):
        watch = Watch(gpu).at(0.1, 5.1, 10.1)
        true_pct = pytest.approx(10 + 10 * number, abs=0.01) if version >= (1, 6) else None
        assert watch.mean("util_pct") == true_pct
        assert watch.mean("sm_clock_mhz") == fake.CLOCK_MHZ + number
        assert watch.totals.peaks == {
            "mem_peak_mib": 1000 + number,
            "mem_last_mib": 1000 + number,
            "mem_total_mib": fake.TOTAL_MIB / count,
        }
        assert watch.mean("power_w") is None
        assert "whole card" in watch.gpu.problems["power_w"]
        watch.assert_absences_are_explained()


def test_the_first_partition_is_not_taken_for_the_card_where_the_rest_are_hidden(tree):
    first, second = tree.add_mi300([Load(10), Load(90)]).gpus
    second.deny()
    watch = Watch(first).at(0, 5)
    assert (watch.mean("util_pct"), watch.mean("power_w")) == (pytest.approx(10), None)


def test_an_mi300a_says_what_its_figures_include(tree):
    card = tree.add_mi300([Load(50)], model="0x74a0")
    card.files = {"mem_info_vram_used": None, "mem_info_vram_total": None}
    card.fields = dict.fromkeys(["link_width", "link_speed", "pcie_inst"], -1)
    card.gpus[0].allocate(7, 300)
    watch = Watch(card.gpus[0]).at(0, 5)
    assert watch.estimated_s("power_w") == {"includes the package's CPU cores": 5}
    assert watch.totals.peaks["mem_peak_mib"] == 300
    assert "processes" in watch.gpu.caveats["mem_peak_mib"]
    assert "pcie_lanes" not in watch.totals.peaks
    watch.assert_absences_are_explained()


def test_processes_are_those_with_memory_on_this_gpu(tree):
    one, other = tree.add_mi210().gpus[0], tree.add_mi210().gpus[0]
    one.allocate(11, 500)
    other.allocate(11, 70)
    other.allocate(12, 900)
    one.allocate(13, 2**44 - 1)
    (tree.kfd / "proc/14").mkdir()
    assert AmdGpu(one.uuid).processes() == [GpuProcess(11, 500), GpuProcess(13, None)]
    assert AmdGpu(other.uuid).processes() == [GpuProcess(11, 70), GpuProcess(12, 900)]
    one.deny()
    watch = Watch(one).at(0, 1)
    assert watch.gpu.processes() is None
    assert "KFD" in watch.gpu.problems["processes"]
