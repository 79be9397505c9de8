"""Doctor's checks of what jobs have left on this node. They ask nobody, and end in seconds."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.doctor.site_checks import SWEEP, why_unwritable
from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import names_in
from gpu_metrics.base.units import count, some_of
from gpu_metrics.base.waiting import in_time
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.slurm.node_state import (
    DISK_TIMEOUT_S,
    HOOK_ROOT,
    MISSED_RUNS,
    queued_in_memory,
    queued_on_disk,
)

LAST_WARNINGS = 5


def check_node(settings: Settings) -> Iterator[CheckResult]:
    if os.geteuid() != 0:
        text = "its unfinished reports, its errors and Slurm's numbers for its GPUs are not checked"
        yield noted("node", text, "Run this as root.")
        return
    yield _check_folder(HOOK_ROOT, "No job is measured until that is mended.")
    remedy = "Mend that, or set `state_dir`. Until then figures do not outlast a reboot."
    yield _check_folder(settings.state_dir, remedy)
    yield from _check_queue(settings)
    warnings = log.recent_warnings()[-LAST_WARNINGS:]
    for number, (at, message) in enumerate(warnings, 1):
        more = "`journalctl -t gpu-metrics` has them all." if number == len(warnings) else None
        yield noted("errors", f"{time.strftime('%F %T', time.localtime(at))} {message}", more)
    if not warnings:
        yield passed("errors", "none since this node booted")


def _check_folder(folder: Path, remedy: str) -> CheckResult:
    def fault() -> str | None:
        # We make the rest of the path when it is needed.
        existing = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        return why_unwritable(existing) if existing.is_dir() else f"is blocked by {existing}"

    try:
        found = in_time(fault, DISK_TIMEOUT_S, folder)
    except (Failure, OSError) as error:
        return failed("disk", describe(error), remedy)
    return (
        failed("disk", f"{folder} {found}", remedy)
        if found
        else passed("disk", f"{folder} has room")
    )


def _check_queue(settings: Settings) -> Iterator[CheckResult]:
    runs = queued_in_memory()
    try:
        runs += queued_on_disk(settings.state_dir)
    except (Failure, OSError) as error:
        yield noted("queue", f"only part of it is known: {describe(error)}", None)
    jobs_by_problem: dict[str, list[str]] = {}
    for run in runs:
        jobs_by_problem.setdefault(run.problem() or "not finished yet", []).append(run.job_id)
    if missed := [name.partition(".")[0] for name in names_in(MISSED_RUNS)]:
        jobs_by_problem["not measured, and not yet stored as such"] = missed
    for problem, jobs in list(jobs_by_problem.items())[:LAST_WARNINGS]:
        text = f"{count(len(jobs), 'run')} queued on this node ({some_of(jobs)}): {problem}"
        yield noted("queue", text, SWEEP)
    if not jobs_by_problem:
        yield passed("queue", "no job's report is waiting on this node")
