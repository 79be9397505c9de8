"""Fills in what a summary's figures mean: a session, causes, phases and a slowdown."""

from statistics import fmean
from typing import Literal

from gpu_metrics.advice.causes import add_causes, is_never_used
from gpu_metrics.advice.conditions import matches
from gpu_metrics.advice.phase_causes import add_phase_causes
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.advice.slowdown import drop_in
from gpu_metrics.model.job_phases import add_phases
from gpu_metrics.model.job_stalls import spell_of
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.stalls import Spell, joined, overlap_s
from gpu_metrics.model.summary import JobSummary, Slowdown, to_rfc3339
from gpu_metrics.model.timeline import origin
from gpu_metrics.report.grid import Grid

_CELLS = 48
# An even sample of a wide job's GPUs shows what they all do.
_MOST_GPUS = 64
_AT_MOST_SHARE = 0.75
# Less is idleness, or never was speed. Both have rules of their own.
_LEAST_BEFORE_PCT, _LEAST_AFTER_PCT = 50, 5


def classify(summary: JobSummary, parts: list[NodePart], book: RuleBook) -> None:
    """`parts` are those that the summary was merged from, in that order."""
    job = summary["job"]
    has_session_name = matches(job["name"] or "", book.interactive_names)
    if has_session_name or matches(job["partition"] or "", book.interactive_partitions):
        job["interactive"] = True
    add_causes(summary, parts)
    add_phase_causes(summary, add_phases(summary, parts))
    summary["slowdown"] = _slowdown(summary, parts)


def _slowdown(summary: JobSummary, parts: list[NodePart]) -> Slowdown | None:
    job, gpus = summary["job"], summary["gpus"]
    used = [
        n for n, gpu in enumerate(gpus) if gpu["unused_s"] is not None and not is_never_used(gpu)
    ]
    if not used or job["suspended_s"]:
        return None
    used = used[:: len(used) // _MOST_GPUS + 1]
    grid, start, cell_s = (
        Grid.of_gpus(parts, job, _CELLS),
        origin(parts, job),
        job["held_s"] / _CELLS,
    )
    end = start + job["held_s"]
    apart = joined(
        [
            Spell(start, start + max(gpus[n]["idle_start_s"] or 0 for n in used)),
            # GPUs that have finished their share do not slow the others.
            Spell(end - max(gpus[n]["idle_tail_s"] or 0 for n in used), end),
            *map(spell_of, summary["stalls"]),
        ]
    )

    def means_by_cell(series: str) -> dict[int, float]:
        columns = zip(*(grid.strip(series, index) for index in used), strict=True)
        return {
            cell: fmean(known)
            for cell, column in enumerate(columns)
            if len(known := [value for value in column if value is not None]) == len(used)
            and not overlap_s(Spell(start + cell * cell_s, start + (cell + 1) * cell_s), apart)
        }

    figure: Literal["util_pct", "power_w"] = "util_pct"
    utils = means_by_cell(figure)
    drop = drop_in(utils, _AT_MOST_SHARE)
    if drop and (drop.before < _LEAST_BEFORE_PCT or drop.after < _LEAST_AFTER_PCT):
        return None
    # Ranks that wait for each other in a collective keep their utilization.
    is_busy = utils and fmean(utils.values()) >= _LEAST_BEFORE_PCT
    if not drop and is_busy and all(gpus[n]["sharing"] == "none" for n in used):
        figure = "power_w"
        drop = drop_in(means_by_cell(figure), _AT_MOST_SHARE)
    if not drop:
        return None
    return Slowdown(
        figure=figure,
        start=to_rfc3339(round(start + drop.cell * cell_s)),
        length_s=round(drop.cell_count * cell_s, 3),
        before=drop.before,
        after=drop.after,
    )
