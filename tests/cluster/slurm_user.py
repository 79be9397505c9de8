"""What the tests type, on any machine that runs Slurm."""

import json
import re
import shlex
import time

OUR_PROCESSES = "python.* -m gpu_metrics[.]|/gpu-metrics/detache[d] |^gpu-metrics-[w]riter"
# Only a test that fails waits so long.
PATIENCE_S = 120
_UNFINISHED = ("PENDING", "RUNNING", "SUSPENDED", "REQUEUED")


def wait_until(condition, what, timeout_s=PATIENCE_S):
    began_at = time.monotonic()
    while True:
        asked_at = time.monotonic()
        if result := condition():
            return result
        assert asked_at < began_at + timeout_s, f"gave up waiting for {what}"
        # Most conditions run a command, which must not take the cores from what is awaited.
        cost_s, waited_s = time.monotonic() - asked_at, asked_at - began_at
        time.sleep(min(max(0.05, min(waited_s / 8, 0.25), 8 * cost_s), 1.5))


class SlurmUser:
    """A subclass has `attempt`, which types a command."""

    patience_s = PATIENCE_S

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

    def wait_accounted(self, job):
        """Accounting hears of a job's end seconds after it. One that is down is not waited for."""

        def is_accounted():
            fields = "JobID,JobIDRaw,State,Partition,AllocTRES,End"
            done = self.attempt(f"sacct -nPX -j {job} -o {fields}")
            rows = [line.split("|") for line in done.stdout.splitlines()]
            # Each resize leaves a row behind, for good.
            rows = [row for row in rows if row[2] != "RESIZING"]
            known = {name for row in rows for name in (*row[:2], re.split("[_+]", row[0])[0])}
            # A row that was made from a job's steps alone has no partition, and after an outage
            # a row has its state before its end.
            are_final = all(
                partition
                and state not in _UNFINISHED
                and (tres or "CANCELLED" in state)
                and end != "Unknown"
                for _, _, state, partition, tres, end in rows
            )
            return done.returncode or (are_final and known >= set(job.split(",")))

        wait_until(is_accounted, f"job {job}'s end in accounting", self.patience_s)

    def our_processes(self):
        return self.attempt(f"pgrep -af '{OUR_PROCESSES}'").stdout

    def wait_for_our_processes(self):
        # Twice, because a process has no command line for a moment in each exec.
        for _ in range(2):
            wait_until(lambda: not self.our_processes(), "our processes to end", self.patience_s)

    def settle(self, job):
        """Wait for a job to end, for every sampler and finisher to be done, and for its row."""
        self.wait_ended(job)
        self.wait_for_our_processes()
        self.wait_accounted(job)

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
