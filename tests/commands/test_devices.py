"""The NVIDIA device and the sampler, through `run` and the real pynvml, on awkward GPUs."""

import json
import subprocess
import threading
import time

import pytest

from tests.conftest import GPU_METRICS
from tests.standin import NVLINK_TX_BYTES_PER_BUSY_S, RESERVE_MIB, TOTAL_MIB, StandIn, build_library
from tests.truth import assert_exact, true_times_s, window

LENGTH_S = 15
# For each GPU: its traits, utilization and period. One long run measures them all.
GPUS = {
    "plain": ((), 30, 1),
    "in step with the sampler": ((), 50, 2.5),
    "fast": ((), 73, 0.043),
    "epoch stamps": (("epoch-stamps",), 40, 0.9),
    "garbage": (("garbage", "missing", "garbled-name"), 60, 0.01),
    "capped": (("power-capped",), 50, 0.5),
    "unified memory": (("no-memory", "no-ecc", "no-nvlink", "no-events"), 80, 0.01),
    "faulty": ((), 50, 0.01),
    "lost": ((), 90, 0.01),
    "flaky": ((), 70, 0.01),
    "hopper": (("hopper",), 50, 0.7),
    "hopper, then denied": (("hopper",), 50, 0.01),
    "hopper, garbled": (("hopper", "gpm-garbage"), 50, 0.01),
}
POLLED_GPUS = {
    "no ring": (("no-samples",), 30, 0.01),
    "no ring, in step": (("no-samples",), 30, 1),
    "no counter": (("no-energy",), 100 / 3, 0.5),
    "stuck counter": (("stuck-energy",), 50, 0.01),
    "restarted counter": ((), 50, 0.01),
    "quiet ring": (("quiet-when-idle",), 0, 1),
    "wild": (("wild-gauges",), 50, 0.01),
    "no throttle counters": (("power-capped", "no-throttle-counters"), 100, 1),
}

# Their first reading takes half a second in all, and their last far less.
SLOW_GPUS = {f"gpu {n}": (("slow-lists",), 50, 0.01) for n in range(12)}


class Run:
    def __init__(self, folder, library_folder, cases, *options):
        self.minors = {name: minor for minor, name in enumerate(cases)}
        self.gpus = StandIn(folder / "gpus", reversed(range(len(cases))))
        for minor, (traits, util_pct, period_s) in enumerate(cases.values()):
            self.gpus.set_traits(minor, *traits)
            self.gpus.set_load(minor, util_pct, period_s, mem_mib=2000, start=time.time() - 3)
        environ = {"LD_LIBRARY_PATH": library_folder, "NVML_STANDIN_DIR": folder / "gpus"}
        environ |= {"NVML_STANDIN_TRACE": "1", "HOME": folder, "GPU_METRICS_CONFIG": "/dev/null"}
        command = ["/bin/sh", "-c", f"echo; /bin/sleep {LENGTH_S}"]
        self._process = subprocess.Popen(
            [GPU_METRICS, "run", "--output", folder, *options, *command],
            env=environ,
            stdout=subprocess.PIPE,
        )
        self._process.stdout.readline()
        self._folder = folder

    def later(self, delay_s, name, *traits):
        threading.Timer(delay_s, self.gpus.set_traits, [self.minors[name], *traits]).start()

    def finish(self):
        self._process.communicate()
        self.summary = json.loads((self._folder / "summary.json").read_text())
        self.text = " ".join((self._folder / "report.txt").read_text().split())
        return self

    def __getitem__(self, name):
        uuid = self.gpus.uuid(self.minors[name])
        return next(gpu for gpu in self.summary["gpus"] if gpu["uuid"] == uuid)

    def busy_s(self, name):
        return true_times_s(self[name], self.gpus)[0]


@pytest.fixture(scope="module")
def runs(library_folder, tmp_path_factory):
    new = tmp_path_factory.mktemp
    old_library = build_library(new("old"), "-DOLD_DRIVER").parent
    # Each run's faults are timed from its own start: the next run can take seconds to begin.
    sampled, soon = Run(new("run"), library_folder, GPUS), time.time() + 4
    sampled.later(0, "faulty", f"ecc={soon}", f"xid={soon}")
    sampled.later(1, "flaky", "flaky")
    sampled.later(6, "flaky")
    sampled.later(8, "lost", "lost")
    sampled.later(8, "hopper, then denied", "hopper", "gpm-denied")
    polled = Run(new("run"), library_folder, POLLED_GPUS)
    polled.later(5, "restarted counter", f"restart={time.time() + 4}")
    runs = {
        "sampled": sampled,
        "polled": polled,
        "slowest": Run(new("run"), library_folder, {"gpu": ((), 30, 1)}, "--interval", "10s"),
        "slow driver": Run(new("run"), library_folder, SLOW_GPUS),
        "old": Run(new("run"), old_library, {"gpu": (("power-capped",), 30, 1)}),
    }
    return {name: run.finish() for name, run in runs.items()}


@pytest.mark.parametrize(
    ("run", "name"),
    [
        *(
            ("sampled", name)
            for name in ("plain", "in step with the sampler", "fast", "epoch stamps")
        ),
        ("slowest", "gpu"),
        ("old", "gpu"),
    ],
)
def test_loads_that_switch_faster_than_the_sampler_wakes_are_measured_exactly(runs, run, name):
    gpu = runs[run][name]
    assert_exact(gpu, runs[run].gpus)
    assert gpu["measured_s"] > 0.98 * LENGTH_S
    assert gpu["rejected_readings"] == 0
    assert not {"util_mean_pct", "energy_j"} & gpu["estimated"].keys()


def test_a_gpu_is_measured_from_its_own_first_reading_however_long_the_others_took(runs):
    run = runs["slow driver"]
    starts = [window(gpu)[0] for gpu in run.summary["gpus"]]
    for gpu in run.summary["gpus"]:
        assert_exact(gpu, run.gpus)
        assert gpu["power_mean_w"] == pytest.approx(250, rel=0.01)
    assert max(starts) - min(starts) > 0.3


def test_every_other_reading(runs):
    gpu, busy_s = runs["sampled"]["plain"], runs["sampled"].busy_s("plain")
    assert (gpu["mem_peak_mib"], gpu["mem_total_mib"]) == (2000, TOTAL_MIB)
    assert (gpu["util_p5_pct"], gpu["util_p95_pct"] >= 80) == (0, True)
    assert gpu["mem_activity_mean_pct"] == pytest.approx(0.4 * 30, abs=1)
    assert gpu["power_mean_w"] == pytest.approx(190, rel=0.02)
    assert (gpu["power_max_w"], gpu["power_limit_w"], gpu["temp_max_c"]) == (190, 400, 42)
    assert (gpu["sm_clock_mean_mhz"], gpu["mem_clock_mean_mhz"]) == (1410, 1593)
    assert gpu["nvlink_tx_bytes"] == pytest.approx(busy_s * NVLINK_TX_BYTES_PER_BUSY_S, rel=0.02)
    assert gpu["nvlink_rx_bytes"] == pytest.approx(gpu["nvlink_tx_bytes"] / 2, rel=0.001)
    assert [gpu[key] for key in ("throttled_s", "ecc_corrected", "xid_errors")] == [0, 0, {}]
    assert set(gpu["unavailable"].values()) == {
        *("it needs GPM, which Hopper and later GPUs have", "read on AMD GPUs only")
    }


def test_what_the_sms_and_links_did(runs):
    run = runs["sampled"]
    gpu = run["hopper"]
    busy = run.busy_s("hopper") / gpu["measured_s"]
    when_busy = {"sm_active_pct": 80, "sm_occupancy_pct": 50, "tensor_active_pct": 30}
    when_busy |= {"dram_active_pct": 20, "pcie_tx_mib_per_s": 1000, "pcie_rx_mib_per_s": 3000}
    when_busy |= {"pcie_mib_per_s": 4000, "nvlink_tx_mib_per_s": 8000, "nvlink_rx_mib_per_s": 4000}
    for field, value in when_busy.items():
        assert gpu[field] == pytest.approx(busy * value, rel=0.03)
    assert gpu["activity_measured_s"] == pytest.approx(gpu["measured_s"], abs=0.5)
    assert "Inside the GPUs GPU SMs busy Occupancy Tensor" in run.text
    assert run.gpus.calls("nvmlGpmQueryDeviceSupport", run.minors["plain"]) == 1


def test_when_gpm_fails_the_rest_goes_on(runs):
    run = runs["sampled"]
    denied, garbled = run["hopper, then denied"], run["hopper, garbled"]
    assert_exact(denied, run.gpus)
    assert denied["sm_active_pct"] == pytest.approx(40, abs=1)
    assert 3 < denied["activity_measured_s"] < 10
    assert "SM activity was read for only" in run.text
    assert (garbled["tensor_active_pct"], round(garbled["sm_active_pct"])) == (None, 40)
    assert garbled["unavailable"]["tensor_active_pct"] == "the driver gave impossible values"


def test_processes_are_listed_seldom_on_a_whole_card(runs):
    """Memory did not change, so once is enough."""
    for run, version in (("sampled", 3), ("old", 2)):
        function = f"nvmlDeviceGetComputeRunningProcesses_v{version}"
        assert runs[run].gpus.calls(function, 0) == 1
        assert runs[run].gpus.calls("nvmlDeviceGetProcessUtilization", 0) == 0


def test_throttling_and_errors(runs):
    run = runs["sampled"]
    assert run["capped"]["throttled_s"] == pytest.approx(run.busy_s("capped"), abs=0.1)
    assert run["capped"]["throttled_power_s"] == run["capped"]["throttled_s"]
    assert run["capped"]["throttled_thermal_s"] == 0
    faults = [run["faulty"][key] for key in ("ecc_corrected", "ecc_uncorrected", "xid_errors")]
    assert faults == [3, 1, {"79": 1}]
    for remark in ("The driver reported errors on 1 GPU", "1 uncorrected memory error", "Xid 79"):
        assert remark in run.text
    polled = runs["polled"]["no throttle counters"]
    assert polled["throttled_s"] == pytest.approx(LENGTH_S, abs=0.5)
    assert polled["estimated"]["throttled_s"] == "polled"


def test_garbage_is_rejected_and_counted(runs):
    gpu = runs["sampled"]["garbage"]
    assert gpu["util_mean_pct"] == pytest.approx(60, abs=1)
    assert gpu["rejected_readings"] >= 2 * 10
    assert 80 < gpu["coverage_pct"] < 97
    assert gpu["name"] is None
    wild = runs["polled"]["wild"]
    for field in ("mem_peak_mib", "temp_max_c", "power_max_w"):
        assert wild[field] is None
        assert wild["unavailable"][field] == "the driver gave impossible values"
    assert_exact(wild, runs["polled"].gpus)


def test_what_is_unsupported_is_null_with_a_reason_and_is_asked_once(runs):
    run = runs["sampled"]
    gpu = run["unified memory"]
    for field in ("mem_peak_mib", "ecc_corrected", "nvlink_tx_bytes", "xid_errors"):
        assert gpu[field] is None
        assert gpu["unavailable"][field] == "not supported by this GPU"
    assert_exact(gpu, run.gpus)
    for function in ("GetMemoryInfo_v2", "GetMemoryInfo", "RegisterEvents"):
        assert run.gpus.calls(f"nvmlDevice{function}", run.minors["unified memory"]) == 1
    polled = runs["polled"]
    assert (
        polled.gpus.calls("nvmlDeviceGetTotalEnergyConsumption", polled.minors["no counter"]) == 1
    )
    assert polled.gpus.calls("nvmlDeviceGetSamples", polled.minors["no ring"]) == 2
    assert run.gpus.calls("nvmlDeviceGetPcieThroughput", 0) == 0


def test_every_null_has_a_reason(runs):
    for gpu in (gpu for run in runs.values() for gpu in run.summary["gpus"]):
        nulls = {field for field, value in gpu.items() if value is None} - {"name"}
        assert nulls == gpu["unavailable"].keys()


def test_polling_is_a_labelled_fallback(runs):
    run = runs["polled"]
    assert run["no ring"]["util_mean_pct"] == pytest.approx(30, abs=1)
    # Polls at a fixed period of 1 s would see this one as always busy or never.
    assert 5 < run["no ring, in step"]["util_mean_pct"] < 60
    assert run["quiet ring"]["idle_s"] == pytest.approx(LENGTH_S, abs=0.5)
    for name in ("no ring", "quiet ring"):
        assert run[name]["estimated"]["util_mean_pct"] == "polled"
    assert "utilization is an estimate: polled" in run.text


@pytest.mark.parametrize("name", ["no counter", "stuck counter", "restarted counter"])
def test_energy_is_integrated_from_power_where_the_counter_fails(runs, name):
    gpu = runs["polled"][name]
    assert_exact(gpu, runs["polled"].gpus)
    assert gpu["estimated"]["energy_j"].startswith("integrated from power")
    assert ("% of the time" in gpu["estimated"]["energy_j"]) == (name == "restarted counter")


def test_a_lost_gpu_keeps_its_figures_so_far_and_a_passing_error_is_retried(runs):
    lost, flaky = runs["sampled"]["lost"], runs["sampled"]["flaky"]
    assert lost["util_mean_pct"] == pytest.approx(90, abs=1)
    assert 25 < lost["coverage_pct"] < 75
    assert "the GPU fell off the bus" in runs["sampled"].text
    assert flaky["util_mean_pct"] == pytest.approx(70, abs=1)
    assert flaky["measured_s"] > 0.97 * LENGTH_S
    true_j = runs["sampled"].gpus.true_energy_j(runs["sampled"].minors["flaky"], *window(flaky))
    assert flaky["energy_j"] == pytest.approx(true_j, rel=0.01)


def test_an_old_driver_falls_back_on_older_calls(runs):
    gpu = runs["old"]["gpu"]
    assert gpu["mem_peak_mib"] == 2000 + RESERVE_MIB
    assert "reserve" in gpu["estimated"]["mem_peak_mib"]
    assert gpu["temp_max_c"] == 42
    assert gpu["throttled_s"] == pytest.approx(runs["old"].busy_s("gpu"), abs=0.1)
