"""What every launcher does."""

import os
from contextlib import suppress
from typing import NoReturn

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings
from gpu_metrics.devices import slow_start
from gpu_metrics.model.stalls import StallLimits
from gpu_metrics.sampler.folder import SamplerFolder


def become_sampler(folder: SamplerFolder) -> NoReturn:
    """By exec, which sheds the launcher's imports, unless the driver would have to start again."""
    if slow_start.kept:
        from gpu_metrics.sampler.__main__ import main

        main(folder)
    command = folder.command()
    os.execv(command[0], command)


def site_stall_limits(settings: Settings) -> StallLimits | None:
    """Most sites have no rules, and their jobs are spared the time that it takes to read them."""
    if not settings.rules_file.exists():
        return None
    from gpu_metrics.advice.rule_reader import checked_site_rules

    # The finisher tells of a fault in them.
    with suppress(Failure, OSError):
        return checked_site_rules(settings).stall_limits
    return None
