"""A run's several rows in accounting. Each change of size ends one as RESIZING, and starts another.

That happens when a job shrinks, and when it loses a node under --no-kill.
"""

from collections.abc import Iterable

from gpu_metrics.base import clock
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.summary import Stretch
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow

RESIZING = "RESIZING"
RunRows = list[JobRow]


def runs_of(rows: Iterable[JobRow]) -> list[RunRows]:
    """From one raw id's rows, oldest first."""
    runs: list[RunRows] = []
    for row in rows:
        if runs:
            runs[-1][-1] = _ended_by(row, runs[-1][-1])
        if runs and (runs[-1][-1].facts.state, runs[-1][-1].uid) == (RESIZING, row.uid):
            runs[-1].append(row)
        else:
            runs.append([row])
    return runs


def is_unmarked_resize(earlier: RunKey, later: RunKey) -> bool:
    """If a job is resized before accounting has heard of its start, its first row may never end.

    A requeued run is no such case, since it waits before it starts.
    """
    if earlier.end or earlier.uid != later.uid:
        return False
    return bool(earlier.start and later.start and later.submit and later.start <= later.submit)


def _ended_by(later: JobRow, row: JobRow) -> JobRow:
    # With another name, it is a job whose end was lost, and whose id has come round again.
    if row.facts.name == later.facts.name and is_unmarked_resize(row.key(), later.key()):
        facts = row.facts._replace(state=RESIZING, end=later.facts.submit)
        held_s = (facts.end or 0) - _start(row) - (facts.suspended_s or 0)
        return row._replace(facts=facts, elapsed_s=held_s)
    return row


def as_one_row(rows: RunRows) -> JobRow:
    first, last = rows[0], rows[-1]
    if len(rows) == 1:
        return last
    stretches = list(map(_stretch, rows))
    facts = last.facts._replace(
        submit=first.facts.submit,
        start=first.facts.start,
        suspended_s=sum(stretch["suspended_s"] for stretch in stretches),
        stretches=stretches,
    )
    return last._replace(facts=facts, gpus=first.gpus, elapsed_s=sum(map(held_s, rows)))


def held_s(row: JobRow) -> float:
    return max(min(row.elapsed_s, (row.facts.end or clock.epoch_s()) - _start(row)), 0)


def _start(row: JobRow) -> float:
    """A later row may have the whole job's start. Its submit time is that of the resize."""
    return max(row.facts.start or 0, row.facts.submit or 0)


def _stretch(row: JobRow) -> Stretch:
    start, end = _start(row), row.facts.end
    return Stretch(
        start=start,
        end=end,
        suspended_s=end - start - held_s(row) if end else row.facts.suspended_s or 0,
        nodes=row.nodes or "",
        gpu_count=row.gpus or None,
    )
