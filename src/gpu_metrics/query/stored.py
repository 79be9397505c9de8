"""Runs in the stores, whether they have finished or not."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import NamedTuple

from gpu_metrics.base.errors import failure_told
from gpu_metrics.model.identity import RunKey, same_run
from gpu_metrics.model.part import NodePart
from gpu_metrics.store.archive import ArchivedRun, archived_runs
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun, open_runs_in


class StoredRun(NamedTuple):
    """Either archived, or the parts so far."""

    user: UserFolder
    key: RunKey
    archived: ArchivedRun | None
    parts: list[NodePart]


def runs_of_job(users: Iterable[UserFolder], job_id: str) -> list[StoredRun]:
    """Each run under a raw or display id once, the newest first. Some may be of older jobs."""
    finished, unfinished = [], []
    for user in users:
        # The open ones first, so that a run which is finished meanwhile is not missed.
        raw_ids = {job_id, user.raw_id(job_id)}
        for open_run in open_runs_in(user):
            if open_run.job_id in raw_ids and (parts := _unfinished_parts(open_run)):
                unfinished.append(StoredRun(user, RunKey.of_part(parts[0]), None, parts))
        for archived in archived_runs(user, job_id):
            finished.append(StoredRun(user, RunKey.of_summary(archived.summary), archived, []))
    runs: list[StoredRun] = []
    for run in (*finished, *unfinished):
        if not any(_is_copy(run, earlier) for earlier in runs):
            runs.append(run)
    return sorted(runs, key=lambda run: run.key.start or 0, reverse=True)


def pick_run(runs: list[StoredRun], restart: int | None = None) -> StoredRun | None:
    """Of the newest job's runs, that one or the last."""
    # Ids are reused: an older job of somebody else is not this job's earlier run.
    own = (run for run in runs if run.user.uid == runs[0].user.uid)
    return next((run for run in own if restart in (None, run.key.restart)), None)


def unfinished_runs(
    users: Iterable[UserFolder],
    on_damage: Callable[[str], None],
    raw_ids: Container[str] | None = None,
) -> Iterator[list[NodePart]]:
    for user in users:
        with failure_told(on_damage):
            for open_run in open_runs_in(user):
                if raw_ids is None or open_run.job_id in raw_ids:
                    with failure_told(on_damage):
                        if parts := _unfinished_parts(open_run):
                            yield parts


def _unfinished_parts(open_run: OpenRun) -> list[NodePart]:
    """A finished run may still have its open folder, for a late part or a duty that it owes."""
    parts = list(open_run.read().values())
    if not parts:
        return []
    key = RunKey.of_part(parts[0])
    finished = (RunKey.of_summary(run.summary) for run in archived_runs(open_run.user, key.id))
    return [] if any(same_run(key, other) for other in finished) else parts


def _is_copy(run: StoredRun, other: StoredRun) -> bool:
    """A run may be both in its owner's store and in the site's. One folder has it once."""
    if run.archived and run.user.path == other.user.path:
        return False
    return run.user.cluster == other.user.cluster and same_run(run.key, other.key)
