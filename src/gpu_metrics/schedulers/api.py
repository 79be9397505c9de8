"""What the rest of the program may ask of a scheduler.

The defaults are those of one that can tell nothing. Its runs are still found, in the stores.
"""

import shutil
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple, Protocol

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.row import Booking
from gpu_metrics.model.summary import Job, JobFacts, JobSummary

Tell = Callable[[str], None]
JobAddress = tuple[str, str]  # the cluster and the raw id


class JobName(NamedTuple):
    """What a user's name for a job says by its form alone."""

    id: str  # the raw id, or a display id that the store files the job under too
    cluster: str | None = None
    array_id: str | None = None  # the array that it may be, or be a task of
    step: str | None = None  # such as 0 or batch; it stands for its job
    is_whole_array: bool = False  # and not the task whose raw id is the array's


class OwnJob(NamedTuple):
    """One of the caller's GPU jobs that its scheduler still holds. Times are epoch seconds."""

    name: JobName
    submit: float
    start: float | None  # None while it waits


class BookedRun(NamedTuple):
    """A run that has started, as its scheduler tells it."""

    booking: Booking
    facts: JobFacts
    keys: list[RunKey]  # several if it changed its submit time, as a resized job does
    on_record: JobSummary | None = None  # from the totals on the scheduler's record of the job


class BookedRuns(NamedTuple):
    runs: list[BookedRun]
    callers_cluster: str | None = None  # where the caller is inside one that may be another's job


class BookedArray(NamedTuple):
    runs: list[BookedRun]
    owner_uid: int | None
    pending_count: int


class ListedPeriod(NamedTuple):
    """What `jobs` wants listed, and what the stores already have of it."""

    since: float
    until: float
    finished: Collection[JobAddress]
    unfinished: Collection[JobAddress]


class RunSoFar(NamedTuple):
    parts: list[NodePart]
    facts: JobFacts
    has_ended: bool = False


class Inquiry:
    """The questions that `show` may have about one job. Each is asked only when it is needed."""

    def __init__(self, scheduler: "Scheduler", name: JobName) -> None:
        self.scheduler = scheduler
        self.name = name
        # A scheduler that is asked at once narrows these: the cluster, and the run with the id now.
        self.cluster = name.cluster
        self.key: RunKey | None = None

    def owner_uid(self) -> int | None:
        return None

    def raw_id(self) -> str:
        """What the stores have the job under, if not under its name."""
        return self.name.id

    def refuse_if_ambiguous(self, clusters: list[str]) -> None:
        """These all have a job of that id. Unless this raises a Failure, the newest is meant."""

    def run_so_far(self, stored_parts: list[NodePart]) -> RunSoFar:
        """For a run that is not finished in any store. The scheduler may hold more parts."""
        return RunSoFar(stored_parts, self.scheduler.facts_from_id(self.name.id))

    def was_requeued(self, job: Job) -> bool:
        """Whether another run follows this one, which its state may not say."""
        return False

    def amend(self, summary: JobSummary) -> None:
        """Adds to the newest stored run what has become known since."""

    def other_components(self) -> list[str]:
        """The ids of the rest of a heterogeneous job, whose name is also its first component's."""
        return []

    def summary_on_record(self) -> JobSummary | None:
        return None

    def why_no_report(self) -> str:
        return "no run has that id"

    def may_report_later(self) -> bool | None:
        """Whether its newest run's figures may yet come. None if the scheduler did not answer."""
        return False


class Scheduler(Protocol):
    """A package's adapter.py has one, as SCHEDULER. It inherits from this for the defaults."""

    name: str  # as in the registry, and in a summary's job.scheduler
    title: str  # as in a sentence
    program: str | None = None  # the command that shows it to be installed
    job_id_variables: tuple[str, ...] = ()  # in a job's environment, the innermost first
    record_place: str | None = None  # ends "no report in the store or ..."
    has_site_runs: bool = True  # whether it files runs in the site's store
    has_personal_runs: bool = False  # whether it files runs in their owner's own store
    restarts_jobs: bool = True

    def is_present(self) -> bool:
        return bool(self.program and shutil.which(self.program))

    def use_installed(self) -> None:
        """Lets this process run the programs that the hooks run, wherever its PATH leads."""
        return

    def owns_cluster(self, cluster: str) -> bool:
        """Whether a store's folder can be its own, by the name. registry.owner_of decides."""
        return cluster.startswith(f"{self.name}-")

    def swept_clusters(self, store: StoreSpec) -> list[str]:
        """Those of the site's store that this host should sweep."""
        return []

    def chosen_cluster(self) -> str | None:
        """The one that the user has asked for, by our option or by the scheduler's own means."""
        return None

    def searched_clusters(self, stored: list[str], name: JobName | None) -> list[str]:
        """Where to look for a job, or with None for a list, given its clusters in a store."""
        return stored

    def parse_name(self, text: str) -> JobName | None:
        """None unless the text has the form of its ids."""

    def display_id(self, raw_id: str) -> str:
        """As its users write the id, as far as the id alone tells."""
        return raw_id

    def facts_from_id(self, raw_id: str) -> JobFacts:
        """For a run that the scheduler does not know, or cannot be asked about."""
        return JobFacts(display_id=self.display_id(raw_id))

    def inquire(self, name: JobName, settings: Settings) -> AbstractContextManager[Inquiry]:
        return nullcontext(Inquiry(self, name))

    def runs_in(
        self, period: ListedPeriod, uids: list[int] | None, settings: Settings, on_gap: Tell
    ) -> BookedRuns:
        """Those that ended in the period or run now. It may add others. No `uids` is every user."""
        return BookedRuns([])

    def history_cluster(self) -> str | None:
        """The one that the next two tell of. None if it keeps no history, or cannot say now."""
        return None

    def past_runs(self, period: ListedPeriod) -> list[BookedRun]:
        """As `runs_in` for every user, but a Failure in place of a list that is cut short."""
        return []

    def runs_of_jobs(self, raw_ids: Collection[str]) -> list[BookedRun]:
        """All the runs in its history that had those ids, or a Failure."""
        return []

    def runs_now(
        self, uids: list[int] | None, settings: Settings, on_gap: Tell
    ) -> BookedRuns | None:
        """None where the caller is outside its reach, and a Failure where it should answer."""
        return None

    def own_queued_jobs(self, settings: Settings) -> list[OwnJob]:
        """For `last`: the stores hear of a job only some seconds after its start."""
        return []

    def array(self, array_id: str, on_gap: Tell) -> BookedArray:
        return BookedArray([], None, 0)
