"""A run as one row of a list, and sums over such rows."""

from collections.abc import Iterable
from statistics import quantiles
from typing import Any, Literal, NamedTuple, TypedDict

from gpu_metrics.model.summary import HOUR_S, JOULES_PER_KWH, Job, JobSummary, Timestamp, Totals
from gpu_metrics.model.unused import adding_up_to, by_kind


class Booking(NamedTuple):
    """A run as the scheduler tells it."""

    job: Job
    gpus: float | None
    gpu_hours: float | None
    is_resized: bool = False
    nodes: str | None = None  # a host list


class Run(NamedTuple):
    """A run as the scheduler and the store know it. One of the two may not."""

    booking: Booking | None
    summary: JobSummary | None

    @property
    def job(self) -> Job:
        known = self.booking.job if self.booking else self.summary and self.summary["job"]
        assert known
        return known


class Sums(Totals):
    unmeasured_gpu_hours: float | None
    energy_kwh: float | None


class Row(Sums):
    id: str  # the display id: an array's raw id would make scancel hit every task
    raw_id: str
    restart: int | None
    array_id: str | None
    scheduler: str
    cluster: str
    user: str
    account: str | None
    partition: str | None
    name: str | None
    state: str | None
    start: Timestamp
    end: Timestamp | None
    held_s: float
    idle_now_s: float | None
    advice: list[str]
    source: Literal["parts", "record", "jobstats", "scheduler"]
    user_supplied: bool | None
    updated_at: Timestamp | None
    verdict: str | None  # its kind
    qos: str | None


class Spread(TypedDict):
    min: float
    p25: float
    median: float
    p75: float
    max: float


def row_of(run: Run, idle_now_s: float | None = None) -> Row:
    job, summary = run.job, run.summary
    return {
        "id": job["display_id"],
        "raw_id": job["id"],
        "restart": summary["job"]["restart"] if summary else job["restart"],
        "array_id": job["array_id"],
        "scheduler": job["scheduler"],
        "cluster": job["cluster"],
        "user": job["user"],
        "account": job["account"],
        "partition": job["partition"],
        "name": job["name"],
        "state": job["state"],
        "start": job["start"],
        "end": job["end"],
        "held_s": job["held_s"],
        **_sums_of(run),
        "idle_now_s": idle_now_s,
        "advice": [advice["rule"] for advice in summary["advice"]] if summary else [],
        "source": summary["source"] if summary else "scheduler",
        "user_supplied": summary["user_supplied"] if summary else None,
        "updated_at": summary["updated_at"] if summary else None,
        "verdict": summary["verdict"]["kind"] if summary and summary["verdict"] else None,
        "qos": job["qos"],
    }


def _sums_of(run: Run) -> Sums:
    booking, summary = run
    totals: Any = summary["totals"] if summary else dict.fromkeys(Totals.__annotations__)
    gpus, gpu_hours = totals["gpus"], totals["gpu_hours"]
    # Slurm counts a MIG slice as a whole GPU, and a shard as none.
    is_part_of_card = summary and any(gpu["sharing"] != "none" for gpu in summary["gpus"])
    # Of a job that has shrunk, a scheduler may tell only the size that is left.
    has_shrunk = summary and summary["nodes"]["left"]
    if booking and booking.gpus and not is_part_of_card and not has_shrunk:
        gpus, gpu_hours = booking.gpus, booking.gpu_hours
    elif booking and gpus and not has_shrunk and not booking.is_resized:
        gpu_hours = gpus * booking.job["held_s"] / HOUR_S
    # The hooks' time is a little longer than the scheduler's.
    measured_hours = totals["measured_gpu_hours"] or 0
    if gpu_hours is not None and measured_hours > gpu_hours:
        totals = _scaled(totals, gpu_hours / measured_hours)
    return sums_from(totals | {"gpus": gpus, "gpu_hours": gpu_hours})


def _scaled(totals: Any, scale: float) -> Any:
    times = ("measured_gpu_hours", "idle_gpu_hours", "unused_gpu_hours")
    scaled = totals | {field: totals[field] and scale * totals[field] for field in times}
    if by_cause := totals["unused_by_cause"]:
        scaled["unused_by_cause"] = {cause: scale * hours for cause, hours in by_cause.items()}
    return scaled


def summed(rows: list[Row]) -> Sums:
    """Means are weighted by measured time. A sum is null if no row has the figure."""
    utils = [
        (row["util_mean_pct"], row["measured_gpu_hours"])
        for row in rows
        if row["util_mean_pct"] is not None and row["measured_gpu_hours"]
    ]
    by_cause: dict[str, float] = {}
    for row in rows:
        for cause, hours in (row["unused_by_cause"] or {}).items():
            by_cause[cause] = by_cause.get(cause, 0) + hours
    fullest = max(rows, key=lambda row: row["mem_peak_pct"] or 0, default=None)
    return sums_from(
        Totals(
            gpus=_sum(row["gpus"] for row in rows),
            gpu_hours=_sum(row["gpu_hours"] for row in rows),
            measured_gpu_hours=_sum(row["measured_gpu_hours"] for row in rows),
            coverage_pct=None,
            idle_gpu_hours=_sum(row["idle_gpu_hours"] for row in rows),
            util_mean_pct=(
                round(sum(pct * hours for pct, hours in utils) / sum(h for _, h in utils), 2)
                if utils
                else None
            ),
            mem_peak_mib=fullest["mem_peak_mib"] if fullest else None,
            mem_peak_pct=max(_known(row["mem_peak_pct"] for row in rows), default=None),
            energy_j=_sum(row["energy_j"] for row in rows),
            unused_gpu_hours=_sum(row["unused_gpu_hours"] for row in rows),
            unused_by_cause=by_cause or None,
        )
    )


def spread_of(values: Iterable[float | None]) -> Spread | None:
    """Quartiles are interpolated, so the median of two values is their mean."""
    known = sorted(_known(values))
    if not known:
        return None
    quartiles = quantiles(known, n=4, method="inclusive") if len(known) > 1 else known * 3
    p25, median, p75 = (round(quartile, 3) for quartile in quartiles)
    return Spread(min=known[0], p25=p25, median=median, p75=p75, max=known[-1])


def sums_from(totals: Totals) -> Sums:
    gpu_hours, measured_hours = totals["gpu_hours"], totals["measured_gpu_hours"] or 0
    energy_j, by_cause = totals["energy_j"], totals["unused_by_cause"]
    unused_hours = _rounded(totals["unused_gpu_hours"])
    return Sums(
        gpus=totals["gpus"],
        gpu_hours=_rounded(gpu_hours),
        measured_gpu_hours=_rounded(measured_hours),
        idle_gpu_hours=_rounded(totals["idle_gpu_hours"]),
        unmeasured_gpu_hours=_rounded(gpu_hours and max(gpu_hours - measured_hours, 0)),
        coverage_pct=round(100 * measured_hours / gpu_hours, 2) if gpu_hours else None,
        util_mean_pct=totals["util_mean_pct"],
        mem_peak_mib=totals["mem_peak_mib"],
        mem_peak_pct=totals["mem_peak_pct"],
        energy_j=_rounded(energy_j),
        energy_kwh=_rounded(energy_j and energy_j / JOULES_PER_KWH),
        unused_gpu_hours=unused_hours,
        # The time of runs that were stored without causes is unexplained.
        unused_by_cause=by_cause and adding_up_to(unused_hours or 0, by_kind(by_cause), 8),
    )


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _sum(values: Iterable[float | None]) -> float | None:
    known = _known(values)
    return round(sum(known), 8) if known else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 8)
