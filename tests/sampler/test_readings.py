"""The other figures of an NVIDIA GPU, and what a faulty or limited one gives."""

import pytest

from tests.sampler.rig import BEGAN_AT
from tests.standin import NVLINK_TX_BYTES_PER_BUSY_S, RESERVE_MIB, TOTAL_MIB
from tests.truth import SAMPLE_S, assert_exact, true_times_s

OLD_DRIVER = pytest.mark.parametrize("driver_flags", [("-DOLD_DRIVER",)])
UNIFIED_MEMORY = ("no-memory", "no-ecc", "no-nvlink", "no-events")


def test_the_gauges(node):
    node.add(util_pct=30, period_s=1)
    (gpu,) = node.run().gpus
    expected = {"mem_peak_mib": 2000, "mem_total_mib": TOTAL_MIB, "temp_max_c": 42}
    expected |= {"power_max_w": 190, "power_limit_w": 400}
    expected |= {"sm_clock_mean_mhz": 1410, "mem_clock_mean_mhz": 1593}
    expected |= {"throttled_s": 0, "ecc_corrected": 0, "xid_errors": {}}
    assert {field: gpu[field] for field in expected} == expected


def test_the_means_and_percentiles_of_a_load_in_bursts(node):
    node.add(util_pct=30, period_s=1)
    (gpu,) = node.run().gpus
    assert gpu["mem_activity_mean_pct"] == pytest.approx(0.4 * 30, abs=0.3)
    assert gpu["power_mean_w"] == pytest.approx(190, rel=0.01)
    assert (gpu["util_p5_pct"], gpu["util_p50_pct"]) == (0, 0)
    # A burst of 0.3 s covers at least 0.15 s of some sample of 0.2 s.
    assert gpu["util_p95_pct"] >= 74


def test_nvlink_traffic(node):
    node.add(util_pct=30, period_s=1)
    (gpu,) = node.run().gpus
    sent_bytes = true_times_s(gpu, node)[0] * NVLINK_TX_BYTES_PER_BUSY_S
    assert gpu["nvlink_tx_bytes"] == pytest.approx(sent_bytes, rel=0.005)
    assert gpu["nvlink_rx_bytes"] == pytest.approx(sent_bytes / 2, rel=0.005)


def test_a_gpu_before_hopper_lacks_only_what_it_cannot_give(node, traced):
    minor = node.add()
    assert set(node.run().gpus[0]["unavailable"].values()) == {
        *("it needs GPM, which Hopper and later GPUs have", "read on AMD GPUs only")
    }
    assert node.calls("nvmlGpmQueryDeviceSupport", minor) == 1


def test_what_the_sms_and_links_of_a_hopper_did(node):
    node.add("hopper", period_s=0.7)
    run = node.run()
    (gpu,) = run.gpus
    busy_s, length_s = true_times_s(gpu, node)
    when_busy = {"sm_active_pct": 80, "sm_occupancy_pct": 50, "tensor_active_pct": 30}
    when_busy |= {"dram_active_pct": 20, "pcie_tx_mib_per_s": 1000, "pcie_rx_mib_per_s": 3000}
    when_busy |= {"pcie_mib_per_s": 4000, "nvlink_tx_mib_per_s": 8000, "nvlink_rx_mib_per_s": 4000}
    true = {field: value * busy_s / length_s for field, value in when_busy.items()}
    assert {field: gpu[field] for field in true} == pytest.approx(true, rel=0.01)
    assert gpu["activity_measured_s"] == pytest.approx(15, abs=0.1)
    assert "Inside the GPUs Compute Thread Tensor" in run.report()


def test_when_gpm_is_denied_midway_the_rest_goes_on(node, clock):
    clock.at(8.001, node.set_traits, node.add("hopper"), "hopper", "gpm-denied")
    run = node.run(script=[(8, "request")])
    (gpu,) = run.gpus
    assert_exact(gpu, node)
    assert gpu["sm_active_pct"] == pytest.approx(40, abs=0.1)
    assert gpu["activity_measured_s"] == pytest.approx(8, abs=0.1)
    assert "the use of its compute units was read for only" in run.report()


def test_one_garbled_gpm_figure_costs_no_other(node):
    node.add("hopper", "gpm-garbage")
    (gpu,) = node.run().gpus
    assert gpu["unavailable"]["tensor_active_pct"] == "the driver gave impossible values"
    assert gpu["sm_active_pct"] == pytest.approx(40, abs=0.1)


@pytest.mark.parametrize("driver_flags", [(), ("-DOLD_DRIVER",)])
def test_time_under_the_power_cap(node):
    node.add("power-capped", period_s=0.5)
    (gpu,) = node.run().gpus
    assert gpu["throttled_s"] == pytest.approx(true_times_s(gpu, node)[0], abs=0.02)
    assert (gpu["throttled_power_s"], gpu["throttled_thermal_s"]) == (gpu["throttled_s"], 0)


def test_throttling_is_polled_where_there_are_no_counters(node):
    node.add("power-capped", "no-throttle-counters", util_pct=100)
    (gpu,) = node.run().gpus
    assert gpu["throttled_s"] == pytest.approx(15, abs=0.02)
    assert gpu["estimated"]["throttled_s"] == "polled"


def test_errors_during_the_job_are_counted_and_told(node):
    node.add(f"ecc={BEGAN_AT + 4}", f"xid={BEGAN_AT + 4}")
    run = node.run()
    faults = [run.gpus[0][field] for field in ("ecc_corrected", "ecc_uncorrected", "xid_errors")]
    assert faults == [3, 1, {"79": 1}]
    for remark in ("The driver reported errors on", "1 uncorrected memory error", "Xid 79"):
        assert remark in run.report()


def test_garbage_samples_are_rejected_and_counted(node):
    node.add("garbage", "missing", "garbled-name", util_pct=60)
    (gpu,) = node.run().gpus
    assert gpu["util_mean_pct"] == pytest.approx(60, abs=1)
    assert gpu["rejected_readings"] >= 2 * 10
    # One sample in 11 has an impossible value. Its neighbours cover for one that is absent.
    assert gpu["coverage_pct"] == pytest.approx(100 * 10 / 11, abs=3)
    assert gpu["name"] is None


def test_impossible_gauges_are_null_with_a_reason(node):
    node.add("wild-gauges")
    (gpu,) = node.run().gpus
    for field in ("mem_peak_mib", "temp_max_c", "power_max_w"):
        assert (gpu[field], gpu["unavailable"][field]) == (
            None,
            "the driver gave impossible values",
        )
    assert_exact(gpu, node)


def test_what_is_unsupported_is_null_with_a_reason(node):
    node.add(*UNIFIED_MEMORY)
    (gpu,) = node.run().gpus
    for field in ("mem_peak_mib", "ecc_corrected", "nvlink_tx_bytes", "xid_errors"):
        assert (gpu[field], gpu["unavailable"][field]) == (None, "not supported by this GPU")
    assert_exact(gpu, node)


def test_what_is_unsupported_is_asked_once(node, traced):
    minor = node.add(*UNIFIED_MEMORY, "no-energy", "no-samples")
    node.run()
    expected = {"GetMemoryInfo_v2": 1, "GetMemoryInfo": 1, "RegisterEvents": 1}
    expected |= {"GetTotalEnergyConsumption": 1, "GetSamples": 2}
    assert {name: node.calls(f"nvmlDevice{name}", minor) for name in expected} == expected


@pytest.mark.parametrize(("driver_flags", "version"), [((), 3), (("-DOLD_DRIVER",), 2)])
def test_a_whole_card_whose_memory_is_steady_is_spared_the_costly_calls(node, traced, version):
    minor = node.add()
    node.run()
    expected = {f"GetComputeRunningProcesses_v{version}": 1}
    expected |= {"GetProcessUtilization": 0, "GetPcieThroughput": 0}
    assert {name: node.calls(f"nvmlDevice{name}", minor) for name in expected} == expected


def test_every_null_has_a_reason(node):
    for traits in ((), ("hopper", "gpm-garbage"), ("wild-gauges",), UNIFIED_MEMORY, ("lost",)):
        node.add(*traits)
    for gpu in node.run().gpus:
        nulls = {field for field, value in gpu.items() if value is None} - {"name"}
        assert nulls == gpu["unavailable"].keys()


def test_a_lost_gpu_keeps_its_figures_so_far(node, clock):
    clock.at(8.001, node.set_traits, node.add(util_pct=90), "lost")
    run = node.run(script=[(8, "request")])
    assert run.gpus[0]["util_mean_pct"] == pytest.approx(90, abs=0.5)
    assert run.gpus[0]["measured_s"] == pytest.approx(8, abs=SAMPLE_S)
    assert "the GPU fell off the bus" in run.report()


def test_a_passing_error_loses_nothing(node, clock):
    minor = node.add(util_pct=70)
    clock.at(1, node.set_traits, minor, "error=999")
    clock.at(6, node.set_traits, minor)
    (gpu,) = node.run().gpus
    assert_exact(gpu, node)
    assert gpu["coverage_pct"] > 97


@OLD_DRIVER
def test_an_old_driver_falls_back_on_older_calls(node):
    node.add(util_pct=30, period_s=1)
    (gpu,) = node.run().gpus
    assert (gpu["mem_peak_mib"], gpu["temp_max_c"]) == (2000 + RESERVE_MIB, 42)
    assert "reserve" in gpu["estimated"]["mem_peak_mib"]


def test_a_busy_gpu_with_few_sms_at_work_gets_advice(node):
    node.add("hopper", "sms=10", util_pct=90)
    run = node.run()
    assert [advice["rule"] for advice in run.summary["advice"]] == ["few-sms-busy"]
    assert "as few as 9% of the SMs were busy, at 90% utilization" in run.report()
