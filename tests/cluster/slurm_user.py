"""What the tests type, on any machine that runs Slurm."""

import json
import re
import shlex
import time


def wait_until(condition, what, timeout_s=40):
    deadline = time.monotonic() + timeout_s
    while True:
        asked_at = time.monotonic()
        if result := condition():
            return result
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        # Most conditions run a command, which must not take the cores from what is awaited.
        time.sleep(min(max(4 * (time.monotonic() - asked_at), 0.1), 2))


class SlurmUser:
    """A subclass has `attempt`, which types a command."""

    patience_s = 40

    def run(self, command, user="root", host="login"):
        """Type a command that must succeed, and return its output."""
        result = self.attempt(command, user, host)
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result.stdout

    def is_idle(self):
        return set(self.attempt("sinfo -h -N -o %t").stdout.split()) == {"idle"}

    def submit(self, options, script, user="alice"):
        command = f"sbatch --parsable {options} --wrap {shlex.quote(script)}"
        return self.run(command, user).strip()

    def sacct(self, job, fields, options=""):
        return self.run(f"sacct -nPX {options} -j {job} -o {fields}").splitlines()

    def wait_running(self, job):
        state = f"squeue -h -j {job} -o %T"
        wait_until(
            lambda: set(self.run(state).split()) == {"RUNNING"},
            f"job {job} to start",
            self.patience_s,
        )

    def wait_ended(self, job, timeout_s=None):
        wait_until(
            lambda: not self.run(f"squeue -h -j {job}"),
            f"job {job} to end",
            timeout_s or self.patience_s,
        )

    def our_processes(self):
        names = "python.* -m gpu_metrics[.]|/gpu-metrics/detache[d] |^gpu-metrics-[w]riter"
        return self.attempt(f"pgrep -af '{names}'").stdout

    def settle(self, job):
        """Wait for a job to end, and for every sampler and finisher to be done."""
        self.wait_ended(job)
        wait_until(lambda: not self.our_processes(), "the finishers", self.patience_s)

    def finish(self, options, script, user="alice"):
        job = self.submit(options, script, user)
        self.settle(job)
        return job

    def summary(self, job, user="alice", options=""):
        return json.loads(self.run(f"gpu-metrics show {job} --format json {options}", user))

    def token(self, job, field="AdminComment"):
        """The pairs of the one token on a job's newest row."""
        (text,) = re.findall(r"gm1:(\S+)", self.sacct(job, field)[-1])
        return dict(pair.split("=") for pair in text.split(","))
