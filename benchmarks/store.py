"""`show` and `jobs` on stores of several sizes, with the files in the kernel's cache."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.measuring import Row, compared, medians, wall_s
from gpu_metrics.base.files import to_json
from tests import scenes

USERS = 100
SIZES = (100, 10_000, 100_000)
GPUS_PER_JOB = 4


def fill(folder, job_count):
    """Copies of one job, each with its own id and owner. Returns the commands' environment."""
    folder.mkdir()
    gpus = [scenes.training(seed) for seed in range(GPUS_PER_JOB)]
    summary = scenes.store(folder / "sample", gpus, uid=os.getuid()).summary
    (sample,) = (folder / "sample").glob("c/*/7/*")
    for number in range(job_count):
        uid = os.getuid() + number % USERS
        run = folder / f"store/c/{uid}/{number + 1}/{sample.name}"
        run.mkdir(parents=True)
        summary["job"] |= {"id": str(number + 1), "display_id": str(number + 1)}
        summary["job"] |= {"uid": uid, "user": f"user{uid}"}
        (run / "summary.json").write_bytes(to_json(summary))
        if number == 0:
            for name in ("parts.json.gz", "report.txt"):
                os.link(sample / name, run / name)
    (folder / "config.yaml").write_text(f"store: {folder}/store\nreaders: everyone\n")
    # No Slurm on PATH: sacct's own time is not ours.
    return {
        "GPU_METRICS_CONFIG": str(folder / "config.yaml"),
        "HOME": str(folder),
        "PATH": "/nowhere",
    }


def rows(folder):
    few, some, many = (fill(folder / str(size), size) for size in SIZES)
    os.sync()
    program = Path(sys.executable).with_name("gpu-metrics")

    def timed(environ, *arguments):
        return partial(wall_s, [program, *arguments], env=environ, stderr=subprocess.DEVNULL)

    seconds = medians(15, timed(many, "show", "1"), timed(few, "show", "1"))
    yield compared(f"`show`, with {SIZES[2]:,} jobs stored", *seconds, f"{SIZES[0]} jobs", "s", 1.2)

    roll_up = ("jobs", "--all-users", "--by", "user", "--since", "2025-01-01")
    printed = subprocess.run([program, *roll_up, "--format=json"], env=some, capture_output=True)
    assert [row["jobs"] for row in json.loads(printed.stdout)] == [SIZES[1] // USERS] * USERS
    seconds = medians(3, timed(many, *roll_up), timed(some, *roll_up))
    what = f"`jobs --all-users --by user` over {SIZES[2]:,} jobs"
    yield compared(what, *seconds, f"{SIZES[1]:,} jobs", "s", 12)

    (sample,) = (folder / "100/sample").glob("c/*/7/*")
    kib = sum(file.stat().st_size for file in sample.iterdir()) / 1024
    yield Row(f"A stored job of {GPUS_PER_JOB} GPUs and 6 hours", f"{kib:.0f} KiB")
