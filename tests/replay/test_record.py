"""`doctor --record` on the stand-in, and the file played back."""

import getpass
import json
import os
import socket
import subprocess
import time

import pytest

from tests.conftest import GPU_METRICS
from tests.standin import StandIn


@pytest.fixture(scope="module")
def recorded(library_folder, tmp_path_factory):
    """A busy Hopper, a card with a busy slice, one that is lost, and one with Xid 48."""
    home = tmp_path_factory.mktemp("record")
    gpus = StandIn(home / "gpus", range(4))
    gpus.set_traits(0, "hopper", "encoder=80", "power-brake")
    gpus.add_process(0, os.getpid(), 60, 3000, start=time.time() - 20)
    gpus.set_traits(1, "hopper", "mig")
    gpus.add_process(1, os.getpid(), 30, 2000, slot=2, start=time.time() - 20)
    gpus.set_traits(2, "error=999")
    gpus.set_traits(3, "recovery-action=1")
    environ = {"HOME": str(home), "LD_LIBRARY_PATH": str(library_folder)}
    environ["NVML_STANDIN_DIR"] = str(gpus.folder)
    command = [GPU_METRICS, "doctor", "--record", "driver.json"]
    done = subprocess.run(command, env=environ, cwd=home, capture_output=True, text=True)
    assert "ok    record: " in done.stdout, done.stdout + done.stderr
    return (home / "driver.json").read_text()


@pytest.fixture(scope="module")
def played(recorded, start_replay):
    return start_replay(json.loads(recorded), 4)()


def test_it_holds_nothing_that_names_a_user_a_host_a_process_or_a_card(recorded):
    recording = json.loads(recorded)
    texts = {recording["vendor"], recording["driver_version"]}
    texts |= {device["name"] for device in recording["devices"]}
    model = "NVIDIA A100-SXM4-80GB"
    assert texts == {"NVIDIA", "580.95.05", model, f"{model} MIG 3g.40gb", None}
    calls = [call for device in recording["devices"] for call in device["calls"]]
    assert {type(number) for call in calls for number in call["answer"]} == {int, float}
    lists = [call["answer"] for call in calls if "Process" in call["call"]]
    assert {pid for answer in lists for pid in answer[::2]} == {1}
    for private in (getpass.getuser(), socket.gethostname()):
        assert f'"{private}"' not in recorded


def test_each_call_has_its_time(recorded):
    calls = json.loads(recorded)["devices"][0]["calls"]
    assert min(call["took_us"] for call in calls) > 0
    assert calls[-1]["at_s"] >= 10


def test_played_back_it_gives_the_load_that_was_recorded(played):
    gpu = played["gpus"][0]
    true = {"util_mean_pct": 60, "sm_active_pct": 48, "encoder_pct": 80, "mem_peak_mib": 3000}
    assert {field: gpu[field] for field in true} == pytest.approx(true, abs=1)
    assert gpu["power_max_w"] == 280
    assert "util_mean_pct" not in gpu["estimated"]
    assert gpu["throttled_power_s"] == pytest.approx(gpu["measured_s"], rel=0.1)


def test_played_back_each_slice_has_its_own_load(played):
    slices = [gpu for gpu in played["gpus"] if gpu["sharing"] == "mig"]
    assert [gpu["util_mean_pct"] for gpu in slices] == pytest.approx([0, 30], abs=1)


def test_played_back_a_gpu_that_needed_a_reset_still_does(played):
    assert played["gpus"][-1]["faults"] == ["the GPU needs a reset"]


def test_without_a_driver_it_says_so(gpu_metrics, gpus):
    (gpus.folder / "gpus").unlink()
    done = gpu_metrics("doctor", "--record", "driver.json")
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert "fail  record: nothing was recorded: no NVIDIA driver" in done.stdout
