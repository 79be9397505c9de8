"""What finishing a run asks of its scheduler, whose own ending.py may have an `ending_for`."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, JobSummary
from gpu_metrics.schedulers import registry


class Answer(NamedTuple):
    """What the scheduler says of a run that has ended."""

    facts: JobFacts
    problem: str | None = None  # why it is worth asking again later
    gid: int | None = None  # the group that the job ran as
    # Puts a summary in a field of the job's record. None if this run has no record of its own.
    write_record: Callable[[JobSummary, str], None] | None = None
    goes_on: bool = False  # it has not ended after all, but runs on without some of its nodes
    is_requeued: bool = False  # another run follows, which its state may not say


class Ending:
    """As it stands, this is a scheduler with nothing to add to what a run's parts came with."""

    def ask(self, part: NodePart, submit: float | None, *, waits: bool) -> Answer:
        """It never raises. With `waits`, it gives the scheduler time to hear of the run's end."""
        return Answer(JobFacts())

    def outage(self) -> str | None:
        """Why asking again about an old run is of no use for now."""
        return None

    def active_runs(self) -> set[tuple[str, int]]:
        """The raw id and restart count of each run that has not ended."""
        return set()

    def gpu_count(self, job_id: str) -> int | None:
        """Of the whole job, where `ask` leaves that out."""
        return None

    def nodes_with_gpus(self, node_list: str) -> set[str] | None:
        return None


def ending_for(scheduler: str, store: StoreSpec, cluster: str) -> Ending:
    if not registry.has_part(scheduler, "ending"):
        return Ending()
    ending: Ending = registry.part_of(scheduler, "ending").ending_for(store, cluster)
    return ending
