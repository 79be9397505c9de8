"""The served pages, for an ordinary user with many runs. The files are in the kernel's cache."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time

from benchmarks.measuring import PROGRAMS, Row, figure
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import to_rfc3339
from gpu_metrics.query.listing.cache import leave_entries
from gpu_metrics.store.layout import UserFolder
from tests import scenes

HER_UID = 61_000
HER_RUNS, OTHER_USERS, RUNS_OF_EACH = 10_000, 90, 1000
YEAR_S = 365 * 86400


class Store:
    """Copies of one job of 4 GPUs. Each of hers has its own id and times, spread over a year."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "store"
        gpus = [scenes.training(seed, level=55, idle_start_s=3000) for seed in range(4)]
        self.summary = scenes.store(folder / "sample", gpus, uid=HER_UID).summary
        (self.sample,) = (folder / "sample").glob("c/*/7/*")
        self.root.mkdir()
        (folder / "config.yaml").write_text(f"store: {self.root}\n")
        (folder / "home").mkdir()
        os.chown(folder / "home", HER_UID, HER_UID)

    def add(self, uid, numbers):
        user = UserFolder(Settings(store=self.root).store_spec(), "c", uid)
        user.prepare()
        job, first = self.summary["job"], None
        for number in numbers:
            start = int(time.time() - YEAR_S * (1 - number % (HER_RUNS + 2) / (HER_RUNS + 20)))
            run = user.path / f"{number}/0-{start}"
            run.mkdir(parents=True)
            if first and uid != HER_UID:
                # She cannot open it, so it need not take room.
                os.link(first / "summary.json", run / "summary.json")
                continue
            first, ended = run, to_rfc3339(start + job["held_s"])
            job |= {"id": str(number), "display_id": str(number), "uid": uid, "end": ended}
            job |= dict.fromkeys(("submit", "start"), to_rfc3339(start))
            (run / "summary.json").write_bytes(to_json(self.summary | {"updated_at": ended}))
            os.link(self.sample / "parts.json.gz", run / "parts.json.gz")

    def requests(self, *paths):
        """In a new process of hers: the seconds to load the program, and those of each request."""
        # No Slurm on PATH: sacct's own time is not ours.
        environ = {"HOME": str(self.folder / "home"), "PATH": "/nowhere"}
        environ["GPU_METRICS_CONFIG"] = str(self.folder / "config.yaml")
        command = [sys.executable, PROGRAMS / "web_requests.py", *paths]
        her = {"user": HER_UID, "group": HER_UID, "extra_groups": []}
        return json.loads(subprocess.check_output(command, env=environ, cwd="/", **her))


def rows(folder):
    """As root, who can become her."""
    folder.chmod(0o755)
    folder = folder / "web"
    folder.mkdir()
    store = Store(folder)
    store.add(HER_UID, range(1, HER_RUNS + 1))
    for other in range(1, OTHER_USERS + 1):
        first = HER_RUNS + other * RUNS_OF_EACH
        store.add(HER_UID + other, range(first, first + RUNS_OF_EACH))
    os.sync()

    unswept = store.requests("/")
    shutil.rmtree(folder / "home/.cache")
    leave_entries(Settings(store=store.root).store_spec(), "c")
    ever = store.requests("/")
    assert f"{HER_RUNS:,} runs" in ever["pages"][0]
    assert ever["pages"] == unswept["pages"]
    size = f"{HER_RUNS:,} runs in a store of {HER_RUNS + OTHER_USERS * RUNS_OF_EACH:,}"
    yield _row(f"The list of her {size}, on her first visit ever", ever["request_s"], 1)
    yield _row("That visit, if `sweep` has left her no copy of the list", unswept["request_s"], 1)
    for what, path, at_most_s in (
        ("The list", "/", 1),
        ("A search, sorted, on page 200", "/?q=train&sort=unused&page=200", 1),
        ("A job's page", f"/jobs/{HER_RUNS // 2}", 0.5),
    ):
        tries = [store.requests(path, path, path) for _ in range(3)]
        load_s = statistics.median(each["load_s"] for each in tries)
        firsts = [each["request_s"][0] for each in tries]
        beside = f"after {figure(load_s)} s to load the program"
        yield _row(f"{what}, as a process's first request", firsts, at_most_s, beside)
        later = [seconds for each in tries for seconds in each["request_s"][1:]]
        yield _row(f"{what}, as a later request", later, at_most_s)
    store.add(HER_UID, [HER_RUNS + 1])
    after = store.requests("/")
    assert f"{HER_RUNS + 1:,} runs" in after["pages"][0]
    yield _row("The list, as a first request just after a job has ended", after["request_s"], 1)
    shutil.rmtree(folder)


def _row(what, seconds, at_most_s, beside=""):
    median_s = statistics.median(seconds)
    target = f"≤ {at_most_s:g} s"
    return Row(what, f"{figure(median_s)} s", beside, target=target, is_met=median_s <= at_most_s)
