"""What a user's name for a job stands for.

docs/researchers/getting-a-report.md lists the spellings.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.last import last_job, run_folders
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobName, Scheduler
from gpu_metrics.store.layout import OPEN
from gpu_metrics.store.pack_file import pack_named

LAST = "last"
_SUMMARY = "summary.json"
_BESIDE_SUMMARY = ("report.txt", "report.html", "parts.json.gz")
_REPORT_SUFFIXES = (".txt", ".html", ".md", ".csv")
_OUR_FILE = re.compile(r"gpu-metrics-(.+?)(?:\.(?:json|txt|html|md|csv))?")
_OUTPUT_FILE = re.compile(r"([a-z]+)-(.+)\.(?:out|err)")
_RESTART = re.compile(r"(.+)\.restart([0-9]{1,10})")
_OPEN_RUN = re.compile(r"(.+)\.([0-9]{1,10})")
_MAX_QUOTED = 200


class NamedJob(NamedTuple):
    scheduler: Scheduler
    name: JobName
    restart: int | None = None
    is_last: bool = False

    @property
    def display_id(self) -> str:
        return self.scheduler.display_id(self.name.id)


# A path is that of a summary.
Named = NamedJob | Path


def resolve(settings: Settings, text: str | Path, *, or_pending: bool = False) -> Named:
    """With `or_pending`, `last` may be a job that has not started.

    Users name folders after jobs, so 1838 is the job and ./1838 the folder.
    Words such as `fp16` have the form of Flux's ids, so for those a summary here comes first.
    """
    if isinstance(text, Path):
        return _by_path(text)
    text = text if os.path.exists(text) else text.strip()
    job = _spelled(text)
    if job and text[0].isdecimal():
        return job
    if text and (summary := _summary_at(Path(text))):
        if text == LAST:
            log.warn(f"`{LAST}` is taken as the folder of that name, which holds a summary")
        return summary
    if text == LAST:
        return NamedJob(*last_job(settings, or_pending=or_pending), is_last=True)
    if job:
        return job
    if os.path.exists(text) or text.endswith(".json"):
        return _by_path(Path(text))
    raise Failure(_why_no_name(text))


def _spelled(text: str) -> NamedJob | None:
    return _by_id(text) or _by_file_name(text.rstrip("/"))


def _by_id(text: str) -> NamedJob | None:
    if parsed := registry.parse_name(text):
        return NamedJob(*parsed)
    if (found := _RESTART.fullmatch(text)) and (parsed := registry.parse_name(found[1])):
        return NamedJob(*parsed, restart=int(found[2]))
    # The store's name for a run under way. Slurm has taken that for a step by now.
    parsed = registry.parse_name(text.removesuffix(".0"))
    return NamedJob(*parsed) if parsed and not parsed[0].restarts_jobs else None


def _by_file_name(name: str) -> NamedJob | None:
    if found := _OUR_FILE.fullmatch(name):
        return _by_id(found[1])
    if (found := _OUTPUT_FILE.fullmatch(name)) and found[1] in registry.PACKAGES:
        scheduler = registry.named(found[1])
        if job_name := scheduler.parse_name(found[2]):
            return NamedJob(scheduler, job_name)
    return None


def _by_path(path: Path) -> Named:
    if "\0" in str(path) or not os.path.exists(path):
        raise Failure(f"there is no file or folder {_quoted(str(path))} that you may read")
    if named := _summary_at(path) or _by_file_name(path.name) or _open_run_at(path.absolute()):
        return named
    if path.is_dir():
        raise Failure(f"the folder {path} holds no {_SUMMARY}")
    if pack_named(path.parent, path.name):
        raise Failure(f"{path} is a pack of many runs: name one by its job's id")
    if path.suffix in _REPORT_SUFFIXES:
        raise Failure(f"{path} is a report: give the job's .json file")
    return path


def _summary_at(path: Path) -> Path | None:
    """The summary that it is, holds or was written with."""
    if os.path.isdir(path):
        runs = sorted(run_folders(path), reverse=True) if os.access(path, os.R_OK) else []
        candidates = [path / _SUMMARY, *(folder / _SUMMARY for _, folder in runs)]
    elif not os.path.exists(path):
        candidates = []
    elif path.name in _BESIDE_SUMMARY:
        candidates = [path.with_name(_SUMMARY)]
    elif path.suffix in (".json", *_REPORT_SUFFIXES):
        candidates = [path.with_suffix(".json")]
    else:
        candidates = []
    return next(filter(os.path.isfile, candidates), None)


def _open_run_at(path: Path) -> NamedJob | None:
    """STORE/CLUSTER/UID/open/JOB.RESTART."""
    found = _OPEN_RUN.fullmatch(path.name)
    job = _by_id(found[1]) if found and path.parts[-2] == OPEN and path.parts[4:] else None
    if found and job:
        name = job.name._replace(cluster=path.parts[-4])
        return NamedJob(job.scheduler, name, restart=int(found[2]))
    return None


def _why_no_name(text: str) -> str:
    if re.fullmatch("[0-9]+([_+][0-9]+)?", text):
        return f"there is no job {_quoted(text)}: no job has so large a number"
    if found := re.fullmatch(r"([0-9]{1,10});([\w-]{1,64})", text):
        return f"give the cluster apart from the job: -M {found[2]} {found[1]}"
    found = re.fullmatch(r"((?:gpu-metrics-)?[^.]+)(\..*)", text)
    if found and (job := _spelled(found[1])):
        known = ".restartN, or a step such as .0 or .batch"
        hint = f"only {known}, may follow" if job.scheduler.restarts_jobs else "leave it out"
        return f"{_quoted(found[2])} means nothing after job {job.display_id}: {hint}"
    return (
        f"{_quoted(text)} is neither a job id nor a run, and there is no such file: "
        f"name a job like 1838, 1838_2 or {LAST}"
    )


def _quoted(text: str) -> str:
    return f"'{text[:_MAX_QUOTED]}...'" if len(text) > _MAX_QUOTED else f"'{text}'"
