"""What `sweep` does for the Flux instances in the site's store."""

from collections.abc import Iterator

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.sweep import Attempt, open_inboxes, sweep_inboxes
from gpu_metrics.schedulers.flux import ids


def sweep_store(settings: Settings, instance: str) -> Iterator[Attempt]:
    """Only on_summary can be owed here."""
    for job_id, problem in sweep_inboxes(open_inboxes(settings, instance), settings):
        yield Attempt(ids.as_f58(int(job_id)), problem)
