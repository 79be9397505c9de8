"""What finding and noting a run's earlier runs costs, with the files in the kernel's cache."""

import itertools
import json
import os
import time

from benchmarks.measuring import Row, compared, medians
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.store import recent
from gpu_metrics.store.layout import UserFolder
from tests import scenes
from tests.scenes import HOUR, JULY_1

FEW, MANY, TASKS = 100, 100_000, 10_000
_LATER = itertools.count(JULY_1 + 100 * HOUR)


def later(summary, **job):
    start = next(_LATER)
    return summary | {
        "job": summary["job"] | {"display_id": str(start), "start": to_rfc3339(start), **job}
    }


def fill(root, job_count, gpu_count=4):
    """One user's folder, with a full list of names. Only the runs that get read have files."""
    gpus = [scenes.training(seed) for seed in range(4)]
    for n in range(1, recent.SHOWN_RUNS + 1):
        details = {"uid": os.getuid(), "job": {"id": str(n)}, "start": JULY_1 + n * HOUR}
        summary = scenes.store(root, *[gpus] * (gpu_count // 4), **details).summary
    user = UserFolder(Settings(store=root).store_for_reading(), "c", os.getuid())
    for n in range(recent.SHOWN_RUNS + 1, job_count + 1):
        (user.path / str(n)).mkdir()
    file = user.path / "recent.json"
    listed = json.loads(file.read_text())
    others = [{"display_id": "123456", "start": JULY_1}] * recent.JOBS_PER_SERIES
    listed["series"] |= {f"{n:016x}": others for n in range(recent.MOST_SERIES - 2)}
    file.write_bytes(to_json(listed))
    return user, summary


def timer(user, summary, ids=dict):
    """It is noted under another name, so that the next try finds the same runs."""

    def finish_s():
        run = later(summary, **ids())
        began_s = time.perf_counter()
        found = recent.earlier_runs_of(user, run)
        recent.note_run(user, run | {"job": run["job"] | {"name": "job0"}})
        assert len(found) == recent.SHOWN_RUNS
        return 1000 * (time.perf_counter() - began_s)

    return finish_s


def rows(folder):
    few, many = fill(folder / "few", FEW), fill(folder / "many", MANY)
    times_ms = medians(31, timer(*many), timer(*few))
    yield compared(f"Earlier runs, among {MANY:,} of one user's", *times_ms, f"{FEW}", "ms", 1.2)

    indexes = itertools.count()
    task = timer(*many, lambda: {"display_id": f"{MANY + 1}_{next(indexes)}"})
    (first_ms,) = medians(31, task)
    for n in range(TASKS):
        (many[0].path / f"{MANY + 1}_{n}").symlink_to(str(n))
    (last_ms,) = medians(31, task)
    what = f"The same, in an array of {TASKS:,} tasks"
    yield compared(what, last_ms, first_ms, "its first tasks", "ms", 1.2)

    (wide_ms,) = medians(3, timer(*fill(folder / "wide", FEW, gpu_count=2048)))
    yield Row("The same, beside three runs of 2,048 GPUs", f"{wide_ms:.0f} ms")
    size_kib = (many[0].path / "recent.json").stat().st_size / 1024
    yield Row("A user's list of recent jobs, when full", f"{size_kib:.0f} KiB")
