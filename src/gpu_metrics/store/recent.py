"""recent.json: a user's last few jobs of each name, so that nobody has to search her folder.

It holds only ids. The figures stay in the archive, so a run that is corrected or removed there
needs no change here.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypedDict

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import Damaged, to_json
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.model import formats
from gpu_metrics.model.conform import conformed
from gpu_metrics.model.history import (
    RunTotals,
    as_earlier_run,
    is_worth_comparing,
    series_of,
    submission_of,
)
from gpu_metrics.model.summary import EarlierRun, from_rfc3339
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.archive import totals_of_last_run
from gpu_metrics.store.layout import UserFolder

SHOWN_RUNS = 3
# More than are shown: some will have begun after the run that asks.
JOBS_PER_SERIES = 8
MOST_SERIES = 200
_FILE, _DRAFT = "recent.json", ".recent-draft"
_TURN_WAIT_S = 1
_ABANDONED_AFTER_S = 30


class _RecentJob(TypedDict):
    display_id: str  # of an array, the first task that was stored
    start: float


# By series, the least recently used first. Each list has the newest first.
_Jobs = dict[str, list[_RecentJob]]


def earlier_runs_of(user: UserFolder, run: RunTotals) -> list[EarlierRun]:
    """The newest first. What cannot be read is left out, and is for its other readers to name."""
    series = series_of(run)
    if series is None:
        return []
    listed: list[_RecentJob] = []
    with suppress(Failure, OSError):
        listed = _read(user, series).get(series, [])
    own, start = submission_of(run["job"]["display_id"]), from_rfc3339(run["job"]["start"])
    found = (
        _counterpart(user, job["display_id"], run)
        for job in listed[:JOBS_PER_SERIES]
        if job["start"] < start and submission_of(job["display_id"]) != own
    )
    return [as_earlier_run(earlier, run) for earlier in islice(filter(None, found), SHOWN_RUNS)]


def _counterpart(user: UserFolder, display_id: str, run: RunTotals) -> RunTotals | None:
    """An array's task is set beside the one that had its index, if there is one."""
    own_id = run["job"]["display_id"]
    same_index = submission_of(display_id) + own_id.removeprefix(submission_of(own_id))
    has_index = display_id != submission_of(display_id) and own_id != submission_of(own_id)
    for job_id in dict.fromkeys([same_index, display_id] if has_index else [display_id]):
        with suppress(Failure, OSError):
            earlier = totals_of_last_run(user, job_id, from_rfc3339(run["job"]["start"]))
            if earlier and series_of(earlier) == series_of(run) and is_worth_comparing(earlier):
                return earlier
    return None


def note_run(user: UserFolder, run: RunTotals) -> None:
    """For a run that is in the archive. Only the first of an array's tasks writes."""
    series = series_of(run)
    if series is None or not is_worth_comparing(run):
        return
    new = _RecentJob(display_id=run["job"]["display_id"], start=from_rfc3339(run["job"]["start"]))

    def with_run(jobs: _Jobs) -> _Jobs:
        listed = jobs.get(series, [])
        submissions = {submission_of(job["display_id"]) for job in listed}
        newest = sorted([*listed, new], key=lambda job: -job["start"])[:JOBS_PER_SERIES]
        if submission_of(new["display_id"]) in submissions or new not in newest:
            return jobs
        others = [(key, each) for key, each in jobs.items() if key != series]
        return dict([*others, (series, newest)][-MOST_SERIES:])

    with suppress(Damaged):
        jobs = _read(user, series)
        if with_run(jobs) is jobs:
            return
    _rewrite(user, series, with_run)


def _read(user: UserFolder, series: str) -> _Jobs:
    """Only that series is checked: checking all of them would take most of the time."""
    file = user.path / _FILE
    with as_store_owner(user.store), suppress(FileNotFoundError):
        revalidate(user.path)
        jobs = formats.RECENT_JOBS.read(file).get("series")
        if not isinstance(jobs, dict):
            raise Damaged(file, "is damaged: bad or missing series")
        return {**jobs, series: conformed(jobs.get(series), list[_RecentJob], file)}
    return {}


def _rewrite(user: UserFolder, series: str, change: Callable[[_Jobs], _Jobs]) -> None:
    """Whoever made the draft has the turn, until it is renamed. So no writer undoes another."""
    draft = user.path / _DRAFT
    with as_store_owner(user.store):
        if not wait_until(lambda: _has_made(draft), clock.monotonic_s() + _TURN_WAIT_S):
            raise Failure(f"{draft} is another writer's")
        try:
            jobs: _Jobs = {}
            try:
                jobs = _read(user, series)
            except Damaged as damage:
                log.warn(f"{damage}; it is begun afresh")
            with open(os.open(draft, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW), "wb") as file:
                os.fchmod(file.fileno(), 0o644)
                file.write(to_json({"schema": formats.RECENT_JOBS.version, "series": change(jobs)}))
            draft.replace(user.path / _FILE)
        except (Failure, OSError):
            draft.unlink(missing_ok=True)
            raise


def _has_made(draft: Path) -> bool:
    with suppress(FileNotFoundError):
        if abs(clock.epoch_s() - draft.lstat().st_mtime) > _ABANDONED_AFTER_S:
            draft.unlink()
    try:
        draft.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
