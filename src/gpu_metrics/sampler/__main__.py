"""python -m gpu_metrics.sampler FOLDER

The one module of the sampler that looks upward, for its scheduler's link.
"""

import gc
import os
import sys
from pathlib import Path
from typing import NoReturn

from gpu_metrics.base import log
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.control import Control
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.link import ProcessTreeLink, SchedulerLink
from gpu_metrics.sampler.loop import sample
from gpu_metrics.schedulers.slurm.sampler_link import link


def link_for(allocation: Allocation) -> SchedulerLink:
    return ProcessTreeLink(allocation) if allocation["owner"]["root_pid"] else link(allocation)


def main(folder: SamplerFolder) -> NoReturn:
    with log.failure_logged(f"the sampler of {folder.path} stopped"):
        control, allocation = Control(), folder.read_allocation()
        link = link_for(allocation)
        # So that no collection goes through all that code again.
        gc.freeze()
        sample(folder, allocation, link, control)
    # The scheduler is waiting, and nothing is left for Python to tidy.
    os._exit(0)


if __name__ == "__main__":
    main(SamplerFolder(Path(sys.argv[1])))
