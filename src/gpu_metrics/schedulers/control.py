"""What the site's policy, and `keep`, may ask of a scheduler. Nothing else of ours touches a job.

A scheduler's package may have a control.py, whose `connect(settings)` is a context manager that
gives its Control. `registry.controlled()` names those of this host.
"""

from typing import NamedTuple, Protocol

from gpu_metrics.base.errors import Failure
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.keep import Keep
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.part import NodePart


class RunningJob(NamedTuple):
    """One run that holds its nodes. Times are epoch seconds, by the scheduler's clock."""

    scheduler: str
    cluster: str  # as in the store
    id: str  # the raw id, as in the store
    display_id: str
    uid: int
    user: str
    start: float
    nodes: list[str]  # as its parts name them; under Slurm also those without GPUs
    gpu_count: int | None  # None where Slurm does not account for GPUs, and for shares of one
    submit: float | None = None
    restart: int = 0
    name: str = ""  # the owner's own text
    account: str | None = None
    qos: str | None = None
    reservation: str | None = None
    partition: str | None = None
    state: str = "RUNNING"  # in any other, such as SUSPENDED, it must be left alone
    suspended_s: float = 0  # in all, so far; it can differ by a second or two between listings
    time_limit_s: float | None = None
    is_interactive: bool = False  # by how it was submitted, and never by its name
    keep: Keep | None = None  # as asked for; `keeping.current_grant` says what is allowed
    why_never_ended: str | None = None  # `signal` and `cancel` refuse it, for this reason

    @property
    def key(self) -> RunKey:
        return RunKey(self.id, self.uid, self.restart, self.submit, self.start, None)

    def is_same_run(self, other: "RunningJob") -> bool:
        return (self.cluster, self.key) == (other.cluster, other.key)


class Control(Protocol):
    """Each method raises a Failure if the scheduler fails or refuses."""

    cluster: str

    def running_jobs(self) -> list[RunningJob]:
        """Every user's jobs that have GPUs, suspended ones too, in a fixed number of calls."""

    def parts_of(self, job: RunningJob) -> list[NodePart]:
        """What its nodes last wrote, however old. It makes no call to the scheduler.

        A damaged part is a Failure, and a store's fault may be an OSError.
        """

    def look_up(self, job: RunningJob) -> RunningJob | None:
        """The same run as it is now. None if it has ended, even if another run has its id."""

    def mail_user(self, job: RunningJob) -> str | None:
        """Where its owner asked for its mail to go. It is her own text, and costs two calls."""

    def tell(self, job: RunningJob, line: str) -> None:
        """In its output or on its terminal. The line is short: Slurm passes on 1,000 bytes."""

    def signal(self, job: RunningJob, signal_name: str, notice: Notice) -> None:
        """Such as USR1, to its script and all its steps. See `cancel`."""

    def cancel(self, job: RunningJob, notice: Notice) -> None:
        """It looks the job up once more, and refuses unless that very run is still RUNNING.

        Write the notice in the store first, and put the earlier one back if this raises.
        """

    def jobs_named(self, name: str) -> list[RunningJob]:
        """For `keep`: the running jobs under an id that a user gave. An array has several."""

    def set_keep(self, job: RunningJob, keep: Keep | None) -> None:
        """The scheduler decides who may: the job's owner, or an administrator."""


def refuse_unless_endable(job_now: RunningJob | None) -> None:
    """For `signal` and `cancel`, with what `look_up` has just returned."""
    if job_now is None:
        raise Failure("that run has ended")
    if job_now.state != "RUNNING":
        raise Failure(f"it is now {job_now.state}")
    if job_now.why_never_ended:
        raise Failure(job_now.why_never_ended)
