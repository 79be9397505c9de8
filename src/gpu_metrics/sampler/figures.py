"""Turns a GPU's running totals into the figures of a part, with a reason for each null."""

from collections.abc import Mapping
from typing import NamedTuple, cast

from gpu_metrics.devices import registry
from gpu_metrics.devices.gpu import GpuReader
from gpu_metrics.model import metrics
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.model.metrics import METRICS, OnShared, Peak, Quantity
from gpu_metrics.model.part import GpuFigures, GpuPart, Timeline
from gpu_metrics.sampler.share import JobShare
from gpu_metrics.sampler.totals import GpuTotals, Integral
from gpu_metrics.sampler.witnesses import links

NO_STALL_FIGURE = "it needs the job's own utilization, memory activity and power"
_UNDIVIDED = "the GPU is shared, and this job's own part is not known"
_NOT_NUMBERED = "not read by the release that began to measure it"


class Figure(NamedTuple):
    value: float | dict[str, int] | None
    why_unknown: str | None = None
    estimated_by: str | None = None


class Doubts(NamedTuple):
    """What the witnesses add to a reader's own problems, caveats and rejected readings."""

    problems: dict[Quantity, str]
    caveats: dict[Peak, str]
    rejected_readings: int


def gpu_part(
    held: HeldGpu,
    gpu: GpuReader | None,
    totals: GpuTotals,
    readings_s: tuple[float, float],
    share: JobShare | None = None,
    doubts: Doubts | None = None,
) -> GpuPart:
    """`gpu` is None for one that could not be opened; `held` then says why.

    `readings_s` are the times of its first and last reading.
    """
    doubts = doubts or Doubts({}, {}, 0)
    problems = gpu.problems | doubts.problems if gpu else {}
    if why_unlisted := problems.get("processes") or problems.get("mem_peak_mib"):
        problems["others_mem_peak_mib"] = why_unlisted
    if gpu:
        problems["spinning"] = NO_STALL_FIGURE
        problems["mem_last_mib"] = problems.get("mem_peak_mib", "no program held any")
        problems["sm_clock_busy_mhz"] = problems.get("sm_clock_mhz", "it was never seen at work")
    caveats = gpu.caveats | doubts.caveats if gpu else {}
    figures = figures_of(totals, readings_s, problems, held["problem"] or "not measured")
    for metric in METRICS:
        if isinstance(metric.source, metrics.Highest) and not figures[metric.field].why_unknown:
            caveat = caveats.get(metric.source.quantity)
            figures[metric.field] = figures[metric.field]._replace(estimated_by=caveat)
    for field, corrected in links.corrected_bytes(totals).items():
        figures[field] = Figure(corrected, estimated_by=links.METHOD)
    for metric in METRICS:
        if isinstance(metric.source, metrics.WholeCard):
            figures[metric.field] = figures[metric.source.field]
    if share:
        totals = share.totals
        figures |= _jobs_share(share, readings_s, problems)

    timeline = cast(Timeline, totals.timeline.export()) if gpu else None
    is_slice = registry.is_slice(held["uuid"] or "")
    if is_slice and timeline:
        for metric in METRICS:
            if metric.why_not_on_slice:
                figures[metric.field] = Figure(None, metric.why_not_on_slice)
        timeline["power_w"] = [None] * len(timeline["power_w"])

    # The launcher may have been an earlier release's.
    number, why_unnumbered = held.get("number"), held.get("why_unnumbered") or _NOT_NUMBERED
    figures["number"] = Figure(number, why_unnumbered if number is None else None)
    rest = {
        "uuid": held["uuid"],
        "name": gpu.name if gpu else None,
        "sharing": "mig" if is_slice and held["sharing"] == "none" else held["sharing"],
        "fraction": round(held["fraction"] * ((gpu and gpu.mig_fraction) or 1), 6),
        "measured_s": round(totals.levels["util_pct"].covered_s, 3),
        "faults": [gpu.fault] if gpu and gpu.fault else [],
        "rejected_readings": gpu.rejected_readings + doubts.rejected_readings if gpu else 0,
    }
    return GpuPart(
        figures=as_stored(figures, rest),
        timeline=timeline,
        processes=[],
        first_reading_s=round(readings_s[0], 4) if gpu else None,
        last_reading_s=round(readings_s[1], 4) if gpu else None,
        stalls=totals.stalls.export(readings_s[1]),
        waits_s=None,
        idle_by_phase=None,
    )


def as_stored(figures: Mapping[str, Figure], rest: Mapping[str, object]) -> GpuFigures:
    """`rest` has the fields that are not made from readings."""
    stored = {
        **rest,
        **{field: figure.value for field, figure in figures.items()},
        "unavailable": {field: f.why_unknown for field, f in figures.items() if f.why_unknown},
        "estimated": {field: f.estimated_by for field, f in figures.items() if f.estimated_by},
    }
    # A test holds the table to the fields and types of GpuFigures.
    return cast(GpuFigures, stored)


def figures_of(
    totals: GpuTotals,
    readings_s: tuple[float, float],
    problems: Mapping[Quantity, str],
    otherwise: str = "not measured",
) -> dict[str, Figure]:
    """One for each metric that is made from readings."""
    figures = {}
    for metric in METRICS:
        if isinstance(reduction := metric.source, metrics.Reduction):
            figure = _reduced(reduction, totals, readings_s)
            if figure.value is None:
                figure = Figure(None, problems.get(reduction.quantity, otherwise))
            figures[metric.field] = figure
    if figures["busy_pct"].value is None:
        figures["busy_pct"] = figures["util_mean_pct"]
    return figures


def _jobs_share(
    share: JobShare, readings_s: tuple[float, float], card_problems: dict[Quantity, str]
) -> dict[str, Figure]:
    """The figures that are not the card's on a shared GPU."""
    memory_problem = share.problems.get("mem_used_mib")
    problems = card_problems | share.problems
    problems["mem_peak_mib"] = memory_problem or "not measured"
    own = figures_of(share.totals, readings_s, problems)
    if memory_problem and (peak_mib := own["mem_peak_mib"].value) is not None:
        caveat = f"too low, perhaps: at times {memory_problem}"
        own["mem_peak_mib"] = Figure(peak_mib, estimated_by=caveat)
    return {
        row.field: own[row.field] if row.on_shared is OnShared.DIVIDED else Figure(None, _UNDIVIDED)
        for row in METRICS
        if row.on_shared is not OnShared.KEPT
    }


def _reduced(
    reduction: metrics.Reduction, totals: GpuTotals, readings_s: tuple[float, float]
) -> Figure:
    match reduction:
        case metrics.Highest():
            return Figure(_rounded(totals.peaks.get(reduction.quantity)))
        case metrics.Increase():
            return Figure(totals.counts.get(reduction.quantity))
        case metrics.CountByCode():
            return Figure(None if totals.xids is None else dict(totals.xids))
    integral = totals.levels[reduction.quantity]
    if not integral.covered_s:
        return Figure(None)
    value = _of_level(reduction, totals, *readings_s)
    return Figure(
        _rounded(value), estimated_by=_methods(integral) if integral.estimated_s else None
    )


def _of_level(
    reduction: metrics.OfLevel, totals: GpuTotals, first_s: float, last_s: float
) -> float | None:
    integral, idle = totals.levels[reduction.quantity], totals.idle
    match reduction:
        case metrics.Mean():
            limit_s = last_s - first_s if reduction.within_readings else integral.covered_s
            return integral.total / min(integral.covered_s, limit_s)
        case metrics.Integrated():
            return integral.total
        case metrics.TimeKnown():
            return integral.covered_s
        case metrics.Percentile():
            return totals.util_percentile(reduction.percent)
        case metrics.IdleTime():
            by_phase_s = {
                "all": idle.idle_s(),
                "start": idle.start_s(),
                "tail": idle.tail_s(last_s),
            }
            return by_phase_s[reduction.phase]


def _methods(integral: Integral) -> str:
    shares_pct = {
        method: max(round(100 * seconds / integral.covered_s), 1)
        for method, seconds in integral.estimated_s.items()
    }
    return ", ".join(
        method if pct == 100 else f"{method} for {pct}% of the time"
        for method, pct in shares_pct.items()
    )


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 3)
