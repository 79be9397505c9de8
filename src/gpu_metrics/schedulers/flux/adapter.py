"""Flux, as the rest of the program sees it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from gpu_metrics.base import log
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.schedulers.api import (
    BookedRuns,
    Inquiry,
    JobName,
    ListedPeriod,
    OwnJob,
    Scheduler,
    Tell,
)
from gpu_metrics.schedulers.flux import bookings, ids
from gpu_metrics.schedulers.flux.inquiry import FluxInquiry
from gpu_metrics.schedulers.flux.instance import if_reachable
from gpu_metrics.store.layout import clusters_in

# Its ids pass this in an instance's first quarter of a second. A lower number is another's id.
_LEAST_ID = 1 << 32


class Flux(Scheduler):
    name = "flux"
    title = "Flux"
    program = "flux"
    # A batch script has only the second.
    job_id_variables = ("FLUX_JOB_ID", "FLUX_ENCLOSING_ID")
    record_place = "Flux"
    has_personal_runs = True
    restarts_jobs = False

    def owns_cluster(self, cluster: str) -> bool:
        return ids.is_instance_name(cluster)

    def swept_clusters(self, store: StoreSpec) -> list[str]:
        """Every instance, since most are gone soon and have no host of their own."""
        return list(filter(self.owns_cluster, clusters_in(store)))

    def parse_name(self, text: str) -> JobName | None:
        """An id, or INSTANCE/ID."""
        if re.fullmatch("[0-9]{1,10}", text) and int(text) < _LEAST_ID:
            return None
        cluster, _, id_text = text.rpartition("/")
        job_id = ids.decode(id_text) if not cluster or self.owns_cluster(cluster) else None
        return None if job_id is None else JobName(str(job_id), cluster or None)

    def display_id(self, raw_id: str) -> str:
        return ids.as_f58(int(raw_id))

    def facts_from_id(self, raw_id: str) -> JobFacts:
        return JobFacts(display_id=self.display_id(raw_id), user_supplied=True)

    @contextmanager
    def inquire(self, name: JobName, settings: Settings) -> Iterator[Inquiry]:
        with if_reachable() as instance:
            is_its_own = instance and name.cluster in (None, instance.name)
            yield FluxInquiry(self, name, settings, instance if is_its_own else None)

    def runs_in(
        self, period: ListedPeriod, uids: list[int] | None, settings: Settings, on_gap: Tell
    ) -> BookedRuns:
        return bookings.runs_within_reach(period, uids, settings, on_gap) or BookedRuns([])

    def runs_now(
        self, uids: list[int] | None, settings: Settings, on_gap: Tell
    ) -> BookedRuns | None:
        return bookings.runs_within_reach(None, uids, settings, on_gap)

    def own_queued_jobs(self, settings: Settings) -> list[OwnJob]:
        """Those that run. Only the resources that a job was given tell of GPUs."""
        booked = self.runs_now([os.getuid()], settings, log.warn)
        return [
            OwnJob(JobName(job["id"], job["cluster"]), run.facts.submit or 0, run.facts.start)
            for run in (booked.runs if booked else [])
            for job in [run.booking.job]
        ]


SCHEDULER = Flux()
