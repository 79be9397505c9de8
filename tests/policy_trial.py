"""A mixed set of jobs meets the policy. Each scheduler's test starts the jobs, and gives this them.

A sampler copies its checkpoint to the store every 45 s. Unless `hurries` is off, the trial makes
that copy for it before each pass.
"""

import json
import re

from tests.cluster import wait_until
from tests.mail_hosts import body

POLICY = """
enforce: true
start_grace: 0
warn_after: 1s
cancel_after: 4s
signal: USR1
signal_wait: 1s
"""
STAY = "while :; do sleep 0.5; done"
# By the part that each plays. A name that begins with "idle" is to be cancelled.
SCRIPTS = {
    "busy": "gpu-load 999 80",
    "idle": f"trap 'echo got the signal' USR1; {STAY}",
    "saving": f"trap 'echo saved; exit 0' USR1; {STAY}",
    "kept": STAY,
    "exempt": STAY,
    "half": "gpu-load 999 80,0",
    "resuming": "until [ -e resume ]; do sleep 0.2; done; gpu-load 999 80",
}


class Trial:
    """`jobs` has each one's display id by its part. A subclass reaches the scheduler."""

    scheduler = ""

    def __init__(self, jobs, *, hurries):
        self.jobs, self._hurries = jobs, hurries
        self.idle = [name for name in jobs if name.startswith("idle")]

    def play(self):
        wait_until(lambda: self._have_figures(self.jobs), "every job's figures")
        working = [name for name in self.jobs if name.startswith(("busy", "half"))]
        wait_until(lambda: self._are_at_work(working), "the loads")
        self.as_owner(f"gpu-metrics keep {self.jobs['kept']} --for 1h --reason 'loading, <b>'")

        # So that one pass warns them all, and none is due to end before the owner has looked.
        warned = [*self.idle, "saving", "resuming"]
        wait_until(lambda: self._have_idled(warned), "the idle time")
        self._pass(self.jobs)
        assert all(self._actions()[name] == ["warned"] for name in warned), self._actions()
        shown = " ".join(self.as_owner(f"gpu-metrics show {self.jobs['idle']}").split())
        assert re.search("policy has warned the job, and may cancel it (in|at any)", shown), shown

        self.as_owner("touch resume")
        wait_until(lambda: self._are_at_work(["resuming"]), "the job to resume")
        wait_until(self._ends_the_idle, "the cancels", 240)

    def check(self, mails):
        jobs, ended = self.jobs, [*self.idle, "saving"]
        expected = {name: [] for name in jobs}
        expected |= {name: ["warned", "signalled", "cancelled"] for name in self.idle}
        expected |= {"saving": ["warned", "signalled", "ended"], "kept": ["kept"]}
        assert self._actions() == expected | {"resuming": ["warned", "cleared"]}
        assert self.running() == {jobs[name] for name in jobs if name not in ended}

        texts = [body(mail) for mail in mails]
        for name, job in jobs.items():
            is_warned = name in (*ended, "resuming")
            assert any(re.search(f"Job {job}\\b", text) for text in texts) == is_warned
            assert (f"gpu-metrics keep {job} --for" in self.output(name)) == is_warned
        assert "got the signal" in self.output("idle")
        assert "saved" in self.output("saving")

        for name in ended:
            state, record = self.record(name)
            assert (state, record["policy_idle"]) == (
                "COMPLETED" if name == "saving" else "CANCELLED",
                1,
            )
            sentence = "on a signal from the site's" if name == "saving" else "policy cancelled"
            shown = self.as_owner(f"gpu-metrics show {jobs[name]} --format markdown")
            assert re.search(f"{sentence}.* Its GPU had been idle for [0-9]", shown), shown

    def _ends_the_idle(self):
        actions = self._actions()
        going = [name for name in self.idle if "cancelled" in actions[name]]
        going += ["saving"] * ("signalled" in actions["saving"])
        if len(going) > len(self.idle) and "ended" in actions["saving"]:
            return True
        self._pass([name for name in self.jobs if name not in going])
        return False

    def _pass(self, names):
        self._stored(names)
        print(self.as_administrator(f"gpu-metrics policy run --scheduler {self.scheduler}"))

    def _actions(self):
        events = json.loads(self.as_administrator("gpu-metrics policy log --format json"))["events"]
        return {
            name: [event["action"] for event in events if event["id"] == job]
            for name, job in self.jobs.items()
        }

    def _stored(self, names):
        """The part that the store has of each."""
        parts = []
        for name in names:
            on_node, in_store = self.checkpoint_files(name)
            if self._hurries:
                draft = in_store.with_name("hurried")
                draft.write_bytes(on_node.read_bytes())
                draft.rename(in_store)
            parts.append(json.loads(in_store.read_text()))
        return parts

    def _have_figures(self, names):
        return all(all(self.checkpoint_files(name)) for name in names)

    def _idle_tails_s(self, names):
        return [part["gpus"][0]["figures"]["idle_tail_s"] for part in self._stored(names)]

    def _are_at_work(self, names):
        return all(tail_s == 0 for tail_s in self._idle_tails_s(names)) and all(
            part["gpus"][0]["figures"]["util_mean_pct"] for part in self._stored(names)
        )

    def _have_idled(self, names):
        """For warn_after, and for the seconds that the policy allows the clocks."""
        spells = [part["idle"]["spells_s"] for part in self._stored(names)]
        return all(each and each[-1][1] - each[-1][0] > 8 for each in spells)
