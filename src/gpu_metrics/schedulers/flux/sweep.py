"""What `sweep` does for the Flux instances in the site's store."""

from collections.abc import Iterator

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.sweep import Attempt, open_runs_of, sweep_open_runs
from gpu_metrics.schedulers.flux import ids


def sweep_store(settings: Settings, instance: str) -> Iterator[Attempt]:
    """Only on_summary can be owed here."""
    for job_id, problem in sweep_open_runs(open_runs_of(settings, instance), settings):
        yield Attempt(ids.as_f58(int(job_id)), problem)
