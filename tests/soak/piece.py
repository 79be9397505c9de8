"""Runs one piece of the soak on a cluster of its own, and saves all that the checks need."""

import itertools
import json
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from gpu_metrics.store.claim import STALE_AFTER_S
from tests.cluster import wait_until
from tests.soak import evidence
from tests.soak.faults import Faults
from tests.soak.jobs import EVERY_KIND, KINDS, plan
from tests.soak.site import EXPORT, HOSTS, SoakCluster

# The timer's period is 5 minutes on each host, which would be once in a piece.
SWEEP_EVERY_S = 10
# With no job beginning or ending for so long, the rest are left for the checks to name.
STUCK_AFTER_S = 300


def run_piece(seed, job_count, folder, image, *, at_once=24, pace=1.0, kinds=None):
    """A piece with an even seed is on a site with Types, shards, MPS and MIG slices."""
    is_sharing = seed % 2 == 0
    submissions = plan(seed, job_count, kinds or (EVERY_KIND if is_sharing else KINDS))
    with SoakCluster(job_count, image, is_sharing) as cluster:
        cluster.set_up()
        faults = Faults(cluster, seed, pace)
        with faults.raging():
            _Feeder(cluster, at_once).feed(submissions)
        aged_claims = _let_settle(cluster)
        notes = {
            "seed": seed,
            "submissions": submissions,
            "faults": faults.done,
            "aged_claims": aged_claims,
        }
        evidence.save(cluster, folder)
        (folder / "piece.json").write_text(json.dumps(notes, indent=1))


class _Feeder:
    """Acts as the users, the administrator who suspends a job, and the timer."""

    def __init__(self, cluster, at_once):
        self._cluster, self._at_once = cluster, at_once
        self._commands = []
        self._sweepers = itertools.cycle(HOSTS)
        self._swept_at = time.monotonic()

    def feed(self, submissions):
        waiting, queued, changed_at = list(submissions), None, time.monotonic()
        while waiting or queued or self._commands:
            time.sleep(1)
            self._commands = [each for each in self._commands if each.poll() is None]
            self._suspend_those_that_ask()
            self._sweep_if_due()
            listed = self._cluster.attempt("squeue -hr -o '%i %T'")
            if listed.returncode == 0:
                if listed.stdout != queued:
                    queued, changed_at = listed.stdout, time.monotonic()
                room = self._room(queued.count("\n"))
                while waiting and room > 0:
                    submission = waiting.pop(0)
                    self._start(submission.command, submission.user)
                    room -= submission.kind.jobs
            if time.monotonic() > changed_at + STUCK_AFTER_S:
                return

    def _room(self, queued_count):
        """These nodes have no cores of their own. On crowded ones, jobs would end unmeasured."""
        runnable = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0])
        is_crowded = runnable > 4 * os.cpu_count()
        return min((self._at_once // 3 if is_crowded else self._at_once) - queued_count, 3)

    def _start(self, command, user="root", host="login"):
        logged = f"exec >>typed.log 2>&1; {command}"
        self._commands.append(self._cluster.spawn(logged, user, host))

    def _suspend_those_that_ask(self):
        for request in self._cluster.path("/home").glob("*/suspend.*"):
            request.unlink()
            job, home = request.suffix[1:], f"/home/{request.parent.name}"
            resume = f"scontrol resume {job} || ! squeue -h -t S -o %A | grep -qx {job}"
            self._start(
                f"scontrol suspend {job}; sleep 3; until {resume}; do sleep 1; done; "
                f"touch {home}/end.{job}"
            )

    def _sweep_if_due(self):
        if time.monotonic() > self._swept_at + SWEEP_EVERY_S:
            self._swept_at = time.monotonic()
            # In a process group of its own, as under systemd.
            self._start("setsid -w gpu-metrics sweep --timer", host=next(self._sweepers))


def _let_settle(cluster):
    """Does only what time and the timer would. Returns how many claims it aged."""
    # What does not come about is for the checks to name.
    with suppress(AssertionError):
        wait_until(lambda: not _unaccounted(cluster), "accounting to catch up")
    aged_claims = 0

    def is_swept():
        nonlocal aged_claims
        with suppress(AssertionError):
            cluster.wait_for_our_processes()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        hosts = {"login", *evidence.queued_runs(cluster)}
        sweeps = [cluster.spawn("gpu-metrics sweep", host=host, **quiet) for host in hosts]
        statuses = [sweep.wait() for sweep in sweeps]
        if not (any(statuses) or evidence.left_behind(cluster)):
            return True
        aged_claims += _age_claims(cluster)
        return False

    with suppress(AssertionError):
        wait_until(is_swept, "the sweeps to succeed")
    return aged_claims


def _age_claims(cluster):
    """A claim that a dead holder left on another host lapses only after 15 minutes."""
    long_ago, aged = time.time() - STALE_AFTER_S - 1, 0
    for claim in cluster.path(EXPORT).glob("*/*/open/*/claim-*"):
        aged += claim.stat().st_mtime > long_ago
        with suppress(FileNotFoundError):
            holder = json.loads((claim / "holder").read_text())
            (claim / "holder").write_text(json.dumps(holder | {"taken_at": long_ago}))
        os.utime(claim, (long_ago, long_ago))
    return aged


def _unaccounted(cluster):
    rows = cluster.run("sacct -anPX -S now-1days -o JobIDRaw,End").splitlines()
    last_ends = dict(row.split("|") for row in rows).values()
    return "Unknown" in last_ends or "DBD Agent queue size: 0" not in cluster.run("sdiag")
