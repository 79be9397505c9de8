"""Prints what AMD's library and AmdGpu each read, by render minor: read_both.py LIBRARY PID.

It reads twice, and waits for a line in between, while the tree is moved on by 5 s.
"""

import ctypes
import json
import sys
from ctypes import byref, c_float, c_int64, c_uint32, c_uint64

from gpu_metrics.devices.amd.card import AmdGpu
from gpu_metrics.devices.amd.inventory import uuid_of_render_minor

VRAM, JUNCTION, CURRENT, GFX_ACTIVITY, MEM_ACTIVITY = 0, 1, 0, 0, 1
smi = ctypes.CDLL(sys.argv[1])


class Counter(ctypes.Structure):
    # Newer releases have more fields.
    _fields_ = (("kind", c_uint32), ("value", c_uint64), ("more", c_uint64 * 16))


def call(name, *arguments):
    status = getattr(smi, f"rsmi_{name}")(*arguments)
    if status:
        sys.exit(f"rsmi_{name} failed with status {status}")


def get(name, *arguments, kind=c_uint64):
    value = kind()
    call(name, *arguments, byref(value))
    return value.value


def activity(index, kind):
    counter = Counter(kind)
    call("utilization_count_get", index, byref(counter), 1, byref(c_uint64()))
    return counter.value


def theirs(index):
    ticks, tick_uj = c_uint64(), c_float()
    call("dev_energy_count_get", index, byref(ticks), byref(tick_uj), byref(c_uint64()))
    return {
        "unique_id": get("dev_unique_id_get", index),
        "busy_pct": get("dev_busy_percent_get", index, kind=c_uint32),
        "used_bytes": get("dev_memory_usage_get", index, VRAM),
        "total_bytes": get("dev_memory_total_get", index, VRAM),
        "power_uw": get("dev_power_ave_get", index, 0),
        "cap_uw": get("dev_power_cap_get", index, 0),
        "temp_mc": get("dev_temp_metric_get", index, JUNCTION, CURRENT, kind=c_int64),
        "energy_uj": ticks.value * tick_uj.value,
        "busy_sum": activity(index, GFX_ACTIVITY),
        "mem_busy_sum": activity(index, MEM_ACTIVITY),
    }


def process_bytes(pid):
    # A pid, a PASID, and then the bytes.
    record = (c_uint64 * 16)()
    call("compute_process_info_by_pid_get", pid, record)
    return record[1]


call("init", c_uint64(0))
indexes = range(get("num_monitor_devices", kind=c_uint32))
minors = [get("dev_drm_render_minor_get", index, kind=c_uint32) for index in indexes]
gpus = [AmdGpu(uuid_of_render_minor(minor)) for minor in minors]
before = [theirs(index) for index in indexes]
for gpu in gpus:
    gpu.read(0, is_full=True)
print("ready", flush=True)
sys.stdin.readline()
found = {"process_bytes": process_bytes(int(sys.argv[2])), "gpus": []}
for index, minor, gpu in zip(indexes, minors, gpus, strict=True):
    reading = gpu.read(5, is_full=True)
    ours = {level: spans[0].value for level, spans in reading.levels.items()} | reading.peaks
    ours |= {"uuid": uuid_of_render_minor(minor), "processes": gpu.processes()}
    found["gpus"].append({"before": before[index], "after": theirs(index), "ours": ours})
print(json.dumps(found))
