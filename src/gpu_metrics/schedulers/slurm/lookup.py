"""Which of Slurm's rows is the run that a node measured. An id alone does not say."""

import math
from contextlib import suppress
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.gres import job_gres
from gpu_metrics.schedulers.slurm.client.job_rows import (
    AccountingDisabled,
    JobRow,
    accounting_rows,
    controller_rows,
)
from gpu_metrics.schedulers.slurm.client.usage import with_usage

# Accounting hears of a job's end up to some seconds after the nodes do.
ACCOUNTING_LAG_S = 30
# After this long, a row that accounting still lacks is not coming.
LOST_ROW_AFTER_S = 7 * 86400


class Lookup(NamedTuple):
    facts: JobFacts
    record_row: JobRow | None = None  # the row that may take this run's token
    problem: str | None = None  # why it is worth asking again later
    gid: int | None = None  # the group that it ran as, if Slurm knows this run


def look_up_ended(part: NodePart) -> Lookup:
    """Wait a little for the run's final state, and tell whatever Slurm could say."""
    live, problem = None, None
    try:
        live = _controller_row(part)
    except SlurmError as error:
        problem = str(error)
    is_current = live is not None and live.restart == part["job"]["restart"]
    facts, gid = JobFacts(), live.gid if live else None
    if live and is_current:
        facts = live.facts
    elif live:
        facts = live.facts._replace(state="REQUEUED", submit=None, start=None, end=None)

    try:
        row = _wait_for_accounting(part, facts.submit)
    except SlurmError as error:
        if not isinstance(error, AccountingDisabled):
            problem = str(error)
        return Lookup(_with_final_state(facts, part), None, problem, gid)
    if row is None:
        if clock.epoch_s() - part["updated_at"] < LOST_ROW_AFTER_S:
            problem = problem or "accounting does not show the job as ended"
        return Lookup(_with_final_state(facts, part), None, problem, gid)

    # A token would land on a requeued job's next row, which can appear at any moment.
    is_requeued = row.facts.state == "REQUEUED" or (live is not None and not is_current)
    # Accounting may have replaced some characters of the name.
    facts = with_usage(row, wait=True)._replace(name=facts.name or row.facts.name)
    return Lookup(facts, None if is_requeued else row, problem, row.gid)


def _controller_facts(part: NodePart) -> JobFacts:
    with suppress(SlurmError):
        live = _controller_row(part)
        if live and live.restart == part["job"]["restart"]:
            return live.facts
    return JobFacts()


def facts_so_far(part: NodePart) -> JobFacts:
    """For a run that is not merged yet; nothing where Slurm is out of reach."""
    with suppress(SlurmError):
        live = _controller_row(part)
        if live and live.restart == part["job"]["restart"]:
            return with_usage(live, wait=False)
        rows = [
            row for row in accounting_rows(part["job"]["id"]) if row.raw_id == part["job"]["id"]
        ]
        if row := _pick_row(rows, part, submit=None):
            return with_usage(row, wait=False)
    return JobFacts()


def gpu_count(job_id: str) -> int | None:
    """How many GPUs the whole job holds, while the controller remembers."""
    gres = job_gres(job_id)
    return (gres.whole_job.counts["gpu"] or None) if gres else None


def _controller_row(part: NodePart) -> JobRow | None:
    job = part["job"]
    for row in controller_rows(job["id"]):
        if (row.raw_id, row.uid) != (job["id"], job["uid"]):
            continue
        # A requeue gives the job a new submit time.
        is_requeued = (row.restart or 0) > job["restart"]
        if is_requeued or (row.facts.submit or 0) <= part["started_at"] + MAX_CLOCK_SKEW_S:
            return row
    return None


def _with_final_state(facts: JobFacts, part: NodePart) -> JobFacts:
    """Without accounting, the controller shows how a job ended once its Epilogs are done."""
    for pause_s in (0.3, 1, 2, 4):
        if facts.state != "COMPLETING":
            return facts
        clock.sleep(pause_s)
        fresh = _controller_facts(part)
        facts = fresh if fresh.state else facts
    return facts._replace(state=None) if facts.state == "COMPLETING" else facts


def _wait_for_accounting(part: NodePart, submit: float | None) -> JobRow | None:
    """The run's row, once that shows it as ended."""
    deadline_s = clock.monotonic_s() + ACCOUNTING_LAG_S
    pause_s = 0.1
    while True:
        job_id = part["job"]["id"]
        rows = [row for row in accounting_rows(job_id) if row.raw_id == job_id]
        row = _pick_row(rows, part, submit)
        if row and row.has_ended:
            return row
        if clock.monotonic_s() + pause_s > deadline_s:
            return None
        clock.sleep(pause_s)
        pause_s = min(pause_s * 2, 2)


def _pick_row(rows: list[JobRow], part: NodePart, submit: float | None) -> JobRow | None:
    """By the submit time where the controller told it, else by when the run began."""
    own = [row for row in rows if row.uid == part["job"]["uid"]]
    # Resizing a job starts a new row, with a later submit time.
    if submit:
        return next((row for row in reversed(own) if (row.facts.submit or 0) >= submit), None)

    def distance_s(row: JobRow) -> float:
        start, end = row.facts.start or math.inf, row.facts.end or math.inf
        return max(start - part["started_at"], part["started_at"] - end, 0)

    nearest = min(reversed(own), key=distance_s, default=None)
    return nearest if nearest and distance_s(nearest) <= MAX_CLOCK_SKEW_S else None
