"""The policy's log for people to read."""

from gpu_metrics.base import units
from gpu_metrics.base.text import printable
from gpu_metrics.model.summary import from_rfc3339
from gpu_metrics.policy.logbook import FREED_METHOD, LogRow, LogTotals, totals_of
from gpu_metrics.policy.messenger import local_time
from gpu_metrics.report.columns import aligned, wrap
from gpu_metrics.report.escapes import printable_throughout

_IN_A_DRY_RUN = {
    "warned": "would warn",
    "cleared": "would clear",
    "held": "would hold",
    "signalled": "would signal",
    "cancelled": "would cancel",
}


def as_line(row: LogRow) -> str:
    return printable(f"job {row['id']} of {row['user']}: {_action(row)}: {_evidence(row)}")


def as_table(rows: list[LogRow], *, ascii: bool) -> str:
    """Each row has its evidence under it."""
    rows = printable_throughout(rows, ascii=ascii)
    heads = ["TIME", "JOB", "USER", "ACTION", "GPUS", "FREED"]
    cells = [
        [
            local_time(from_rfc3339(row["time"]))[:16],
            row["id"],
            row["user"],
            _action(row),
            "" if row["gpus"] is None else units.number(row["gpus"]),
            "" if row["freed_gpu_hours"] is None else units.hundredths(row["freed_gpu_hours"]),
        ]
        for row in rows
    ]
    head, *table = aligned([heads, *cells], [True] * 4 + [False] * 2).splitlines()
    lines = [head]
    for line, row in zip(table, rows, strict=True):
        lines += [line, wrap(_evidence(row), "    ")]
    lines.append("")
    for dry_run in sorted({row["dry_run"] for row in rows}):
        lines.append(wrap(_total(totals_of(rows, dry_run=dry_run), dry_run=dry_run)))
    return "\n".join([*lines, wrap(f"FREED is in GPU-hours. {FREED_METHOD}"), ""])


def _action(row: LogRow) -> str:
    return _IN_A_DRY_RUN.get(row["action"], row["action"]) if row["dry_run"] else row["action"]


def _evidence(row: LogRow) -> str:
    if row["action"] == "warned" and row["cancel_at"]:
        return f"{row['text']} No cancel before {local_time(from_rfc3339(row['cancel_at']))}."
    return row["text"]


def _total(totals: LogTotals, *, dry_run: bool) -> str:
    warnings = units.count(totals["warnings"], "warning")
    ended = units.count(totals["jobs_ended"], "job")
    freed = units.gpu_time(totals["freed_gpu_hours"])
    if dry_run:
        return f"Dry runs would have given {warnings}, ended {ended}, and freed up to {freed}."
    keeps = units.count(totals["keeps"], "keep")
    return f"The policy gave {warnings}, granted {keeps}, ended {ended}, and freed up to {freed}."
