"""Slurm's own list of runs, and what keeps that list from being whole."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from gpu_metrics.base import clock, log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import user_name
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.jobstats.record import DamagedRecord
from gpu_metrics.model.row import Booking
from gpu_metrics.model.summary import HOUR_S
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S
from gpu_metrics.schedulers.api import BookedArray, BookedRun, ListedPeriod, Tell
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import (
    JobRow,
    accounting_rows,
    ask_accounting,
    ask_controller,
)
from gpu_metrics.schedulers.slurm.client.on_record import (
    summary_on_record,
    tells_of_gpus,
    unreadable,
)
from gpu_metrics.schedulers.slurm.client.resizes import (
    RESIZING,
    RunRows,
    as_one_row,
    held_s,
    runs_of,
)

# A year of a busy cluster's jobs is too much to hold at once.
_SLICE_S = 92 * 86400
_TIMEOUT_S = 600
_CLOCK_MARGIN_S = 3600
# For clocks that differ, and the hour that local time has twice a year.
_PERIOD_MARGIN_S = HOUR_S + MAX_CLOCK_SKEW_S


def runs_in(period: ListedPeriod, uids: list[int] | None, on_gap: Tell) -> list[BookedRun]:
    stored_ids = {raw_id for _, raw_id in (*period.finished, *period.unfinished)}

    def is_wanted(row: JobRow) -> bool:
        if uids is not None and row.uid not in uids:
            return False
        return bool(row.gpus) or row.raw_id in stored_ids or tells_of_gpus(row)

    accounted, live = [], []
    since, until = period.since - _PERIOD_MARGIN_S, period.until + _PERIOD_MARGIN_S
    with failure_told(lambda line: on_gap(f"{line}, so jobs that were not measured are missing")):
        accounted = _rows_in_period(uids, since, until, is_wanted)
        for blind_spot in blind_spots(of_others=uids != [os.getuid()]):
            on_gap(blind_spot)
    if until > clock.epoch_s():
        with suppress(SlurmError):
            live = list(filter(is_wanted, ask_controller("--states=running,suspended")))
    return as_runs(accounted, live)


def runs_now(uids: list[int] | None, on_gap: Tell) -> list[BookedRun]:
    live = [row for row in ask_controller("--states=running") if uids is None or row.uid in uids]
    if uids != [os.getuid()] and _hides_running_jobs():
        on_gap("Slurm's PrivateData may hide others' jobs from you")
    return as_runs([], live)


def array(array_id: str, on_gap: Tell) -> BookedArray:
    accounted, live = [], []
    with suppress(SlurmError):
        accounted = [row for row in accounting_rows(array_id) if row.facts.array_id == array_id]
    with failure_told(lambda line: on_gap(f"Tasks that have not ended may be missing: {line}.")):
        live = ask_controller("--array", f"--jobs={array_id}")
        live = [row for row in live if row.facts.array_id == array_id]
    # Slurm reuses ids: an older array of somebody else is not this one.
    owner_uid = rows[-1].uid if (rows := live or accounted) else None
    return BookedArray(
        runs=as_runs([row for row in accounted if row.uid == owner_uid], live),
        owner_uid=owner_uid,
        pending_count=sum(row.facts.state == "PENDING" for row in live),
    )


def key_of(row: JobRow) -> RunKey:
    facts = row.facts
    return RunKey(row.raw_id, row.uid, row.restart, facts.submit, facts.start, facts.end)


def _rows_in_period(
    uids: list[int] | None, since: float, until: float, is_wanted: Callable[[JobRow], bool]
) -> list[JobRow]:
    """Of the runs that were there at any time in the period."""
    whose = "--allusers" if uids is None else f"--uid={','.join(map(str, uids))}"
    rows: dict[tuple[str, float | None], JobRow] = {}

    def ask(first_s: int, last_s: int) -> list[JobRow]:
        return ask_accounting(whose, *commands.period(first_s, last_s), timeout_s=_TIMEOUT_S)

    first_s, last_s = max(int(since), 86400), int(min(until, clock.epoch_s() + _CLOCK_MARGIN_S))
    for found in commands.in_slices(first_s, last_s, ask, _SLICE_S) if first_s <= last_s else ():
        rows |= {(row.raw_id, row.facts.submit): row for row in filter(is_wanted, found)}
    # The rest of a resized job may lie outside the period.
    for raw_id in {row.raw_id for row in rows.values() if _is_piece(row)}:
        pieces = (row for row in accounting_rows(raw_id) if row.raw_id == raw_id and is_wanted(row))
        rows |= {(row.raw_id, row.facts.submit): row for row in pieces}
    return list(rows.values())


def as_runs(accounted: Iterable[JobRow], live: Iterable[JobRow]) -> list[BookedRun]:
    """Each run that has started, once. The controller hears of it some seconds sooner."""
    rows_by_job = defaultdict(list)
    for row in sorted(accounted, key=lambda row: row.facts.submit or 0):
        rows_by_job[row.raw_id, row.uid].append(row)
    by_job: dict[tuple[str, int], list[RunRows]] = defaultdict(list)
    for job, rows in rows_by_job.items():
        by_job[job] = [run for run in runs_of(rows) if run[0].facts.start]
    for row in live:
        runs = by_job[row.raw_id, row.uid]
        submits = [run[0].facts.submit for run in runs]
        if row.facts.start and row.facts.submit not in submits:
            runs.append([row])
    return [_booked(run) for runs in by_job.values() for run in runs]


def _booked(rows: RunRows) -> BookedRun:
    whole = as_one_row(rows)._replace(elapsed_s=sum(map(held_s, rows)))
    gpu_hours = sum(row.gpus * held_s(row) for row in rows) / HOUR_S
    try:
        on_record = summary_on_record(whole)
    except DamagedRecord as error:
        # It is no gap in the list: the run is in it, as one that was not measured.
        on_record = None
        log.warn_once(f"job {whole.facts.display_id or whole.raw_id}: {unreadable(error)}")
    return BookedRun(
        booking=Booking(
            whole.job(), whole.gpus or None, gpu_hours, is_resized=len(rows) > 1, nodes=whole.nodes
        ),
        facts=whole.facts,
        keys=[key_of(whole)._replace(submit=row.facts.submit) for row in rows],
        on_record=on_record,
    )


def blind_spots(*, of_others: bool) -> Iterator[str]:
    """Why sacct may not list every GPU job."""
    with suppress(SlurmError):
        if not re.search(r"^gres\|gpu\b", _sacctmgr("show", "tres"), re.MULTILINE):
            yield (
                "Slurm does not account for GPUs, so jobs that were not measured are missing: "
                "AccountingStorageTRES needs gres/gpu"
            )
        if of_others and re.search(
            r"^PrivateData\b.*\bjobs\b", _sacctmgr("show", "config"), re.MULTILINE
        ):
            level = _sacctmgr("show", "user", user_name(os.getuid()), "format=AdminLevel")
            if os.getuid() != 0 and level.strip() not in ("Operator", "Administrator"):
                yield "Slurm's PrivateData hides others' jobs, so those not measured are missing"


def _hides_running_jobs() -> bool:
    private = dict(commands.running_config()).get("PrivateData", "")
    return os.getuid() != 0 and "jobs" in private.split(",")


def _is_piece(row: JobRow) -> bool:
    facts = row.facts
    if facts.state == RESIZING or (row.has_ended and not facts.end):
        return True
    return bool(facts.start and (facts.submit or 0) > facts.start)


def _sacctmgr(*words: str) -> str:
    return commands.output("sacctmgr", "--noheader", "--parsable2", *words)
