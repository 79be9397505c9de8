"""Which Slurm job a process belongs to: by its cgroup, or else by its slurmstepd."""

import re
from collections.abc import Collection
from contextlib import suppress

from gpu_metrics.base import proc
from gpu_metrics.host.members import Whose
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import JobRun
from gpu_metrics.sampler.link import is_in_container

# Slurm's own top folder comes first: a user can make cgroups of any name in their own part.
_JOB_CGROUP = re.compile(
    r"^\d+:[^:]*:(?:/slurm[^/]*/uid_\d+|(?:/(?!user\.slice)[^/]+)*?/[^/]*slurmstepd\.scope)"
    r"/(job_\d+|s[0-9A-Z]{13})(?:/|$)",
    re.MULTILINE,
)
_STEP_DAEMON = re.compile(r"slurmstepd: \[(\d+)\.(\d*)")


def whose(pid: int, job: JobRun, sluid: str | None) -> Whose:
    """OSError if the process is gone."""
    return by_cgroup(proc.cgroups_of(pid), job["id"], sluid) or _by_step_daemon(pid, job)


def by_cgroup(cgroups: str, job_id: str, sluid: str | None) -> Whose | None:
    """None where Slurm has put it in no job's cgroup."""
    names = set(_JOB_CGROUP.findall(cgroups))
    if names & {f"job_{job_id}", sluid}:
        return "job"
    return "other" if any(sluid or name.startswith("job_") for name in names) else None


def job_cgroup(line: str, job_id: str, sluid: str | None) -> str | None:
    """The path as far as the job's own folder, which holds all its steps."""
    found = _JOB_CGROUP.match(line)
    if not found or found[1] not in (f"job_{job_id}", sluid):
        return None
    return line[: found.end(1)].split(":", 2)[2]


def cpus_on_node(tasks: Collection[int], job: JobRun, node: str) -> int | None:
    """The Prolog is not told. A task is, as 8(x2),4, and a lie would mislead only its owner."""
    for pid in tasks:
        with suppress(OSError, ValueError):
            listed = proc.environ_of(pid).get("SLURM_JOB_CPUS_PER_NODE", "")
            place = hostlist.expand(job["nodes"]).index(node)
            for cpus, times in re.findall(r"([0-9]{1,6})(?:\(x([0-9]{1,6})\))?", listed):
                place -= int(times or 1)
                if place < 0:
                    return int(cpus) or None
    return None


def slurm_job_of(pid: int) -> str | None:
    """OSError if the process is gone."""
    names = (name for name in _JOB_CGROUP.findall(proc.cgroups_of(pid)) if name.startswith("job_"))
    return next(names, "").removeprefix("job_") or _step_daemons_job(pid)


def first_task_of(job: JobRun) -> int | None:
    """A process that one of the job's slurmstepds has started, and that runs as the owner."""
    for pid in proc.pids():
        with suppress(OSError):
            stat = proc.stat_of(pid)
            if not stat or stat.name == "slurmstepd" or proc.uid_of(pid) != job["uid"]:
                continue
            parent = proc.stat_of(stat.parent_pid)
            if parent and _job_of_step_daemon(stat.parent_pid, parent) == job["id"]:
                return pid
    return None


def tasks_by_step(job: JobRun) -> dict[str, list[int]]:
    """The children of the slurmstepd of each of the job's numbered steps."""
    stats = {pid: stat for pid in proc.pids() if (stat := proc.stat_of(pid))}
    step_of = {}
    for pid, stat in stats.items():
        with suppress(OSError):
            if (title := _step_daemons_title(pid, stat)) and title[1] == job["id"] and title[2]:
                step_of[pid] = title[2]
    tasks: dict[str, list[int]] = {}
    for pid, stat in stats.items():
        if stat.parent_pid in step_of and not stat.is_zombie:
            tasks.setdefault(step_of[stat.parent_pid], []).append(pid)
    return tasks


def _by_step_daemon(pid: int, job: JobRun) -> Whose:
    if job_id := _step_daemons_job(pid):
        return "job" if job_id == job["id"] else "other"
    # Docker runs a job's programs as root, unless it is told otherwise.
    return "unknown" if proc.uid_of(pid) in (job["uid"], 0) or is_in_container(pid) else "other"


def _step_daemons_job(pid: int) -> str | None:
    jobs = (_job_of_step_daemon(*ancestor) for ancestor in proc.ancestry_of(pid).items())
    return next(filter(None, jobs), None)


def _job_of_step_daemon(pid: int, stat: proc.ProcessStat) -> str | None:
    title = _step_daemons_title(pid, stat)
    return title[1] if title else None


def _step_daemons_title(pid: int, stat: proc.ProcessStat) -> re.Match[str] | None:
    # Only root's: anybody can take the name, and reading a command line can hang.
    if stat.name != "slurmstepd" or proc.uid_of(pid) != 0:
        return None
    return _STEP_DAEMON.match(" ".join(proc.arguments_of(pid)))
