"""The simulated running jobs, and the switch that hides every real scheduler."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpu_metrics.model.keep import Keep
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow

# Both by job id.
RUNNING: dict[str, JobRow] = {}
KEEPS: dict[str, Keep | None] = {}


@contextmanager
def in_place_of_all_schedulers() -> Iterator[None]:
    """Without the others, the caller's own Flux jobs and commands are out of sight too."""
    real = registry.PACKAGES
    registry.PACKAGES = {"slurm": "gpu_metrics.schedulers.simulated"}
    try:
        yield
    finally:
        registry.PACKAGES = real
        RUNNING.clear()
        KEEPS.clear()
