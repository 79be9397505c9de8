"""The names by which lists lead to runs, of which they know less than a summary tells."""

from typing import cast

from flask import url_for

from gpu_metrics.model.identity import MAY_RESTART_STATES
from gpu_metrics.model.summary import Job
from gpu_metrics.query.listing.entry import Entry
from gpu_metrics.schedulers import registry
from gpu_metrics.web import finding


class RunNames:
    """A job's id names its last run, so each run of a requeued job is ID.restartN."""

    def __init__(self, entries: list[Entry]) -> None:
        self._requeued = {
            (entry.cluster, entry.uid, entry.id)
            for entry in entries
            # A period can hide the run that followed.
            if entry.restart or entry.state in MAY_RESTART_STATES
        }

    def link(self, run: Entry) -> dict[str, str]:
        """`run` is its whole name, with Flux's instance, and `title` the part to show."""
        is_requeued = (run.cluster, run.uid, run.id) in self._requeued
        name = _name(run.scheduler, run.cluster, run.id, run.restart if is_requeued else None)
        address = url_for("job_page.job", job_id=name)
        return {"run": name, "title": name.rpartition("/")[2], "address": address}


def run_address(cluster: str, job_id: str, restart: int | None = None) -> str:
    """Of a run in the site's store."""
    name = _name(registry.owner_of(cluster).name, cluster, job_id, restart)
    return url_for("job_page.job", job_id=name)


def _name(scheduler: str, cluster: str, job_id: str, restart: int | None) -> str:
    job = cast(Job, {"scheduler": scheduler, "cluster": cluster})
    return finding.name_of(
        job, job_id, restart if registry.named(scheduler).restarts_jobs else None
    )
