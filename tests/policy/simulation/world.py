"""Runs real passes over made-up jobs. It is their clock, scheduler, store and mail, all faulty."""

import pickle
from collections import Counter
from dataclasses import replace
from pathlib import Path

from gpu_metrics.base.errors import Failure
from gpu_metrics.model.keep import Keep, grant_for
from gpu_metrics.policy.case import case_name
from gpu_metrics.policy.decision import Rules
from gpu_metrics.policy.messenger import Delivery
from gpu_metrics.policy.one_pass import Pass
from gpu_metrics.policy.settings import Exempt, Policy
from gpu_metrics.schedulers.control import RunningJob
from tests.policy.simulation.history import (
    BEGINS_AT,
    MINUTE,
    STORM_ENDS_AT,
    Terms,
    random_terms,
)

CALM = Terms(True, 10 * MINUTE, 20 * MINUTE, 0, MINUTE, None, 1000)
SOUND = {"faults": [], "xid_errors": None, "ecc_uncorrected": 0, "estimated": {}, "uuid": "GPU-0"}
SOUND |= {"unavailable": {}, "util_mean_pct": 50, "sharing": "none", "fraction": 1}
IDLE_IN = ("idle", "suspended")


class Killed(BaseException):
    pass


class World:
    cluster = "c"

    def __init__(self, dice, histories):
        self.dice, self.histories = dice, histories
        self.now = self._booted_at = BEGINS_AT
        self._host_offset_s = 0
        self._terms = random_terms(dice)
        self._runs, self._cases, self._grants, self._passes = {}, {}, {}, {}
        self._touch_count = 0
        self.mishaps = Counter()
        self.overfull_passes = 0

    def run(self):
        while self.now < STORM_ENDS_AT:
            is_late = self._befalls("late pass", 0.1)
            self.now += (
                self.dice.uniform(10, 60) * MINUTE if is_late else self.dice.uniform(20, 480)
            )
            if self._befalls("reboot", 0.01):
                self._booted_at = self.now - 1
            if self._befalls("clock step", 0.3 if self._host_offset_s else 0.01):
                step_s = self.dice.choice([-3600, -60, -20, 20, 60, 3600])
                self._host_offset_s = 0 if self._host_offset_s else step_s
            if self._befalls("new policy", 0.04):
                self._terms = random_terms(self.dice)
            self._make_pass(dry_run=self._befalls("dry run", 0.05))
        self._terms, self._host_offset_s = CALM, 0
        for _ in range(8):
            self.now += 30 * MINUTE
            self._make_pass(dry_run=False)

    def _make_pass(self, dry_run):
        terms, self._touch_count = self._terms, 0
        self._in_force = replace(terms, enforce=terms.enforce and not dry_run)
        rules = Rules(terms.warn_s, terms.cancel_s, terms.grace_s)
        if terms.signal_wait_s:
            rules = rules._replace(signal="USR1", signal_wait_s=terms.signal_wait_s)
        if terms.hung_s:
            warn_s, cancel_s = terms.hung_s
            rules = rules._replace(hung_warn_after_s=warn_s, hung_cancel_after_s=cancel_s)
        policy = Policy(Path(), terms.enforce, terms.max_cancels, rules={(None, False): rules})
        policy = policy._replace(exempt=Exempt(accounts=frozenset({"ops"})))
        try:
            Pass(policy, self, self, self, lambda *_: None, dry_run=dry_run).run()
        except (Killed, Failure, OSError):
            self.mishaps["pass cut short"] += 1
        self.overfull_passes += self._touch_count > terms.max_cancels

    def _befalls(self, mishap, chance):
        does = self.now < STORM_ENDS_AT and self.dice.random() < chance
        self.mishaps[mishap] += does
        return does

    def _risk(self, what, error=Failure):
        """Before each write and each call."""
        if self._befalls("kill", 0.01):
            raise Killed
        if self._befalls("delay", 0.01):
            self.now += self.dice.uniform(1, 100)
        if self._befalls(f"{what} failed", 0.03):
            raise error(what)

    # The clock

    def time(self):
        return self.now + self._host_offset_s

    def monotonic(self):
        return self.now - self._booted_at

    def boot_id(self):
        return str(self._booted_at)

    # The scheduler

    def running_jobs(self):
        self._risk("listing")
        return [self._job(run) for run in self.histories if self._is_running(run)]

    def _is_running(self, run):
        return run.start <= self.now < run.end and not run.cancels

    def _job(self, run):
        keep = run.keep if run.keep and run.keep[0] <= self.now else None
        job = RunningJob(
            *("slurm", "c", run.id, run.id, 1000 + int(run.id) % 7, "ana", run.start),
            nodes=[f"n{number}" for number in range(len(run.nodes))],
            gpu_count=len(run.nodes) * run.gpus_per_node,
            restart=run.restart,
            account="ops" if run.is_exempt else "lab",
            state="SUSPENDED" if run.state_at(self.now) == "suspended" else "RUNNING",
            suspended_s=run.suspended_s(run.start, self.now),
            keep=keep and Keep(keep[1] - keep[0], keep[0]),
        )
        self._runs[job.key] = run
        return job

    def look_up(self, job):
        self._risk("look-up")
        run = self._runs[job.key]
        return self._job(run) if self._is_running(run) else None

    def signal(self, job, signal_name, notice):
        self._touch(job, self._runs[job.key].signals)

    def cancel(self, job, notice):
        self._touch(job, self._runs[job.key].cancels)

    def _touch(self, job, record):
        if self._befalls("cancel failed", 0.05):
            raise Failure("refused")
        record.append((self.now, self._in_force))
        self._touch_count += 1

    def parts_of(self, job):
        if self._befalls("reading failed", 0.01):
            raise OSError("store")
        run = self._runs[job.key]
        parts = (self._part(job, run, number) for number in range(len(run.nodes)))
        return [part for part in parts if part]

    def _part(self, job, run, number):
        node = run.nodes[number]
        # The file system's cache adds to its age.
        at = self.now - self.dice.random() * 60
        at = node.silent[0] - 45 if node.silent[0] <= self.now < node.silent[1] else at
        at -= (at - node.phase_s) % 45
        is_haunted = self.now < run.haunted_until
        start = run.start - 9000 if is_haunted else run.start
        if at < start:
            return None
        flaw = node.flaw if at >= node.flawed_from else None
        age_s, gpus = at - start, []
        for index in range(run.gpus_per_node):
            is_last = (number, index) == (len(run.nodes) - 1, run.gpus_per_node - 1)
            idle = run.spell_around(at, IDLE_IN if is_last else (*IDLE_IN, "partial", "stalled"))
            tail_s = age_s if is_haunted or flaw == "blind" else at - idle[0] if idle else 0
            gpu = {"figures": SOUND | {"idle_tail_s": tail_s}, "last_reading_s": age_s}
            gpu["stalls"] = None
            if is_last and not tail_s and (stall := run.spell_around(at, ("stalled",))):
                gpu["stalls"] = {"spells_s": [[stall[0] - start, age_s]], "is_under_way": True}
                gpu["stalls"] |= {"least_s": 300, "unlisted_s": 0, "util_pct": 100}
            gpus.append(gpu)
        idle_s = min(gpu["figures"]["idle_tail_s"] for gpu in gpus)
        return {
            "job": {"id": job.id, "uid": job.uid, "restart": 0 if is_haunted else job.restart},
            "node": job.nodes[number],
            **dict.fromkeys(("simulated", "final", "outlived_job"), False),
            **dict.fromkeys(("started_at", "measured_from"), start + node.skew_s),
            "updated_at": at + node.skew_s,
            "clock_step_s": 30 if flaw == "step" else None,
            "gpus": gpus,
            "host": {"transfers_s": []},
            "idle": {"spells_s": [[age_s - idle_s, age_s]], "is_under_way": idle_s >= 5},
            "notes": ["GPU-0: part of the time is not measured"] if flaw == "blind" else [],
        }

    # The mail

    def deliver(self, messages):
        deliveries = []
        for job, notice, *_ in messages:
            try:
                self._risk("mail")
            except Failure:
                deliveries.append(Delivery([], ["no route"]))
                continue
            deliveries.append(Delivery(["ana"], []))
            if notice["stage"] == "warned":
                promised_at = notice["cancel_at"] and notice["cancel_at"] - self._host_offset_s
                warning = (self.now, self._in_force, notice["cause"], promised_at)
                self._runs[job.key].warnings.append(warning)
        return deliveries

    # The store

    def has_turn(self):
        return True

    def last_pass(self, *, dry_run):
        return self._passes.get(dry_run)

    def note_pass(self, this, *, dry_run):
        self._risk("writing", OSError)
        self._passes[dry_run] = this

    def running_names(self):
        return list(self._cases)

    def name_of(self, case):
        return case_name(case["job"])

    def read(self, name):
        return pickle.loads(self._cases[name])

    def save(self, case):
        self._risk("writing", OSError)
        self._cases[self.name_of(case)] = pickle.dumps(case)

    def close(self, name):
        del self._cases[name]

    def grant_of(self, job, limit_s, now):
        earlier = self._grants.get(job.key)
        grant = grant_for(job.keep, earlier, job_start=job.start, now=now, limit_s=limit_s)
        self._grants[job.key] = grant
        return grant

    def post(self, job, notice):
        if notice and notice["stage"] != "warned":
            self._risk("writing", OSError)

    def tidy(self, running, retention_s):
        pass
