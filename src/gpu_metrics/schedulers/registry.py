"""The schedulers, by name. Each is loaded when first asked for: the sampler imports this too."""

import importlib
import importlib.util
from types import ModuleType
from typing import TYPE_CHECKING

from gpu_metrics.base.errors import Failure

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from gpu_metrics.config.settings import Settings
    from gpu_metrics.schedulers.api import JobName, Scheduler
    from gpu_metrics.schedulers.control import Control

# The innermost first: each can run inside a job of those below it. The last takes any cluster name.
PACKAGES = {
    "standalone": "gpu_metrics.schedulers.standalone",
    "flux": "gpu_metrics.schedulers.flux",
    "slurm": "gpu_metrics.schedulers.slurm",
}


def part_of(name: str, module: str) -> ModuleType:
    """A module of a scheduler's package, such as part_of("slurm", "ending")."""
    return importlib.import_module(f"{_package(name)}.{module}")


def has_part(name: str, module: str) -> bool:
    return importlib.util.find_spec(f"{_package(name)}.{module}") is not None


def named(name: str) -> "Scheduler":
    scheduler: Scheduler = part_of(name, "adapter").SCHEDULER
    return scheduler


def every() -> "list[Scheduler]":
    return [named(name) for name in PACKAGES]


def present() -> "list[Scheduler]":
    """Those on PATH, the outermost first."""
    return [scheduler for scheduler in reversed(every()) if scheduler.is_present()]


def of_this_host() -> "list[Scheduler]":
    """For a chore that is pointless with none: then the outermost, which will say what it lacks."""
    return present() or every()[-1:]


def controlled() -> list[str]:
    """The names of this host's schedulers whose jobs a policy can act on."""
    return [scheduler.name for scheduler in of_this_host() if has_part(scheduler.name, "control")]


def control_of(name: str, settings: "Settings") -> "AbstractContextManager[Control]":
    """Entering it raises a Failure if the scheduler is out of reach."""
    control: AbstractContextManager[Control] = part_of(name, "control").connect(settings)
    return control


def use_installed() -> None:
    """Call it first in a command that root runs, whose PATH may lack the site's scheduler."""
    for scheduler in every():
        scheduler.use_installed()


def owner_of(cluster: str, *, personal: bool = False) -> "Scheduler":
    """Whose runs a cluster's folder holds, in the site's store or in a personal one."""
    owner = next(scheduler for scheduler in every() if scheduler.owns_cluster(cluster))
    # There, any other name is a host's.
    return named("standalone") if personal and not owner.has_personal_runs else owner


def parse_name(text: str) -> "tuple[Scheduler, JobName] | None":
    """Whose job id it is. Where several write theirs alike, one that is present comes first."""
    readings = [(each, name) for each in every() if (name := each.parse_name(text))]
    return min(readings, key=lambda reading: not reading[0].is_present(), default=None)


def chosen_cluster() -> str | None:
    return next(filter(None, (scheduler.chosen_cluster() for scheduler in every())), None)


def _package(name: str) -> str:
    if name not in PACKAGES:
        raise Failure(f"this release knows no scheduler '{name}'")
    return PACKAGES[name]
