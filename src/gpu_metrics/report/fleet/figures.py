"""What the page is made from, and the figures that its tables share."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, NamedTuple

from gpu_metrics.model.suspect import Suspect
from gpu_metrics.model.unused import used_pct
from gpu_metrics.report.fleet.period import Period

# A row of `jobs`, or of `jobs --by`.
Record = Mapping[str, Any]
GROUP_KEYS = ("user", "account", "partition", "model")


class PeriodSums(NamedTuple):
    period: Period
    total: Record
    groups: Mapping[str, Sequence[Record]]  # by each of GROUP_KEYS, the most unused first
    first_day: date | None  # on which a job ended
    gaps: Sequence[str]  # why some jobs may be missing


class Fleet(NamedTuple):
    now: PeriodSums
    before: PeriodSums
    over_time: Sequence[Record]  # by the period's step
    worst_runs: Sequence[Record]
    suspects: Sequence[Suspect]  # the gravest first
    cluster: str | None  # if one was asked for
    own_user: str | None  # the caller, if she may read only her own jobs
    is_simulated: bool


def figures_of(sums: Record) -> dict[str, Any]:
    """Where nothing was measured, what was used and unused is unknown, and not zero."""
    measured, unused = sums["measured_gpu_hours"], sums["unused_gpu_hours"]
    is_known = bool(measured) and unused is not None
    by_cause = sums["unused_by_cause"] or {}
    return {
        "gpu_hours": sums["gpu_hours"],
        "measured_gpu_hours": measured,
        "used_gpu_hours": max(measured - unused, 0) if is_known else None,
        "unused_gpu_hours": unused if is_known else None,
        "unmeasured_gpu_hours": sums["unmeasured_gpu_hours"],
        "used_pct": used_pct(sums),
        "coverage_pct": sums["coverage_pct"],
        "main_cause": max(by_cause, key=by_cause.__getitem__) if any(by_cause.values()) else None,
        "energy_kwh": sums["energy_kwh"],
        "cost": sums["cost"],
    }


def difference(now: float | None, before: float | None) -> float | None:
    return None if now is None or before is None else now - before


def share_pct(part: float | None, whole: float | None) -> float | None:
    return 100 * part / whole if part is not None and whole else None
