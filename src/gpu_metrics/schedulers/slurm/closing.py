"""The few lines at the end of a job's output. hooks/closing runs this for the SPANK plugin.

python -m gpu_metrics.schedulers.slurm.closing node JOB HOOK_FOLDER
    As root on the batch script's node, before the Epilog: only that node is covered.
python -m gpu_metrics.schedulers.slurm.closing client JOB PARTITION
    As the user, in srun or salloc after the job has ended: every node, from the store.
"""

import os
import sys
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.query.closing import from_sampler, from_store
from gpu_metrics.sampler.folder import READ_NOW, SamplerFolder
from gpu_metrics.schedulers.slurm.adapter import SCHEDULER
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.node_state import HookFolder


def closing_lines(side: str, job_id: str, detail: str) -> str:
    if side == "node":
        hook = HookFolder(Path(detail))
        sampler = SamplerFolder(hook.state_link)
        return from_sampler(
            job_id, sampler, lambda: hook.tell_sampler(READ_NOW), hook.declined_file
        )
    commands.use_cluster(os.environ.get("SLURM_CLUSTERS"))
    return from_store(SCHEDULER, job_id, partition=detail)


if __name__ == "__main__":
    with log.failure_logged(f"job {sys.argv[2]}: no closing lines"):
        print(closing_lines(*sys.argv[1:4]), end="")
