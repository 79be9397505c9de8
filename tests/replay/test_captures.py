"""What nvidia-smi printed on real GPUs, through `gpu-metrics run`. The figures are the files'."""

from functools import cache

import pytest

from tests.replay import captures

# The model, its GPUs, and the first one's MiB, watts, limit and temperature.
IDLE_NODES = {
    "a100": ("NVIDIA A100-SXM4-40GB", 1, 40960, 49.68, 400, 33),
    "b200": ("NVIDIA B200", 8, 183359, 195.79, 1000, 39),
    "gb200": ("NVIDIA GB200", 4, 189471, 165.93, 1200, 27),
    "gb300": ("NVIDIA GB300", 4, 284208, 180.29, 1400, 38),
    "h100": ("NVIDIA H100 80GB HBM3", 8, 81559, 68.92, 700, 29),
    "l40s": ("NVIDIA L40S", 1, 46068, 66.16, 350, 29),
    "t4": ("Tesla T4", 1, 15360, 33.51, 70, 33),
}
RTX_2080, L40S = "geforce-rtx-2080-super__595.71.05", "l40s__595.80"
H100, H200 = "h100-80gb-hbm3__590.48.01", "h200__590.48.01"
H100_MIG, H200_MIG = "h100-mig__590.48.01", "h200-mig__590.48.01"


@pytest.fixture(scope="module")
def replayed(start_replay, recordings_folder):
    @cache
    def summary_of(name, state=None):
        if state is None:
            recording = captures.from_xml(recordings_folder / f"nvidia-smi-xml/qx-{name}.xml")
        else:
            file = recordings_folder / f"nvidia-smi-captures/{name}.txt"
            recording = captures.from_capture(file, state)
        return start_replay(recording, 1.5)()

    return summary_of


def rules(summary):
    return [advice["rule"] for advice in summary["advice"]]


@pytest.mark.parametrize("model", IDLE_NODES)
def test_an_idle_node_of_each_model(replayed, model):
    name, count, *figures = IDLE_NODES[model]
    gpus = replayed(model)["gpus"]
    assert [gpu["name"] for gpu in gpus] == [name] * count
    fields = ("mem_total_mib", "power_max_w", "power_limit_w", "temp_max_c")
    assert [gpus[0][field] for field in fields] == figures
    for gpu in gpus:
        assert (gpu["util_mean_pct"], gpu["mem_peak_mib"], gpu["faults"]) == (0, 0, [])
        assert gpu["idle_s"] == gpu["measured_s"] > 1


@pytest.mark.parametrize("model", ["gb200", "gb300"])
def test_the_memory_of_a_grace_gpu_is_its_processes(replayed, model):
    assert "the system uses this memory" in replayed(model)["gpus"][0]["estimated"]["mem_peak_mib"]


@pytest.mark.parametrize(("name", "mib", "watts"), [(H100, 19818, 588.39), (H200, 32362, 625.24)])
def test_a_full_load(replayed, name, mib, watts):
    (gpu,) = replayed(name, "load")["gpus"]
    fields = ("util_mean_pct", "idle_s", "mem_peak_mib", "power_max_w", "throttled_s")
    assert [gpu[field] for field in fields] == [100, 0, mib, watts, 0]


@pytest.mark.parametrize("name", [H100, H200, RTX_2080])
def test_an_idle_card(replayed, name):
    (gpu,) = replayed(name, "idle")["gpus"]
    assert (gpu["util_mean_pct"], gpu["idle_s"]) == (0, gpu["measured_s"])


@pytest.mark.parametrize(("name", "util_pct", "encoder_pct"), [(RTX_2080, 8, 100), (L40S, 9, 59)])
def test_encoding_video_is_work(replayed, name, util_pct, encoder_pct):
    summary = replayed(name, "load")
    fields = ("util_mean_pct", "encoder_pct", "busy_pct")
    assert [summary["gpus"][0][field] for field in fields] == [util_pct, encoder_pct, encoder_pct]
    assert not {"low-utilization", "unused-gpus"} & set(rules(summary))


@pytest.mark.parametrize("name", [RTX_2080, L40S])
def test_a_power_cap_counter_that_runs_at_a_third_of_the_limit_counts_for_nothing(replayed, name):
    (gpu,) = replayed(name, "load")["gpus"]
    assert (gpu["throttled_power_s"], gpu["throttled_s"]) == (0, 0)
    assert "far below" in gpu["estimated"]["throttled_power_s"]


def test_the_full_load_of_a_driver_that_is_starting_is_not_the_jobs(replayed):
    (gpu,) = replayed(L40S, "idle")["gpus"]
    assert (gpu["util_mean_pct"], gpu["idle_s"]) == (0, gpu["measured_s"])
    assert "before any program" in gpu["estimated"]["util_mean_pct"]


@pytest.mark.parametrize(
    ("name", "held_mib"), [(H100_MIG, [11091, 17, 9, 9]), (H200_MIG, [16925, 16925, 17, 9, 9])]
)
def test_each_slice_has_its_own_memory_and_none_is_called_idle(replayed, name, held_mib):
    summary = replayed(name, "load")
    assert [gpu["mem_peak_mib"] for gpu in summary["gpus"]] == held_mib
    assert {(gpu["sharing"], gpu["idle_s"]) for gpu in summary["gpus"]} == {("mig", None)}
