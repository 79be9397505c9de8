"""A store before and after packing, with the files in the kernel's cache."""

import getpass
import os
import random
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from benchmarks.measuring import Row, compared, figure, medians, wall_s
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.packing import pack_old_runs, unpack_all_runs
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.store.packing import MOST_RUNS
from tests import scenes

RUNS, USERS, DAYS = 10_000, 50, 120
# 2025-01-01 in UTC.
FIRST_START = 1_735_689_600


def fill(folder):
    """Copies of one job. The caller has all of one pack; the nth other user has 1/n of a share.

    Returns the id of a job in that full pack.
    """
    summary = scenes.store(folder / "sample", [scenes.training(0)], uid=os.getuid()).summary
    (sample,) = (folder / "sample").glob("c/*/7/*")
    others = range(1, USERS)
    ranks = random.Random(0).choices(others, [1 / rank for rank in others], k=RUNS)
    ranks[: MOST_RUNS * 5 // 4] = [
        rank if number % 5 == 0 else 0 for number, rank in enumerate(ranks[: MOST_RUNS * 5 // 4])
    ]
    for number, rank in enumerate(ranks):
        job_id, uid = str(number + 1), os.getuid() + rank
        start = FIRST_START + number * DAYS * 86400 // RUNS
        run = folder / f"store/c/{uid}/{job_id}/0-{start}"
        shutil.copytree(sample, run)
        times = {"submit": start, "start": start, "end": start + 6 * scenes.HOUR}
        summary["job"] |= {name: to_rfc3339(at) for name, at in times.items()}
        summary["job"] |= {"id": job_id, "display_id": job_id, "uid": uid}
        (run / "summary.json").write_bytes(to_json(summary))
    return str(MOST_RUNS)


def show_timer(store, job_id):
    config = store.with_suffix(".yaml")
    config.write_text(f"store: {store}\nreaders: everyone\n")
    # No Slurm on PATH: sacct's own time is not ours.
    environ = {"GPU_METRICS_CONFIG": str(config), "HOME": str(store.parent), "PATH": "/nowhere"}
    command = [Path(sys.executable).with_name("gpu-metrics"), "show", job_id]
    return partial(wall_s, command, env=environ, stderr=subprocess.DEVNULL)


def inodes_and_mib(store):
    statuses = [path.lstat() for path in store.rglob("*")]
    return len(statuses), sum(status.st_blocks for status in statuses) / 2048


def runs_per_cpu_s(work):
    began_s = time.process_time()
    assert work() == RUNS
    return f"{figure(RUNS / (time.process_time() - began_s))} runs a second of CPU"


def rows(folder):
    job_id, store = fill(folder), folder / "store"
    shutil.copytree(store, folder / "folders", copy_function=os.link)
    settings = Settings(
        store=store, state_dir=folder / "state", store_user=getpass.getuser(), pack_after_s=86400
    )
    inodes_before, mib_before = inodes_and_mib(store)
    yield Row("Packing", runs_per_cpu_s(lambda: pack_old_runs(settings, "c", sys.exit)))

    inodes, mib = inodes_and_mib(store)
    yield Row(
        f"Inodes of {RUNS:,} packed runs, of {USERS} users in {DAYS} days",
        f"{inodes:,}",
        f"in folders: {inodes_before:,}",
        f"1 for {RUNS / inodes:.0f} runs",
        "≤ 1 for 20 runs",
        inodes * 20 <= RUNS,
    )
    yield Row("Their space", f"{figure(mib)} MiB", f"in folders: {figure(mib_before)} MiB")

    os.sync()
    seconds = medians(15, show_timer(store, job_id), show_timer(folder / "folders", job_id))
    yield compared(f"`show` of a run in a pack of {MOST_RUNS:,}", *seconds, "in its folder", "s", 2)
    yield Row("Unpacking", runs_per_cpu_s(lambda: unpack_all_runs(settings, "c", sys.exit)))
