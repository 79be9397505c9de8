"""Slurm's programs, played from what real ones printed. capture.py made that file.

A row is a captured one with other ids and times. tests/slurm/test_fake_slurm.py shows that real
Slurm still prints the same.
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gpu_metrics.base import clock

CAPTURE_FILE = Path(__file__).parent.parent / "data/slurm/calls.json"
DELIMITER = "|~|"
CALL_EVENT = "fake_slurm.call"


@cache
def captured(name):
    return json.loads(CAPTURE_FILE.read_text())["calls"][name]


def _fields_and_delimiter(command):
    options = dict(word.split("=", 1) for word in command if re.match(r"--\w+=", word))
    if "--format" in options:
        return options["--format"].split(","), options["--delimiter"]
    columns = [column.split(":", 1) for column in options["--Format"].split(",")]
    return [field for field, _ in columns], columns[0][1]


def rows_of(call):
    fields, _ = _fields_and_delimiter(call["command"])
    lines = call["stdout"].splitlines()
    return [dict(zip(fields, line.split(DELIMITER)[:-1], strict=True)) for line in lines]


@dataclass
class Run:
    job_id: str
    uid: int
    restart: int
    start: int
    end: int
    nodes: str
    state: str = "COMPLETED"
    accounted_at: float = 0  # when accounting hears of its end
    submit_line: str = "sbatch train.sh"
    lacks_start: bool = False  # in accounting, as after a requeue within seconds


class FakeSlurm:
    """What is written is kept in files, so that a finisher may be a process of its own."""

    def __init__(self, folder):
        folder.mkdir()
        self._folder, self._calls_file = folder, folder / "calls"
        self._calls_file.touch()
        self.runs = []
        self.controller = "up"  # or down, or forgetful
        self.accounting = "up"  # or down, hung, disabled, or catching up after an outage
        self.loses_writes = False  # as sacctmgr does when slurmdbd stops under it
        self.release = "23.02.8"  # before that, sacctmgr puts what it writes in lower case
        self.before_call = lambda command: None

    def add_run(self, *run, **details):
        self.runs.append(Run(*run, **details))

    def comment(self, job_id, field="AdminComment"):
        """On the newest row."""
        return self._comment(self._runs_of(job_id)[-1], field)

    def set_comment(self, job_id, text, field="AdminComment"):
        self._comment_file(self._runs_of(job_id)[-1], field).write_text(text)

    def calls(self, program):
        lines = self._calls_file.read_text().splitlines()
        return [line for line in lines if line.split()[0] == program]

    def spawn(self, command, _environ, timeout_s):
        sys.audit(CALL_EVENT, command[0])
        with self._calls_file.open("a") as calls:
            print(*command, file=calls)
        self.before_call(command)
        if command[1:] == ("-V",):
            return subprocess.CompletedProcess(command, 0, f"slurm {self.release}\n".encode(), b"")
        is_of_accounting = command[0].startswith("sacct")
        if is_of_accounting and self.accounting == "hung":
            clock.sleep(timeout_s)
            raise subprocess.TimeoutExpired(command, timeout_s)
        call = (
            self._from_accounting(command) if is_of_accounting else self._from_controller(command)
        )
        streams = call["stdout"].encode(), call["stderr"].encode()
        return subprocess.CompletedProcess(command, call["status"], *streams)

    def _from_controller(self, command):
        # It plays no `scontrol show job`, which only counts the GPUs of nodes that are silent.
        if self.controller == "down" or command[0] == "scontrol":
            return captured("controller_down")
        if command[0] == "sinfo":
            row = rows_of(captured("nodes"))[-1]
            return _printed(command, [row | {"NodeList": f"node{n}"} for n in range(1, 10)])
        job_id = _option(command, "--jobs")
        if job_id is None:
            running = [run for run in self.runs if run.state == "RUNNING"]
            return _printed(command, map(_controller_row, running))
        if self.controller == "forgetful" or not self._runs_of(job_id):
            return captured("controller_forgot")
        return _printed(command, [_controller_row(self._runs_of(job_id)[-1])])

    def _from_accounting(self, command):
        if self.accounting == "disabled":
            return captured("accounting_disabled")
        if self.accounting == "down":
            return captured("write_down" if command[0] == "sacctmgr" else "accounting_down")
        if command[0] == "sacctmgr":
            change = re.fullmatch(r'.*jobid=(\S+) set (\w+)="(.*)"', " ".join(command))
            job_id, field, text = change.groups()
            if not self.loses_writes:
                self.set_comment(job_id, text.lower() if self.release < "23.02" else text, field)
            return captured("write")
        ids = _option(command, "--jobs").split(",")
        runs = [run for run in self.runs if run.job_id in ids]
        if "--allocations" in command:
            return _printed(command, map(self._accounting_row, runs))
        rows = [row for run in runs for row in _usage_rows(run)]
        return _printed(command, rows[:1] if self.accounting == "catching up" else rows)

    def _accounting_row(self, run):
        has_ended = run.state != "RUNNING" and clock.epoch_s() >= run.accounted_at
        (row,) = rows_of(captured("accounting_ended" if has_ended else "accounting_running"))
        row |= {"JobIDRaw": run.job_id, "JobID": run.job_id, "UID": run.uid, "GID": os.getgid()}
        row |= {"Submit": run.start, "Start": run.start, "NodeList": run.nodes}
        row |= {field: self._comment(run, field) for field in ("AdminComment", "SystemComment")}
        if has_ended:
            row |= {"State": run.state, "End": run.end, "Elapsed": _elapsed(run)}
        if run.lacks_start:
            row |= {"Start": "None", "Elapsed": "00:00:00"}
        if self.accounting == "catching up":
            row["End"] = "Unknown"
        return row

    def _runs_of(self, job_id):
        return [run for run in self.runs if run.job_id == job_id]

    def _comment_file(self, run, field):
        return self._folder / f"{run.job_id}.{run.start}.{field}"

    def _comment(self, run, field):
        file = self._comment_file(run, field)
        return file.read_text() if file.exists() else ""


def _controller_row(run):
    is_running = run.state == "RUNNING"
    (row,) = rows_of(captured("controller_running" if is_running else "controller_ended"))
    row |= {
        "JobID": run.job_id,
        "JobArrayID": run.job_id,
        "UserID": run.uid,
        "GroupID": os.getgid(),
    }
    row |= {"State": run.state, "SubmitTime": run.start, "StartTime": run.start}
    row["NodeList"] = run.nodes
    return row | {"EndTime": run.end, "TimeUsed": _elapsed(run), "RestartCnt": run.restart}


def _usage_rows(run):
    job, *steps = rows_of(captured("usage"))
    shared = {"Submit": run.start, "Start": run.start, "End": run.end, "NodeList": run.nodes}
    yield job | shared | {"JobIDRaw": run.job_id, "State": run.state, "SubmitLine": run.submit_line}
    for step in steps:
        yield step | shared | {"JobIDRaw": f"{run.job_id}.{step['JobIDRaw'].partition('.')[2]}"}


def _elapsed(run):
    return "{}:{:02}".format(*divmod(run.end - run.start, 60))


def _option(command, name):
    return next((word.partition("=")[2] for word in command if word.startswith(f"{name}=")), None)


def _printed(command, rows):
    fields, delimiter = _fields_and_delimiter(command)
    lines = ("".join(f"{row[field]}{delimiter}" for field in fields) for row in rows)
    return {"status": 0, "stdout": "".join(f"{line}\n" for line in lines), "stderr": ""}
