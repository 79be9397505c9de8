"""Which Slurm job a process belongs to: by its cgroup, or else by its slurmstepd."""

import os
import re
from contextlib import suppress
from pathlib import Path

from gpu_metrics.model.allocation import JobRun
from gpu_metrics.sampler.ownership import Status, Whose, line_of, status_of, uid_of

# Slurm's own top folder comes first: a user can make cgroups of any name in their own part.
_JOB_CGROUP = re.compile(
    r"^\d+:[^:]*:(?:/slurm[^/]*/uid_\d+|(?:/(?!user\.slice)[^/]+)*?/[^/]*slurmstepd\.scope)"
    r"/(job_\d+|s[0-9A-Z]{13})(?:/|$)",
    re.MULTILINE,
)
_STEP_DAEMON = re.compile(rb"slurmstepd: \[(\d+)\.")


def whose(pid: int, job: JobRun, sluid: str | None) -> Whose:
    """OSError if the process is gone."""
    return by_cgroup(_cgroups_of(pid), job["id"], sluid) or _by_step_daemon(pid, job)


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
