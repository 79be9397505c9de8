"""Merging, storing and rendering a job of thousands of nodes, each with eight full timelines."""

import os
import random
import sys
import time

from benchmarks.measuring import PROGRAMS, Row, compared
from gpu_metrics.base.files import to_json
from tests import scenes

NODES = (410, 4096)
# 254 of a timeline's 256 steps.
HELD_S = 9 * scenes.HOUR


def write_parts(store, node_count):
    dice = random.Random(0)
    kinds = [scenes.training(seed, held_s=HELD_S, noise=8) for seed in range(97)]
    for made, _ in kinds:
        # Memory that never rests, which is the dearest to hold.
        steps = made["timeline"]["mem_used_mib"]
        steps[:] = [round(mib - dice.uniform(0, 9000), 1) for mib in steps]
    open_run = store / f"c/{os.getuid()}/open/7.0"
    open_run.mkdir(parents=True)
    for number in range(node_count):
        (part,), _ = scenes.run_of([dice.choice(kinds) for _ in range(8)])
        part["node"], part["job"]["nodes"] = f"n{number}", f"n[0-{node_count - 1}]"
        for index, gpu in enumerate(part["gpus"]):
            gpu["figures"]["uuid"] = f"GPU-{number:04x}{index:04x}-0000-0000-0000-000000000000"
        (open_run / f"n{number}.part").write_bytes(to_json(part))


def rows(folder):
    seconds = []
    for node_count in NODES:
        store = folder / f"{node_count}/store"
        write_parts(store, node_count)
        command = [sys.executable, str(PROGRAMS / "merge_wide.py"), str(store), str(node_count)]
        began_s = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
        seconds.append(time.perf_counter() - began_s)
        assert status == 0
    what = f"Merging and rendering {NODES[1]:,} nodes of 8 GPUs"
    yield compared(what, seconds[1], seconds[0], f"{NODES[0]} nodes", "s", 12)
    peak_mib = usage.ru_maxrss / 1024
    yield Row("Its peak memory", f"{peak_mib:,.0f} MiB", "", "", "< 1,024 MiB", peak_mib < 1024)
    sizes = [file.stat().st_size for file in store.rglob("*") if file.is_file()]
    ours = f"{len(sizes)}, of {sum(sizes) / 2**20:.0f} MiB"
    yield Row("Files that it leaves in the store", ours, "", "", "≤ 4", len(sizes) <= 4)
