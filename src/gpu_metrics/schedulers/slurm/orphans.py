"""Samplers whose job has left this node without an Epilog.

python -m gpu_metrics.schedulers.slurm.orphans HOOK_FOLDER
    Run by a sampler that suspects as much. It exits 1 if it is worth asking again.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.finish.sweep import Attempt
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, controller_rows
from gpu_metrics.schedulers.slurm.finisher import finish_and_retry_others
from gpu_metrics.schedulers.slurm.node_state import HookFolder, hook_folders
from gpu_metrics.schedulers.slurm.slurmd_watch import has_steps


def queue_orphans() -> Iterator[Attempt]:
    """Yields only failures. The controller is not asked about a job that has a step here."""
    for hook in hook_folders():
        allocation = _allocation(hook)
        slurmd = allocation["slurmd"] if allocation else None
        try:
            if not (allocation and slurmd and has_steps(slurmd, allocation)):
                _close_if_gone(hook)
        except SlurmError as error:
            yield Attempt(hook.job_id, describe(error))
            return


def _allocation(hook: HookFolder) -> Allocation | None:
    with suppress(Failure, OSError):
        return run.read_allocation() if (run := hook.run()) else None
    return None


def _close_if_gone(hook: HookFolder) -> JobRow | None:
    """Returns the job's row if the run is not over."""
    run, allocation = hook.run(), _allocation(hook)
    for row in controller_rows(hook.job_id):
        is_this_run = allocation is None or row.restart == allocation["job"]["restart"]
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


def main(hook: HookFolder) -> bool:
    """Whether the matter is settled."""
    # Any file that the driver opened just as the sampler started us.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    run = hook.run()
    try:
        row = _close_if_gone(hook)
    except SlurmError:
        return False
    if run and run.orphaned_mark.exists():
        finish_and_retry_others(run)
    return row is None or row.facts.state != "COMPLETING"


if __name__ == "__main__":
    sys.exit(not main(HookFolder(Path(sys.argv[1]))))
