"""One pass of the policy over many running jobs, with the store in the kernel's cache.

All of our code runs, from reading squeue's text to writing mails in a folder. Slurm's commands
are answered in this process, so the controller's own time is left out.
"""

import os
import subprocess
import time
from collections import Counter
from unittest.mock import patch

from benchmarks.measuring import Row
from gpu_metrics.base import clock
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.policy import messenger
from gpu_metrics.policy.casebook import Casebook
from gpu_metrics.policy.mailer import Mailer
from gpu_metrics.policy.one_pass import Pass
from gpu_metrics.policy.settings import parse_policy
from gpu_metrics.schedulers.slurm import control, installed
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun
from tests import scenes
from tests.clock import FakeClock

JOB_COUNT, FEW_JOBS, IDLE_JOBS = 5_000, 50, 20
USERS, GPUS_PER_JOB, AGE_S = 200, 4, 6 * scenes.HOUR
TARGET_S = 10


def fill(settings, job_count):
    """Copies of two jobs, of which the first few are idle. Returns squeue's rows."""
    busy = [scenes.training(seed) for seed in range(GPUS_PER_JOB)]
    idle = [scenes.gpu((AGE_S, 0, 68, 0))] * GPUS_PER_JOB
    parts = []
    for gpus, spells_s in ((busy, []), (idle, [[0, AGE_S]])):
        (part,), _ = scenes.run_of(gpus, final=False, hosts=[scenes.host(AGE_S)])
        part["idle"] = {"spells_s": spells_s, "unlisted_max_s": 0, "is_under_way": bool(spells_s)}
        parts.append(part)
    squeue_rows = []
    for number in range(job_count):
        part, job_id, uid = parts[number < IDLE_JOBS], str(number + 1), 1000 + number % USERS
        part["job"] |= {"id": job_id, "uid": uid}
        OpenRun.of(part["job"], settings.store_spec()).put("n0", CHECKPOINT, to_json(part))
        row = {"JobID": job_id, "JobArrayID": job_id, "UserID": uid, "UserName": f"user{uid}"}
        row |= {"RestartCnt": 0, "State": "RUNNING", "BatchFlag": 1, "NodeList": "n0"}
        row |= {"StartTime": scenes.JULY_1, "SubmitTime": scenes.JULY_1, "TimeUsed": "6:00:00"}
        squeue_rows.append(row | {"tres-alloc": f"cpu=8,gres/gpu={GPUS_PER_JOB}"})
    return squeue_rows


def timed_pass(folder, job_count):
    """Its wall time, its CPU time, and its calls to Slurm by program."""
    (folder / "store").mkdir(parents=True)
    settings = Settings(folder / "config.yaml", store=folder / "store", state_dir=folder / "state")
    settings = settings._replace(store_user=user_name(os.getuid()))
    policy = parse_policy(b"enforce: true\ncancel_after: 2h\n", folder / "policy.yaml")
    squeue_rows, calls, events = fill(settings, job_count), Counter(), Counter()

    def slurm(command, environ, timeout_s):
        calls[command[0]] += 1
        lines = []
        if command[0] == "squeue":
            (form,) = (word for word in command if word.startswith("--Format="))
            columns = [column.split(":", 1) for column in form.partition("=")[2].split(",")]
            for row in squeue_rows:
                lines.append("".join(f"{row.get(name, '(null)')}{end}" for name, end in columns))
        return subprocess.CompletedProcess(command, 0, "\n".join([*lines, ""]).encode(), b"")

    with (
        patch.object(commands, "spawn", slurm),
        patch.object(installed, "local_cluster", lambda: "c"),
        patch.object(clock, "source", FakeClock(scenes.JULY_1 + AGE_S)),
        patch.object(messenger, "Mailer", lambda site: Mailer(site, folder / "mail")),
    ):
        began_s, began_cpu_s = time.perf_counter(), time.process_time()
        scheduler, book = control.SlurmControl(settings), Casebook(settings.store_spec(), "c")
        teller = messenger.Messenger(settings, policy, scheduler)
        with book.turn():
            note = lambda _, event: events.update([event["action"]])  # noqa: E731
            one = Pass(policy, scheduler, book, teller, note, dry_run=False)
            one.run()
        times_s = time.perf_counter() - began_s, time.process_time() - began_cpu_s
    assert (events, one.tally.job_count) == ({"warned": IDLE_JOBS}, job_count)
    assert not one.tally.left_alone
    return *times_s, calls


def rows(folder):
    *_, few_calls = timed_pass(folder / "few", FEW_JOBS)
    wall_s, cpu_s, calls = timed_pass(folder / "many", JOB_COUNT)
    yield Row(
        f"A pass of the policy over {JOB_COUNT:,} jobs of {GPUS_PER_JOB} GPUs, warning {IDLE_JOBS}",
        f"{wall_s:.1f} s, with {cpu_s:.1f} s of CPU",
        target=f"≤ {TARGET_S} s",
        is_met=wall_s <= TARGET_S,
    )
    yield Row(
        "Its calls to Slurm",
        f"{calls['squeue']} to list them, {calls['scontrol'] / IDLE_JOBS:g} for each warning",
        f"{FEW_JOBS} jobs: {few_calls.total()} in all",
        f"{calls.total()} in all",
        "the same",
        calls == few_calls,
    )
