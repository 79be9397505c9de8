"""Drives a scheduler's Control from outside, through tests/cluster/control.py."""

import json
import shlex
import time


def notice(stage):
    seen = "Its GPU had been idle for 2 h."
    now = time.time()
    return {"stage": stage, "cause": "idle", "seen": seen, "issued_at": now, "cancel_at": now + 60}


class RemoteControl:
    def __init__(self, run, command):
        self._run, self._command = run, command

    def call(self, method, *arguments):
        words = shlex.join([method, *map(json.dumps, arguments)])
        return json.loads(self._run(f"{self._command} {words}"))

    def jobs(self):
        return {job["display_id"]: job for job in self.call("running_jobs")}

    def cancel(self, job):
        return self.call("cancel", job, notice("cancelled"))

    def signal(self, job, name="USR1"):
        return self.call("signal", job, name, notice("signalled"))
