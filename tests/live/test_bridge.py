"""`bridge` on this machine's kernel, with bpftool as the reader and C's rules for the layout."""

import ctypes
import json
import os
import signal
import subprocess
import time
from ctypes import c_int64, c_uint8, c_uint32, c_uint64
from typing import NamedTuple

import pytest

from tests.amd.tables import of, structure
from tests.cluster import wait_until
from tests.live.tools import LEAPING, PATIENCE_S, program

MIB = 1 << 20
LAYOUTS = {
    "gpu_meta": [
        *of(c_uint32, "version devices"),
        ("boot_ns", c_uint64),
        *of(c_uint32, "pid reserved"),
        ("offset_ns", c_int64),
    ],
    "gpu_device": [
        ("stamp_ns", c_uint64),
        *of(c_uint32, "sm mem"),
        *of(c_uint64, "total used reserved"),
        *of(c_uint32, "temp power sm_clock mem_clock"),
        *of(c_uint64, "throttle pcie_tx pcie_rx"),
        *of(c_uint32, "enc dec"),
        *of(c_uint64, "nvlink_tx nvlink_rx corrected uncorrected"),
        *of(c_uint32, "fan mode"),
    ],
    "gpu_per_pid": [
        *of(c_uint64, "stamp_ns used"),
        *of(c_uint32, "sm mem"),
        *of(c_uint8, "primary count"),
    ],
    "gpu_per_pid_per_device": [
        *of(c_uint64, "stamp_ns used"),
        *of(c_uint32, "sm mem enc dec"),
        *of(c_uint8, "device mig"),
    ],
}


@pytest.fixture
def pins(tmp_path):
    """A BPF file system of the test's own."""
    folder = tmp_path / "bpf"
    folder.mkdir()
    if subprocess.run(["mount", "-t", "bpf", "bpf", folder], capture_output=True).returncode:
        pytest.skip("a BPF file system cannot be mounted here")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture
def bridge(start, pins):
    def started(*words, **options):
        process = start("bridge", "--pin-dir", pins, *words, **options)
        assert "keeping the maps" in process.stderr.readline()
        return process

    return started


class Since(NamedTuple):
    """Equals any time from then until it is compared."""

    began_ns: int

    def __eq__(self, stamp_ns):
        return self.began_ns <= stamp_ns <= time.time_ns()


def bpftool(verb, pin):
    return json.loads(
        subprocess.check_output([program("bpftool"), "-j", "map", verb, "pinned", pin])
    )


def dump(pin):
    kind, entries = structure(LAYOUTS[pin.name]), {}
    for entry in bpftool("dump", pin):
        key, value = (bytes(int(b, 16) for b in entry[part]) for part in ("key", "value"))
        assert len(value) == ctypes.sizeof(kind)
        record = kind.from_buffer_copy(value)
        entries[int.from_bytes(key, "little")] = {n: getattr(record, n) for n, _ in kind._fields_}
    return entries


def test_the_maps_hold_the_gpus_and_processes_in_the_gadgets_layout(busy, bridge, pins):
    busy.set_traits(3, "fan=35", "encoder=5", "decoder=10", "compute-mode=3")
    busy.add_process(2, 4242, 30, 1000, period_s=0.001, start=time.time() - 60)
    busy.add_process(0, 4242, 10, 500, period_s=0.001, start=time.time() - 60)
    began_ns, began_boot_ns = time.time_ns(), time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    process = bridge("--poll-interval", "500ms", **LEAPING)
    shown = [bpftool("show", pins / name) for name in LAYOUTS]
    assert [(m["type"], m["bytes_key"], m["bytes_value"], m["max_entries"]) for m in shown] == [
        *(("array", 4, 32, 1), ("array", 4, 128, 16)),
        *(("lru_hash", 4, 32, 4096), ("lru_hash", 8, 40, 4096)),
    ]
    now_ns = Since(began_ns)
    meta = dump(pins / "gpu_meta")[0]
    assert (meta["version"], meta["devices"], meta["pid"]) == (1, 4, process.pid)
    assert began_boot_ns <= meta["boot_ns"] <= time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    assert meta["boot_ns"] + meta["offset_ns"] == now_ns
    devices = dump(pins / "gpu_device")
    assert devices[1].pop("throttle") in (0, 1)
    assert devices[1] == {
        "stamp_ns": now_ns,
        "sm": 50,
        "mem": 20,
        "temp": 50,
        "enc": 5,
        "dec": 10,
        "total": 81920 * MIB,
        "used": 4000 * MIB,
        "reserved": 512 * MIB,
        "power": pytest.approx(250_000, rel=0.01),
        "sm_clock": 1410,
        "mem_clock": 1593,
        "pcie_tx": pytest.approx(5e5, rel=0.01),
        "pcie_rx": pytest.approx(1e6, rel=0.01),
        "nvlink_tx": pytest.approx(2e6, rel=0.01),
        "nvlink_rx": pytest.approx(1e6, rel=0.01),
        "corrected": 17,
        "uncorrected": 17,
        "fan": 35,
        "mode": 3,
    }
    assert [index for index, device in devices.items() if device["stamp_ns"]] == [0, 1, 2, 3]
    assert dump(pins / "gpu_per_pid") == {
        4242: {
            "stamp_ns": now_ns,
            "used": 1500 * MIB,
            "sm": 30,
            "mem": 0,
            "primary": 255,
            "count": 2,
        }
    }
    parts = dump(pins / "gpu_per_pid_per_device")
    assert {key: (part["used"], part["sm"], part["device"]) for key, part in parts.items()} == {
        4242 << 32: (1000 * MIB, 30, 0),
        4242 << 32 | 2: (500 * MIB, 10, 2),
    }

    busy.add_process(2, 4242, 0, 0)
    busy.add_process(0, 4242, 0, 0)
    busy.set_traits(3, "hang")
    wait_until(lambda: not dump(pins / "gpu_per_pid_per_device"), "the process to go")
    wait_until(lambda: not dump(pins / "gpu_device")[1]["stamp_ns"], "the hung GPU to go")
    assert dump(pins / "gpu_per_pid") == {}
    process.terminate()
    assert (process.wait(PATIENCE_S), list(pins.glob("gpu_*"))) == (0, [])


def test_top_reads_the_maps_or_says_how_to_start_the_bridge(busy, bridge, pins, gpu_metrics):
    def top(*words):
        options = ("--from-bridge", "--pin-dir", pins, "--once", "-o", "json")
        return gpu_metrics("top", *options, *words, LD_LIBRARY_PATH="")

    remedy = f"start `gpu-metrics bridge --pin-dir {pins}`\n"
    done = top()
    assert done.returncode == 1
    assert done.stderr.endswith(remedy)
    busy.add_process(2, os.getpid(), 30, 1000, period_s=0.001, start=time.time() - 60)
    process = bridge("--keep-pins")
    assert [row["sm_util_pct"] for row in json.loads(top().stdout)] == [70, 50, 20, 30]
    (row,) = json.loads(top("--processes").stdout)
    assert (row["pid"], row["user"], row["mem_used_raw"]) == (os.getpid(), "root", 1000 * MIB)
    assert "another bridge" in gpu_metrics("bridge", "--pin-dir", pins).stderr

    map_id = bpftool("show", pins / "gpu_device")["id"]
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE_S) == 0
    written_s = dump(pins / "gpu_meta")[0]["boot_ns"] / 1e9
    wait_until(lambda: time.clock_gettime(time.CLOCK_BOOTTIME) > written_s + 5, "the maps to age")
    stale = top().stderr
    assert "stale" in stale
    assert stale.endswith(remedy)
    bridge()
    assert (bpftool("show", pins / "gpu_device")["id"], top().returncode) == (map_id, 0)


def test_it_refuses_a_plain_folder_and_a_map_of_another_shape(gpus, pins, gpu_metrics, tmp_path):
    assert "not on a BPF file system" in gpu_metrics("bridge", "--pin-dir", tmp_path).stderr
    shape = ["type", "array", "key", "4", "value", "8", "entries", "1", "name", "other"]
    subprocess.run([program("bpftool"), "map", "create", pins / "gpu_device", *shape], check=True)
    assert "another layout" in gpu_metrics("bridge", "--pin-dir", pins).stderr
    assert list(pins.glob("gpu_*")) == [pins / "gpu_device"]


def test_amd_gpus_are_in_the_maps(amd, bridge, pins):
    amd.gpus[1].allocate(4242, 300)
    bridge(prefix=amd.entered())
    assert dump(pins / "gpu_device")[0]["power"] == 150_000
    assert dump(pins / "gpu_per_pid_per_device")[4242 << 32 | 1]["used"] == 300 * MIB
