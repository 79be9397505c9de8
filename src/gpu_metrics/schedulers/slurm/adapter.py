"""Slurm, as the rest of the program sees it."""

import os
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import (
    BookedArray,
    BookedRun,
    BookedRuns,
    Inquiry,
    JobName,
    ListedPeriod,
    OwnJob,
    Scheduler,
    Tell,
)
from gpu_metrics.schedulers.slurm import bookings, ids, installed, own_jobs
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import accounting_rows, is_federated
from gpu_metrics.schedulers.slurm.inquiry import SlurmInquiry

_IDS_AT_A_TIME = 500


class Slurm(Scheduler):
    name = "slurm"
    title = "Slurm"
    program = "scontrol"
    job_id_variables = ("SLURM_JOB_ID",)
    record_place = "in sacct"

    def use_installed(self) -> None:
        installed.use_installed_slurm()

    def owns_cluster(self, cluster: str) -> bool:
        """The site chooses its ClusterName."""
        return True

    def swept_clusters(self, store: StoreSpec) -> list[str]:
        """Its own alone: clusters that share a store cannot write each other's records."""
        return [installed.local_cluster()] if self in registry.of_this_host() else []

    def chosen_cluster(self) -> str | None:
        return commands.chosen_cluster()

    def searched_clusters(self, stored: list[str], name: JobName | None) -> list[str]:
        """Clusters that share a store have the same job ids, unless they are a federation."""
        if name and is_federated(name.id):
            return stored
        one = self.chosen_cluster() or (_callers_cluster() if len(stored) > 1 else None)
        return [one] if one else stored

    def parse_name(self, text: str) -> JobName | None:
        return ids.parse(text)

    def inquire(self, name: JobName, settings: Settings) -> AbstractContextManager[Inquiry]:
        return nullcontext(SlurmInquiry(self, name, settings))

    def runs_in(
        self, period: ListedPeriod, uids: list[int] | None, settings: Settings, on_gap: Tell
    ) -> BookedRuns:
        return BookedRuns(bookings.runs_in(period, uids, on_gap))

    def history_cluster(self) -> str | None:
        return self.chosen_cluster() or _callers_cluster()

    def past_runs(self, period: ListedPeriod) -> list[BookedRun]:
        gaps: list[str] = []
        runs = bookings.runs_in(period, None, gaps.append)
        # Asking again would not mend a blind spot, and every list of jobs names those afresh.
        if gaps and (faults := set(gaps) - set(bookings.blind_spots(of_others=True))):
            raise SlurmError(min(faults))
        return runs

    def runs_of_jobs(self, raw_ids: Collection[str]) -> list[BookedRun]:
        numbers = sorted(each for each in raw_ids if each.isdecimal() and ids.is_possible(each))
        rows = []
        for first in range(0, len(numbers), _IDS_AT_A_TIME):
            some = set(numbers[first : first + _IDS_AT_A_TIME])
            # An array's id brings all its tasks.
            found = accounting_rows(",".join(sorted(some)))
            rows += [row for row in found if row.raw_id in some]
        return bookings.as_runs(rows, [])

    def runs_now(self, uids: list[int] | None, settings: Settings, on_gap: Tell) -> BookedRuns:
        return BookedRuns(bookings.runs_now(uids, on_gap))

    def own_queued_jobs(self, settings: Settings) -> list[OwnJob]:
        return own_jobs.queued()

    def array(self, array_id: str, on_gap: Tell) -> BookedArray:
        if not ids.is_possible(array_id):
            return BookedArray([], None, 0)
        return bookings.array(array_id, on_gap)


def _callers_cluster() -> str | None:
    with suppress(SlurmError):
        return _asked_cluster()
    return None


@cache
def _asked_cluster() -> str:
    """A failure is not remembered, since a web server outlasts an outage."""
    return os.environ.get("SLURM_CLUSTER_NAME") or commands.cluster_name()


SCHEDULER = Slurm()
