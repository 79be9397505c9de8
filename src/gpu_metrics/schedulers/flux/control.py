"""Lists, warns, signals and cancels the jobs of the Flux instance within reach.

An id is never used twice in an instance, and a job never runs twice.
"""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.text import printable
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.model.keep import Keep
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.part import NodePart
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.control import Control, RunningJob, refuse_unless_endable
from gpu_metrics.schedulers.flux.instance import connected
from gpu_metrics.schedulers.flux.job import FluxJob
from gpu_metrics.schedulers.flux.owners_figures import OwnersFigures
from gpu_metrics.schedulers.flux.record import STORE_KEY
from gpu_metrics.schedulers.keeping import format_keep, parse_keep


class FluxControl(Control):
    def __init__(self, connections: ExitStack) -> None:
        self._connections = connections
        self._instance = connections.enter_context(connected())
        self.cluster = self._instance.name
        self._figures = OwnersFigures()
        self._store_by_id: dict[str, str | None] = {}

    def running_jobs(self) -> list[RunningJob]:
        """Only the instance's owner, and root where Flux takes it for that, see others' jobs."""
        jobs = self._running([entry["id"] for entry in self._instance.call("listed", None, None)])
        stores = self._instance.call("paths", [int(job.id) for job in jobs], STORE_KEY)
        self._store_by_id = {job.id: store for job, store in zip(jobs, stores, strict=True)}
        return jobs

    def parts_of(self, job: RunningJob) -> list[NodePart]:
        store = self._store_by_id.get(job.id)
        return self._figures.read(job, store) if store else []

    def look_up(self, job: RunningJob) -> RunningJob | None:
        return next(filter(job.is_same_run, self._running([int(job.id)])), None)

    def mail_user(self, job: RunningJob) -> str | None:
        return None

    def tell(self, job: RunningJob, line: str) -> None:
        self._instance.call("say", int(job.id), job.uid, printable(line))

    def signal(self, job: RunningJob, signal_name: str, notice: Notice) -> None:
        with self._ending(job, notice):
            self._instance.call("kill", int(job.id), signal.Signals[f"SIG{signal_name}"].value)

    def cancel(self, job: RunningJob, notice: Notice) -> None:
        with self._ending(job, notice):
            note = f"The site's policy cancelled the job. {notice['seen']}"
            self._instance.call("cancel", int(job.id), note)

    def jobs_named(self, name: str) -> list[RunningJob]:
        parsed = registry.named("flux").parse_name(name)
        # A session's owner reads her warning, and answers it, inside the job's own instance.
        if parsed and parsed.id == self._instance.parent_id:
            self._instance = self._connections.enter_context(connected(to_parent=True))
            self.cluster = self._instance.name
        if parsed is None or parsed.cluster not in (None, self.cluster):
            return []
        return self._running([int(parsed.id)])

    def set_keep(self, job: RunningJob, keep: Keep | None) -> None:
        """An empty one, unlike none, also ends the keep that the job was submitted with."""
        self._instance.call("memo", int(job.id), {"keep": format_keep(keep) if keep else ""})

    @contextmanager
    def _ending(self, job: RunningJob, notice: Notice) -> Iterator[None]:
        """The job's nodes may not see the site's store, so its memo gets the notice too."""
        refuse_unless_endable(self.look_up(job))
        self._instance.call("memo", int(job.id), {"notice": notice})
        try:
            yield
        except Failure:
            with suppress(Failure):
                self._instance.call("memo", int(job.id), {"notice": None})
            raise

    def _running(self, job_ids: list[int]) -> list[RunningJob]:
        jobs = self._instance.jobs(job_ids)
        return [_as_running(job) for job in jobs if job.facts.state == "RUNNING" and job.gpu_nodes]


@contextmanager
def connect(settings: Settings) -> Iterator[Control]:
    with ExitStack() as connections:
        yield FluxControl(connections)


def _as_running(job: FluxJob) -> RunningJob:
    facts = job.facts
    return RunningJob(
        scheduler="flux",
        cluster=job.cluster,
        id=str(job.id),
        display_id=facts.display_id or str(job.id),
        uid=job.uid,
        user=user_name(job.uid),
        start=facts.start or 0,
        nodes=[node.name for node in job.gpu_nodes],
        gpu_count=facts.gpu_count,
        submit=facts.submit,
        name=facts.name or "",
        account=facts.account,
        partition=job.queue,
        time_limit_s=facts.time_limit_s,
        is_interactive=bool(facts.interactive),
        keep=parse_keep(job.memo.get("keep", job.keep_option)),
    )
