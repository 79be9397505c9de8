"""Runs that had GPUs here and no sampler. They are stored all the same, with the cause.

The Epilog leaves a file for each in node/missed: its variables, with a NUL after each.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock, log
from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import make_folder, to_json
from gpu_metrics.base.locks import locked
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.config.settings import Settings
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import HeldGpu, JobRun
from gpu_metrics.sampler.unmeasured import unmeasured_part
from gpu_metrics.schedulers.slurm.binding import bind, is_told_of_gpus
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.gres import JobGres, job_gres
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, controller_rows
from gpu_metrics.schedulers.slurm.hook_run import read_flag, unbound_allocation
from gpu_metrics.schedulers.slurm.node_state import (
    RUNS_IN_MEMORY,
    RunFolder,
    missed_run_files,
    run_name,
)
from gpu_metrics.store.declined import note_declined

REASONS = {
    "no-prolog": "the Prolog of gpu-metrics did not run for it",
    "untold": "Slurm did not tell the Prolog that it had GPUs",
    "launcher": "the launcher of gpu-metrics died or hung",
    "broken": "the config or the installation of gpu-metrics had a fault when it began",
}
BIND_TIMEOUT_S = 45
# A job is COMPLETING until all its Epilogs are done.
COMPLETING_WAIT_S = 10


def queue_missed(settings: Settings) -> None:
    """Turns each into a run of the node's queue, unless it was not to be measured anyway."""
    for file in missed_run_files():
        with (
            log.failure_logged(f"job {file.name.partition('.')[0]} stays queued"),
            # Another finisher has it, or has had it.
            suppress(BlockingIOError, FileNotFoundError),
            locked(file),
        ):
            _queue(_variables_in(file), file.stat().st_mtime, settings)
            file.unlink()


def _variables_in(file: Path) -> dict[str, str]:
    entries = [entry.partition("=") for entry in os.fsdecode(file.read_bytes()).split("\0")]
    variables = {name: value for name, _, value in entries}
    if variables.get("schema") != str(formats.MISSED_RUN.version):
        raise Failure(f"{file} has another format: upgrade gpu-metrics to read it")
    return variables


def _queue(environ: Mapping[str, str], ended_at: float, settings: Settings) -> None:
    spec, notes = read_flag(environ)
    if settings.why_unmeasured_by_site(environ.get("SLURM_JOB_PARTITION")):
        return
    allocation = unbound_allocation(environ, settings, spec, ended_at)
    job, node = allocation["job"], allocation["node"]
    gres = None
    if not is_told_of_gpus(environ):
        gres = job_gres(job["id"])
        if gres and not gres.by_node.get(node, gres.whole_job).has_gpus:
            return
        if not gres and environ["cause"] == "no-prolog":
            return  # Nothing at all has named a GPU.
    if choice := settings.why_unmeasured_by_owner(spec):
        note_declined(job, settings.store_spec(), ended_at, choice)
        return

    allocation["gpus"] = _gpus(job, node, environ, gres)
    row = _settled_row(job)
    if row and row.facts.start and row.facts.start <= ended_at:
        if row.facts.state in ("RUNNING", "SUSPENDED"):
            return  # The job goes on without this node, whose part would pass for its end.
        allocation["started_at"] = row.facts.start
    elif row and job["restart"]:
        # The Epilog of a run that is requeued has the next run's restart count.
        job["restart"] -= 1
    reason = REASONS[environ["cause"]]
    part = unmeasured_part(allocation, reason)
    part["final"] = True
    part["notes"] = [*notes, f"The job was not measured: {reason}."]
    run = RunFolder(RUNS_IN_MEMORY / run_name(job["id"], node, ended_at))
    draft = RunFolder(run.path.with_name(f".draft-{run.path.name}"))
    make_folder(draft.path, 0o700)
    draft.write_allocation(allocation)
    draft.write_checkpoint(to_json(part))
    draft.missed_file.write_text(reason)
    if not run.path.exists():
        draft.path.rename(run.path)


def _gpus(
    job: JobRun, node: str, environ: Mapping[str, str], gres: JobGres | None
) -> list[HeldGpu]:
    """In a child, since the driver may be what hung the launcher."""

    def bound() -> list[HeldGpu]:
        return bind(job, node, environ, gres).gpus

    with suppress(Failure):
        return list(in_child(bound, BIND_TIMEOUT_S, "the driver"))
    return []


def _settled_row(job: JobRun) -> JobRow | None:
    """The controller's, with this restart count, once it shows whether the job was requeued."""
    rows: list[JobRow] = []

    def is_settled() -> bool:
        rows[:] = [
            row
            for row in controller_rows(job["id"])
            if (row.raw_id, row.uid, row.restart) == (job["id"], job["uid"], job["restart"])
        ]
        return not (job["restart"] and rows and rows[0].facts.state == "COMPLETING")

    with suppress(SlurmError):
        wait_until(is_settled, clock.monotonic_s() + COMPLETING_WAIT_S)
    return rows[0] if rows else None
