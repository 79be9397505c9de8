"""Slurm's own list of the runs in a period, and what keeps that list from being whole."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from gpu_metrics.base import clock
from gpu_metrics.config.settings import user_name
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, accounting_rows, ask_accounting

# A run's rows, oldest first. There are several if the job was resized.
RunRows = list[JobRow]

# A year of a busy cluster's jobs is too much to hold at once.
_SLICE_S = 92 * 86400
_TIMEOUT_S = 600
_CLOCK_MARGIN_S = 3600


def rows_in_period(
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


def as_runs(accounted: Iterable[JobRow], live: Iterable[JobRow]) -> list[RunRows]:
    """Each run that has started, once. The controller hears of it some seconds sooner."""
    by_job: dict[tuple[str, int], list[RunRows]] = defaultdict(list)
    for row in sorted(accounted, key=lambda row: row.facts.submit or 0):
        runs = by_job[row.raw_id, row.uid]
        if runs and runs[-1][-1].facts.state == "RESIZING":
            runs[-1].append(row)
        elif row.facts.start:
            runs.append([row])
    for row in live:
        runs = by_job[row.raw_id, row.uid]
        submits = [run[0].facts.submit for run in runs]
        if row.facts.start and row.facts.submit not in submits:
            runs.append([row])
    return [run for runs in by_job.values() for run in runs]


def held_s(row: JobRow) -> float:
    """A resized job's last row has the whole job's start, and the resize as its submit time."""
    facts = row.facts
    since_s = (facts.end or clock.epoch_s()) - max(facts.start or 0, facts.submit or 0)
    return max(min(row.elapsed_s, since_s), 0)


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


def hides_running_jobs() -> bool:
    private = dict(commands.running_config()).get("PrivateData", "")
    return os.getuid() != 0 and "jobs" in private.split(",")


def _is_piece(row: JobRow) -> bool:
    facts = row.facts
    return facts.state == "RESIZING" or bool(facts.start and (facts.submit or 0) > facts.start)


def _sacctmgr(*words: str) -> str:
    return commands.output("sacctmgr", "--noheader", "--parsable2", *words)
