"""Merging, storing and rendering a job of thousands of nodes, each with eight full timelines."""

import json
import os
import random
import sys

from benchmarks.measuring import PROGRAMS, Row, figure
from gpu_metrics.base.files import to_json
from tests import scenes
from tests.parts import thread

NODES = 4096
MAX_CPU_S, MAX_MIB = 20, 300
# 254 of a timeline's 256 steps.
HELD_S = 9 * scenes.HOUR


def write_parts(store, node_count):
    dice = random.Random(0)
    kinds = [scenes.training(seed, held_s=HELD_S, noise=8) for seed in range(97)]
    for made, _ in kinds:
        # Memory that never rests, which is the dearest to hold.
        steps = made["timeline"]["mem_used_mib"]
        steps[:] = [round(mib - dice.uniform(0, 9000), 1) for mib in steps]
    host = scenes.host(HELD_S, thread(0.8), mem_mib=lambda _: dice.uniform(20_000, 30_000))
    open_run = store / f"c/{os.getuid()}/open/7.0"
    open_run.mkdir(parents=True)
    for number in range(node_count):
        (part,), _ = scenes.run_of([dice.choice(kinds) for _ in range(8)], hosts=[host])
        part["node"], part["job"]["nodes"] = f"n{number}", f"n[0-{node_count - 1}]"
        for index, gpu in enumerate(part["gpus"]):
            gpu["figures"]["uuid"] = f"GPU-{number:04x}{index:04x}-0000-0000-0000-000000000000"
            gpu["figures"]["number"] = index
        (open_run / f"n{number}.part").write_bytes(to_json(part))


def merged(store):
    """The CPU seconds and the peak MiB that it took."""
    command = [sys.executable, str(PROGRAMS / "merge_wide.py"), str(store)]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def rows(folder):
    store = folder / "store"
    write_parts(store, NODES)
    late_file = store / f"c/{os.getuid()}/open/7.0/n1.part"
    late_part = json.loads(late_file.read_bytes())
    cpu_s, peak_mib = merged(store)
    what = f"Merging, storing and rendering {NODES:,} nodes of 8 GPUs"
    yield Row(what, f"{figure(cpu_s)} s of CPU", "", "", f"≤ {MAX_CPU_S} s", cpu_s <= MAX_CPU_S)
    ours = f"{peak_mib:,.0f} MiB"
    yield Row("Its peak memory", ours, "", "", f"≤ {MAX_MIB} MiB", peak_mib <= MAX_MIB)
    sizes = [file.stat().st_size for file in (store / "c").rglob("*") if file.is_file()]
    ours = f"{len(sizes)}, of {sum(sizes) / 2**20:.0f} MiB"
    yield Row("Files that it leaves in the store", ours, "", "", "≤ 4", len(sizes) <= 4)
    late_file.parent.mkdir()
    late_file.write_bytes(to_json(late_part | {"updated_at": late_part["updated_at"] + 1}))
    cpu_s, peak_mib = merged(store)
    yield Row("Merging it again, for a late part", f"{figure(cpu_s)} s of CPU, {peak_mib:,.0f} MiB")
