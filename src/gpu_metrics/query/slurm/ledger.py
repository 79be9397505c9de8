"""Joins Slurm's list of runs with the store's, so that each run counts once."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from gpu_metrics.base import clock
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import ArrayOutcome, summarize, summarize_array
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.row import Booking, Run
from gpu_metrics.model.summary import HOUR_S, JobFacts, JobSummary, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.query.stored import unmerged_runs
from gpu_metrics.schedulers.slurm import bookings
from gpu_metrics.schedulers.slurm.bookings import RunRows
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, accounting_rows, ask_controller
from gpu_metrics.schedulers.slurm.client.record import summary_on_record
from gpu_metrics.store.archive import runs_of_array, summaries_stored_since
from gpu_metrics.store.layout import UserFolder

Tell = Callable[[str], None]

# For clocks that differ, and the hour that local time has twice a year.
_MARGIN_S = HOUR_S + MAX_CLOCK_SKEW_S


def runs_around(
    settings: Settings,
    users: list[UserFolder],
    uids: list[int] | None,
    since: float,
    until: float,
    on_gap: Tell,
) -> list[Run]:
    """The runs that ended in the period or run now, and some more. No `uids` is every user."""
    unmerged: list[list[NodePart]] = []
    for user in users:
        with failure_told(on_gap):
            # The unmerged first, so that a run which is merged meanwhile is not missed.
            unmerged += unmerged_runs(user, on_gap)
    archived = list(summaries_stored_since(users, since - _MARGIN_S, on_gap))
    stored_ids = {run["job"]["id"] for run in (*archived, *(parts[0] for parts in unmerged))}

    def is_wanted(row: JobRow) -> bool:
        has_gpus = row.gpus or row.raw_id in stored_ids or summary_on_record(row)
        return bool(has_gpus) and (uids is None or row.uid in uids)

    accounted, live = [], []
    with failure_told(lambda line: on_gap(f"{line}, so jobs that were not measured are missing")):
        accounted = bookings.rows_in_period(uids, since - _MARGIN_S, until + _MARGIN_S, is_wanted)
        for blind_spot in bookings.blind_spots(of_others=uids != [os.getuid()]):
            on_gap(blind_spot)
    if until > clock.epoch_s() - _MARGIN_S:
        with suppress(SlurmError):
            live = list(filter(is_wanted, ask_controller("--states=running,suspended")))
    return _joined(bookings.as_runs(accounted, live), archived, unmerged, settings)


def running_now(
    settings: Settings, users: list[UserFolder], uids: list[int] | None, on_gap: Tell
) -> list[Run]:
    """On the controller's word alone: a checkpoint may be that of a job that has ended."""
    live = [row for row in ask_controller("--states=running") if uids is None or row.uid in uids]
    if uids != [os.getuid()] and bookings.hides_running_jobs():
        on_gap("Slurm's PrivateData may hide others' jobs from you")
    unmerged: list[list[NodePart]] = []
    for user in users:
        with failure_told(on_gap):
            unmerged += unmerged_runs(user, on_gap, {row.raw_id for row in live})
    runs = _joined(bookings.as_runs([], live), [], unmerged, settings)
    return [run for run in runs if run.booking]


def find_array(settings: Settings, users: list[UserFolder], array_id: str) -> ArrayOutcome | None:
    """None unless one of its tasks was measured."""
    accounted, live = [], []
    notes: list[str] = []
    with suppress(SlurmError):
        accounted = [row for row in accounting_rows(array_id) if row.facts.array_id == array_id]
    with failure_told(
        lambda line: notes.append(f"Tasks that have not ended may be missing: {line}.")
    ):
        live = ask_controller("--array", f"--jobs={array_id}")
        live = [row for row in live if row.facts.array_id == array_id]
    if rows := live or accounted:
        owner_uid = rows[-1].uid
        if owner_uid != os.getuid() and not settings.caller_reads_all_jobs():
            return None
        users = [user for user in users if user.uid == owner_uid]
        accounted = [row for row in accounted if row.uid == owner_uid]
    raw_ids = {row.raw_id for row in (*accounted, *live)}
    unmerged = [parts for user in users for parts in unmerged_runs(user, notes.append, raw_ids)]
    archived = [
        run.summary for user in users for run in runs_of_array(user, array_id, notes.append)
    ]
    runs = _joined(bookings.as_runs(accounted, live), archived, unmerged, settings)
    runs = _of_newest_array([run for run in runs if run.job["array_id"] == array_id])
    if not any(run.summary for run in runs):
        return None
    # A task's own, finer time, so that the array is the sum of its tasks' reports.
    runs = [Run(None, run.summary) if run.summary else run for run in runs]
    pending_count = sum(row.facts.state == "PENDING" for row in live)
    outcome = summarize_array(array_id, runs, pending_count, settings)
    outcome.summary["notes"] += notes
    return outcome


def _of_newest_array(runs: list[Run]) -> list[Run]:
    """Slurm reuses ids. A requeue or a resize gives a task a later submit time than its array's."""
    jobs = [run.summary["job"] for run in runs if run.summary]
    submits = [
        from_rfc3339(job["submit"])
        for job in jobs
        if job["submit"] and job["restart"] == 0 and job["submit"] <= job["start"]
    ]
    not_before = max(submits, default=0) - MAX_CLOCK_SKEW_S
    return [run for run in runs if from_rfc3339(run.job["start"]) >= not_before]


def _joined(
    booked: list[RunRows],
    archived: Iterable[JobSummary],
    unmerged: Iterable[list[NodePart]],
    settings: Settings,
) -> list[Run]:
    unmatched: dict[tuple[str, int], list[RunRows]] = defaultdict(list)
    for rows in booked:
        unmatched[rows[0].raw_id, rows[0].uid].append(rows)

    def take(raw_id: str, uid: int, submit: float | None, start: float) -> RunRows | None:
        """By the submit time, which is each run's own, or else by the nearest start."""
        candidates = unmatched[raw_id, uid]
        if submit:
            fitting = [rows for rows in candidates if submit in (row.facts.submit for row in rows)]
        else:
            fitting = [rows for rows in candidates if _distance_s(rows, start) <= MAX_CLOCK_SKEW_S]
        best = min(fitting, key=lambda rows: _distance_s(rows, start), default=None)
        if best:
            candidates.remove(best)
        return best

    runs, merged = [], set()
    for summary in sorted(archived, key=lambda summary: not summary["job"]["submit"]):
        job = summary["job"]
        submit = from_rfc3339(job["submit"]) if job["submit"] else None
        taken = take(job["id"], job["uid"], submit, from_rfc3339(job["start"]))
        runs.append(Run(_booking(taken) if taken else None, summary))
        merged.add((job["id"], job["uid"], job["restart"], _day(from_rfc3339(job["start"]))))
    for parts in unmerged:
        run, started_at = parts[0]["job"], parts[0]["started_at"]
        if (run["id"], run["uid"], run["restart"], _day(started_at)) not in merged:
            taken = take(run["id"], run["uid"], None, started_at)
            facts = taken[-1].facts if taken else JobFacts()
            summary = summarize(parts, facts, settings, final=False).summary
            summary["job"]["end"] = taken[-1].job()["end"] if taken else None
            runs.append(Run(_booking(taken) if taken else None, summary))
    for rows in (rows for left in unmatched.values() for rows in left):
        on_record = summary_on_record(rows[-1])
        if on_record or rows[0].gpus:
            runs.append(Run(_booking(rows), on_record))
    return runs


def _day(epoch_s: float) -> float:
    return epoch_s // 86400


def _distance_s(rows: RunRows, moment: float) -> float:
    """From the run's time. A site's own Prolog can put ours well after the start."""
    start, end = rows[0].facts.start or 0, rows[-1].facts.end or clock.epoch_s()
    return max(start - moment, moment - end, 0)


def _booking(rows: RunRows) -> Booking:
    last = rows[-1]
    whole = last._replace(
        facts=last.facts._replace(start=rows[0].facts.start),
        elapsed_s=sum(map(bookings.held_s, rows)),
    )
    gpu_s = sum(row.gpus * bookings.held_s(row) for row in rows)
    return Booking(whole.job(), rows[0].gpus or None, gpu_s / HOUR_S)
