"""Started by the Epilog, to finish the run and then the rest of the node's queue.

python -m gpu_metrics.schedulers.slurm.finisher [RUN_FOLDER]
"""

import sys
from pathlib import Path

from gpu_metrics.finish.queue import finish_after_job
from gpu_metrics.schedulers.slurm.node_state import RunFolder

if __name__ == "__main__":
    finish_after_job([RunFolder(Path(name)) for name in sys.argv[1:]])
