"""Which schedulers `doctor` checks.

A scheduler may have a package here under its name. In it, checks.py has check_scheduler(request),
node_checks.py has check_node(settings) for --node, and a trial_job.py shows that --job works.
"""

import importlib
import importlib.util
from collections.abc import Iterator
from types import ModuleType
from typing import NamedTuple

from gpu_metrics.admin.doctor.result import CheckResult
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers import registry


class TrialJob(NamedTuple):
    submit_options: list[str]
    wait_s: float


class CheckRequest(NamedTuple):
    settings: Settings | None  # None if the config cannot be read
    has_gpus: bool
    trial: TrialJob | None
    is_main_scheduler: bool  # the one named, or the outermost on this host


def schedulers_with(module: str) -> list[str]:
    """The outermost first."""
    return [
        name
        for name in reversed(registry.PACKAGES)
        if importlib.util.find_spec(f"{__package__}.{name}")
        and importlib.util.find_spec(f"{__package__}.{name}.{module}")
    ]


def check_schedulers(
    named: str | None, settings: Settings | None, trial: TrialJob | None, *, has_gpus: bool
) -> Iterator[CheckResult]:
    names = [named] if named else [scheduler.name for scheduler in registry.present()]
    if trial and not set(names) & set(schedulers_with("trial_job")):
        # Its trial will say what is missing.
        names.insert(0, schedulers_with("trial_job")[0])
    for name in names:
        if name in schedulers_with("checks"):
            request = CheckRequest(settings, has_gpus, trial, is_main_scheduler=name == names[0])
            yield from _module(name, "checks").check_scheduler(request)


def check_node(settings: Settings) -> Iterator[CheckResult]:
    """Whatever is on PATH: a health check's may lack the scheduler, and these ask nobody."""
    for name in schedulers_with("node_checks"):
        yield from _module(name, "node_checks").check_node(settings)


def _module(name: str, module: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{name}.{module}")
