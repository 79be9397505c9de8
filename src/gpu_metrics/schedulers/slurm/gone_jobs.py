"""Finds the samplers whose job has left this node without an Epilog, and queues their runs."""

from contextlib import suppress

from gpu_metrics.base.errors import Failure
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, controller_rows
from gpu_metrics.schedulers.slurm.node_state import HookFolder, hook_folders
from gpu_metrics.schedulers.slurm.slurmd_watch import has_steps


def close_gone_jobs() -> None:
    """The controller is not asked about a job that has a step here."""
    for hook in hook_folders():
        allocation = _allocation(hook)
        slurmd = allocation["slurmd"] if allocation else None
        if not (allocation and slurmd and has_steps(slurmd, allocation)):
            close_if_gone(hook)


def _allocation(hook: HookFolder) -> Allocation | None:
    with suppress(Failure, OSError):
        return run.read_allocation() if (run := hook.run()) else None
    return None


def close_if_gone(hook: HookFolder) -> JobRow | None:
    """Returns the job's row if the run is not over on this node."""
    run, allocation = hook.run(), _allocation(hook)
    for row in controller_rows(hook.job_id):
        is_this_run = allocation is None or row.restart == allocation["job"]["restart"]
        if allocation and row.has_lost(allocation["node"]):
            is_this_run = False
        # A requeue is counted before the Epilog of the run before.
        is_here = row.facts.state == "COMPLETING" or (is_this_run and not row.has_ended)
        if row.raw_id == hook.job_id and is_here:
            return row
    now = hook.run()
    # Unless the Epilog, or the next run's Prolog, came while we asked.
    if (now and now.path) == (run and run.path):
        with suppress(FileNotFoundError):
            if run:
                run.orphaned_mark.touch()
        hook.close()
    return None
