"""Started by `run`: finds the GPUs that its command will see, and becomes the sampler.

python -m gpu_metrics.schedulers.standalone.launcher FOLDER
"""

import os
import sys
from pathlib import Path

from gpu_metrics.base.errors import describe
from gpu_metrics.devices.discovery import visible_uuids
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
    allocation["gpus"] = list(map(whole_gpu, given))
    if set(given) != set(visible.if_renumbered):
        allocation["numbered_gpus"] = list(map(whole_gpu, visible.if_renumbered))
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
