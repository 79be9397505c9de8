"""Started by `run`: finds the GPUs that its command will see, and becomes the sampler.

python -m gpu_metrics.schedulers.standalone.launcher FOLDER
"""

import os
import sys
from pathlib import Path

from gpu_metrics.base.errors import describe
from gpu_metrics.devices.discovery import visible_uuids
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.numbering import numbered
from gpu_metrics.devices.vendor import Vendor
from gpu_metrics.model.allocation import whole_gpu
from gpu_metrics.sampler.control import exit_soon_after_hangup
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.schedulers.launching import become_sampler
from gpu_metrics.schedulers.slurm.numbering import given_by_slurm
from gpu_metrics.schedulers.slurm.paths import PROLOG
from gpu_metrics.schedulers.standalone.sampling import DRIVER_TIMEOUT_S, PROBLEM_FILE


def launch(folder: SamplerFolder) -> None:
    allocation = folder.read_allocation()
    visible = visible_uuids(os.environ, DRIVER_TIMEOUT_S)
    # So that inside a Slurm job this weighs the same GPUs as the job's own sampler.
    given = given_by_slurm(visible.uuids, os.environ, PROLOG)

    def numbers(vendor: Vendor) -> dict[str, int]:
        if len(visible.among) > 1:
            raise DriverError("this machine has GPUs of several makes, each numbered from 0")
        return vendor.numbers(visible.among[vendor], os.environ)

    allocation["gpus"] = numbered(list(map(whole_gpu, given)), numbers)
    if set(given) != set(visible.if_renumbered):
        allocation["numbered_gpus"] = numbered(list(map(whole_gpu, visible.if_renumbered)), numbers)
    folder.write_allocation(allocation)
    become_sampler(folder)


if __name__ == "__main__":
    exit_soon_after_hangup()
    sampler_folder = SamplerFolder(Path(sys.argv[1]))
    try:
        launch(sampler_folder)
    except Exception as error:
        (sampler_folder.path / PROBLEM_FILE).write_text(describe(error))
        # A thread may be stuck in the driver.
        os._exit(1)
