"""Finds a job's newest run in the stores, whether it has finished or not."""

from collections.abc import Callable, Container, Iterable, Iterator

from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import Outcome, summarize
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, from_rfc3339
from gpu_metrics.report.footprint import footprint_of
from gpu_metrics.store.archive import ArchivedRun, archived_run_of, archived_runs
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import open_runs_in

FoundRun = ArchivedRun | list[NodePart]


def find_run(
    users: Iterable[UserFolder], job_id: str, restart: int | None = None
) -> FoundRun | None:
    """An archived run, or the parts so far of one that is not merged yet."""
    runs: list[tuple[float, int | None, int, FoundRun]] = []
    for user in users:
        for archived in archived_runs(user, job_id):
            job = archived.summary["job"]
            runs.append((from_rfc3339(job["start"]), job["restart"], user.uid, archived))
        raw_ids = {job_id, user.raw_id(job_id)}
        for open_run in open_runs_in(user):
            parts = list(open_run.read().values()) if open_run.job_id in raw_ids else []
            if parts and not archived_run_of(user, parts[0], submit=None):
                runs.append((parts[0]["started_at"], open_run.restart, user.uid, parts))
    if not runs:
        return None
    runs.sort(key=lambda run: run[0], reverse=True)
    # Slurm reuses ids: an older job of somebody else is not this job's earlier run.
    owner_uid = runs[0][2]
    wanted = (run for _, number, uid, run in runs if uid == owner_uid and restart in (None, number))
    return next(wanted, None)


def unmerged_runs(
    user: UserFolder, on_damage: Callable[[str], None], raw_ids: Container[str] | None = None
) -> Iterator[list[NodePart]]:
    for open_run in open_runs_in(user):
        if raw_ids is None or open_run.job_id in raw_ids:
            with failure_told(on_damage):
                parts = list(open_run.read().values())
                if parts and not archived_run_of(user, parts[0], submit=None):
                    yield parts


def outcome_of(
    run: FoundRun, ask_scheduler: Callable[[NodePart], JobFacts], settings: Settings
) -> Outcome:
    if not isinstance(run, ArchivedRun):
        return summarize(run, ask_scheduler(run[0]), settings, final=False)
    summary = run.summary
    summary["footprint"] = summary["footprint"] or footprint_of(summary["totals"], settings)
    return Outcome(summary, run.sources()[0])
