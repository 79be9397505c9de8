"""`top`, piped and in a real terminal."""

import getpass
import json
import shutil
import subprocess
import time

import pytest

from tests.cluster import wait_until
from tests.conftest import GPU_METRICS
from tests.live.tools import PATIENCE_S, program

MIB = 1 << 20
HEADS = "DEVICE SM_UTIL_PCT MEM_UTIL_PCT MEM_USED MEM_TOTAL TEMP_C POWER_MW JOB USER"


def test_a_frame_has_gpu_tops_columns_and_json_has_the_hidden_ones(busy, gpu_metrics):
    busy.set_traits(3, "fan=35", "encoder=5", "decoder=10", "compute-mode=3", "hopper")
    lines = [" ".join(line.split()) for line in gpu_metrics("top", "--once").stdout.splitlines()]
    assert (lines[0], len(lines)) == (HEADS, 5)
    assert lines[2].startswith("1 50 20 4.2 GB 86 GB 50 2")

    began_ns = time.time_ns()
    plain, row, *_ = json.loads(gpu_metrics("top", "--once", "-o", "json").stdout)
    sizes_mib = [row[f"mem_{kind}_raw"] / MIB for kind in ("used", "total", "reserved")]
    assert (sizes_mib, row["mem_reserved"]) == ([4000, 81920, 512], "537 MB")
    names = "fan_speed_pct compute_mode enc_util_pct dec_util_pct sm_clock_mhz ecc_corrected_total"
    assert [row[name] for name in names.split()] == [35, 3, 5, 10, 1410, 17]
    assert row["pcie_rx_kbps"] == pytest.approx(1500 * 1024, rel=0.02)
    assert began_ns <= row["timestamp_ns"] <= time.time_ns()
    assert plain["fan_speed_pct"] is None

    for fields, expected in (
        ("device, FAN_SPEED_PCT", "DEVICE FAN_SPEED_PCT 0 - 1 35"),
        ("-job,-user,+uuid", HEADS.replace("JOB USER", "UUID")),
    ):
        printed = gpu_metrics("top", "--once", "--fields", fields).stdout
        assert " ".join(printed.split()).startswith(expected)


def test_processes_include_mps_clients_and_their_names_stay_text(
    gpus, gpu_metrics, start, tmp_path
):
    odd = shutil.copy(shutil.which("sleep"), tmp_path / "a\x1b[2Jb")
    wide, client, server = (start(600, program=odd).pid for _ in range(3))
    long_ago = time.time() - 60
    gpus.add_process(2, wide, 30, 1000, period_s=0.001, start=long_ago)
    gpus.add_process(3, wide, 70, 500, period_s=0.001, start=long_ago)
    gpus.add_process(0, client, 40, 3220, "m", period_s=0.001, start=long_ago)
    gpus.add_process(0, server, 0, 34, "s", period_s=0.001, start=long_ago)

    rows = json.loads(gpu_metrics("top", "--once", "--processes", "-o", "json").stdout)
    fields = ("mem_used_raw", "sm_util_pct_max", "gpu_device_primary", "devices", "mps")
    assert {row["pid"]: tuple(row[field] for field in fields) for row in rows} == {
        wide: (1500 * MIB, 70, 255, "0,1", None),
        client: (3220 * MIB, None, 2, "2", "client"),
        server: (34 * MIB, 40, 2, "2", None),
    }
    printed = gpu_metrics("top", "--once", "--processes").stdout
    assert (printed.count("a\\x1b[2Jb"), printed.count(getpass.getuser())) == (3, 6)


def test_amd_gpus_have_their_fan_codec_and_errors(amd, start):
    row = json.loads(start("top", "--once", "-ojson", prefix=amd.entered()).communicate()[0])[0]
    names = "fan_speed_pct dec_util_pct enc_util_pct ecc_corrected_total ecc_uncorrected_total"
    assert [row[name] for name in names.split()] == [40, 12, None, 7, 1]


def test_piped_it_prints_plain_frames_and_ends_quietly_with_its_reader(busy, start):
    process = start("top", "--interval", "100ms")
    lines = [process.stdout.readline() for _ in range(7)]
    assert [n for n, line in enumerate(lines) if " ".join(line.split()) == HEADS] == [0, 6]
    assert "\x1b" not in "".join(lines)
    process.stdout.close()
    process.wait(PATIENCE_S)
    key = process.stderr.read()
    assert (key.count("milliwatts"), key.splitlines()[-1].split()[0]) == (1, "POWER_MW")
    process.stdout = None


def test_in_a_terminal_it_follows_the_window_and_leaves_it_clean(busy, environ, tmp_path):
    def tmux(*words):
        command = [program("tmux"), "-f/dev/null", "-S", tmp_path / "tmux", *map(str, words)]
        return subprocess.check_output(command, env=environ, text=True)

    def showing(text):
        def screen():
            return [" ".join(line.split()) for line in tmux("capture-pane", "-p").splitlines()]

        return wait_until(lambda: text in "\n".join(lines := screen()) and lines, text, PATIENCE_S)

    script = f"trap : INT; echo before; {GPU_METRICS} top; echo status $?; sleep 600"
    tmux("new-session", "-d", "-x", 120, "-y", 20, "sh", "-c", script)
    try:
        assert showing("\n3 30 12")[0] == HEADS
        showing("POWER_MW Power, in milliwatts")
        busy.set_load(1, 100)
        showing("\n3 100 40")
        tmux("resize-window", "-x", 70, "-y", 20)
        assert showing("DEVICE PCT PCT USED TOTAL C MW JOB USER")[0] == "SM MEM"
        tmux("resize-window", "-x", 30, "-y", 20)
        assert "0 40 16 3.1 GB" in showing("No room for mem_total")
        tmux("resize-window", "-x", 120, "-y", 4)
        assert showing("No room for 2 more lines")[0] == HEADS
        tmux("send-keys", "C-c")
        assert [line for line in showing("status") if line] == ["before", "status 0"]
        assert tmux("display", "-p", "#{cursor_flag} #{alternate_on}") == "1 0\n"
    finally:
        tmux("kill-server")
