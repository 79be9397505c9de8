"""Whether a GPU process is the job's: by its cgroup, or else by its ancestors."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from gpu_metrics.model.allocation import JobRun, ProcessOwner

# "unknown" is gone, hidden, in another pid namespace, or the user's and cut off from any job.
Whose = Literal["job", "other", "unknown"]

# Slurm's own top folder comes first: a user can make cgroups of any name in their own part.
_JOB_CGROUP = re.compile(
    r"^\d+:[^:]*:(?:/slurm[^/]*/uid_\d+|(?:/(?!user\.slice)[^/]+)*?/[^/]*slurmstepd\.scope)"
    r"/(job_\d+|s[0-9A-Z]{13})(?:/|$)",
    re.MULTILINE,
)
_STEP_DAEMON = re.compile(rb"slurmstepd: \[(\d+)\.")
_MAX_DEPTH = 200


class Status(NamedTuple):
    name: str
    parent_pid: int
    started_ticks: int  # with the pid, it names one process for good


def status_of(pid: int) -> Status | None:
    try:
        text = Path(f"/proc/{pid}/stat").read_bytes()
    except OSError:
        return None
    name, _, rest = text.partition(b"(")[2].rpartition(b")")
    fields = rest.split()
    return Status(name.decode(errors="backslashreplace"), int(fields[1]), int(fields[19]))


def whose(pid: int, job: JobRun, owner: ProcessOwner) -> Whose:
    try:
        if owner["root_pid"]:
            return "job" if owner["root_pid"] in line_of(pid) else "other"
        return by_cgroup(_cgroups_of(pid), job["id"], owner["sluid"]) or _by_step_daemon(pid, job)
    except OSError:
        return "unknown"


def by_cgroup(cgroups: str, job_id: str, sluid: str | None) -> Whose | None:
    """None where Slurm has put it in no job's cgroup."""
    names = set(_JOB_CGROUP.findall(cgroups))
    if names & {f"job_{job_id}", sluid}:
        return "job"
    return "other" if any(sluid or name.startswith("job_") for name in names) else None


def slurm_job_of(pid: int) -> str | None:
    """OSError if the process is gone."""
    names = (name for name in _JOB_CGROUP.findall(_cgroups_of(pid)) if name.startswith("job_"))
    return next(names, "").removeprefix("job_") or _step_daemons_job(pid)


def first_task_of(job: JobRun) -> int | None:
    """A process that one of the job's slurmstepds has started, and that runs as the owner."""
    for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
        with suppress(OSError):
            status = status_of(pid)
            if not status or status.name == "slurmstepd" or uid_of(pid) != job["uid"]:
                continue
            parent = status_of(status.parent_pid)
            if parent and _job_of_step_daemon(status.parent_pid, parent) == job["id"]:
                return pid
    return None


def _by_step_daemon(pid: int, job: JobRun) -> Whose:
    if job_id := _step_daemons_job(pid):
        return "job" if job_id == job["id"] else "other"
    return "unknown" if uid_of(pid) == job["uid"] else "other"


def _step_daemons_job(pid: int) -> str | None:
    jobs = (_job_of_step_daemon(*ancestor) for ancestor in line_of(pid).items())
    return next(filter(None, jobs), None)


def _job_of_step_daemon(pid: int, status: Status) -> str | None:
    # Only root's: anybody can take the name, and reading a command line can hang.
    if status.name != "slurmstepd" or uid_of(pid) != 0:
        return None
    title = _STEP_DAEMON.match(Path(f"/proc/{pid}/cmdline").read_bytes())
    return title[1].decode() if title else None


def _cgroups_of(pid: int) -> str:
    return os.fsdecode(Path(f"/proc/{pid}/cgroup").read_bytes())


def line_of(pid: int) -> dict[int, Status]:
    """The process and its ancestors, the nearest first."""
    line: dict[int, Status] = {}
    while pid and len(line) < _MAX_DEPTH and (status := status_of(pid)):
        line[pid], pid = status, status.parent_pid
    if not line:
        raise ProcessLookupError
    return line


def uid_of(pid: int) -> int:
    """The real one. The owner of its folder is root's for any process that may not be dumped."""
    return int(Path(f"/proc/{pid}/status").read_bytes().partition(b"\nUid:")[2].split()[0])
