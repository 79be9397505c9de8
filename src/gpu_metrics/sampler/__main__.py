"""python -m gpu_metrics.sampler FOLDER

The one module of the sampler that looks upward, for its scheduler's link.
"""

import gc
import os
import sys
from pathlib import Path
from typing import NoReturn

from gpu_metrics.base import log
from gpu_metrics.host.reader import HostReader
from gpu_metrics.host.watch import HostWatch
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.sampler.control import ControlPipe
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.link import SchedulerLink
from gpu_metrics.sampler.loop import sample
from gpu_metrics.schedulers import registry


def link_for(allocation: Allocation) -> SchedulerLink:
    module = registry.part_of(allocation["job"]["scheduler"], "sampler_link")
    link: SchedulerLink = module.LINK(allocation)
    return link


def main(folder: SamplerFolder) -> NoReturn:
    with log.failure_logged(f"the sampler of {folder.path} stopped"):
        control, allocation = ControlPipe(), folder.read_allocation()
        link = link_for(allocation)
        # Simulated GPUs have no job beside them.
        host = (
            None
            if allocation["simulated"]
            else HostWatch(HostReader(link).look, allocation["job"]["id"])
        )
        # So that no collection goes through all the imported code again.
        gc.freeze()
        sample(folder, allocation, link, control, host)
    # The scheduler is waiting, and nothing is left for Python to tidy.
    os._exit(0)


if __name__ == "__main__":
    main(SamplerFolder(Path(sys.argv[1])))
