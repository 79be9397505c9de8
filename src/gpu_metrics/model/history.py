"""Which of a user's runs may be set beside each other, and what is shown of the earlier one."""

import hashlib
import json
import re
from pathlib import PurePosixPath
from typing import TypedDict

from gpu_metrics.model.phases import Progress
from gpu_metrics.model.summary import EarlierRun, Job, Totals
from gpu_metrics.model.unused import used_pct

# What a scheduler calls a job that was given no name, and programs that only run others.
_EMPTY_NAME = re.compile(
    r"|\(null\)|wrap|s?batch|srun|salloc|allocation|interactive|flux|env|time"
    r"|(ba|da|z|k|c|tc|fi)?sh|i?python[\d.]*|torchrun|mpirun|mpiexec"
    r"|apptainer|singularity|conda|uv"
)
_AT_ONCE_S = 60
_LEAST_COVERAGE_PCT = 50


class RunTotals(TypedDict):
    """The fields of a summary that do not grow with the job's width."""

    simulated: bool
    job: Job
    totals: Totals
    progress: dict[str, Progress] | None


def series_of(run: RunTotals) -> str | None:
    """What runs of the same work have in common. None if the name does not tell what that is.

    The account is part of it, since a project's members can read the report files of its jobs.
    """
    job = run["job"]
    name = job["name"] or ""
    program = name if " " in name else PurePosixPath(name).name
    if job["interactive"] or _EMPTY_NAME.fullmatch(program):
        return None
    alike = [job["scheduler"], job["account"], name, run["simulated"]]
    return hashlib.sha256(json.dumps(alike).encode()).hexdigest()[:16]


def submission_of(display_id: str) -> str:
    """The id that an array's tasks share, or a job's components."""
    return re.split("[_+]", display_id)[0]


def is_worth_comparing(run: RunTotals) -> bool:
    job, totals = run["job"], run["totals"]
    has_failed_at_once = job["state"] != "COMPLETED" and job["held_s"] < _AT_ONCE_S
    is_measured = (totals["coverage_pct"] or 0) >= _LEAST_COVERAGE_PCT
    return is_measured and not has_failed_at_once


def as_earlier_run(run: RunTotals, later: RunTotals) -> EarlierRun:
    """The later run's readers are shown no text of the earlier one's that it does not share."""
    job, totals = run["job"], run["totals"]
    counters = later["progress"] or {}
    progress = {name: each for name, each in (run["progress"] or {}).items() if name in counters}
    return EarlierRun(
        display_id=job["display_id"],
        start=job["start"],
        state=job["state"],
        held_s=job["held_s"],
        gpus=totals["gpus"],
        gpu_hours=totals["gpu_hours"],
        used_pct=used_pct(totals),
        unused_gpu_hours=totals["unused_gpu_hours"],
        energy_j=totals["energy_j"],
        progress=progress or None,
    )
