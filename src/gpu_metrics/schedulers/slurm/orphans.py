"""Run by a sampler that suspects that its job has left the node without an Epilog.

python -m gpu_metrics.schedulers.slurm.orphans HOOK_FOLDER
    It exits 1 if it is worth asking again.
"""

import os
import sys
from pathlib import Path

from gpu_metrics.finish.queue import finish_after_job
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.gone_jobs import close_if_gone
from gpu_metrics.schedulers.slurm.node_state import HookFolder


def main(hook: HookFolder) -> bool:
    """Whether the matter is settled."""
    # Any file that the driver opened just as the sampler started us.
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    run = hook.run()
    try:
        row = close_if_gone(hook)
    except SlurmError:
        return False
    if run and run.orphaned_mark.exists():
        finish_after_job([run])
    return row is None or row.facts.state != "COMPLETING"


if __name__ == "__main__":
    sys.exit(not main(HookFolder(Path(sys.argv[1]))))
