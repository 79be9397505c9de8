"""A launcher's last act."""

import os
from typing import NoReturn

from gpu_metrics.devices import slow_start
from gpu_metrics.sampler.folder import SamplerFolder


def become_sampler(folder: SamplerFolder) -> NoReturn:
    """By exec, which sheds the launcher's imports, unless the driver would have to start again."""
    if slow_start.kept:
        from gpu_metrics.sampler.__main__ import main

        main(folder)
    command = folder.command()
    os.execv(command[0], command)
