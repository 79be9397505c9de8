"""A run's summary, together with what it was made from."""

from collections.abc import Iterable
from typing import NamedTuple

from gpu_metrics.advice.array import add_array_advice
from gpu_metrics.advice.job import add_advice
from gpu_metrics.advice.rule_reader import site_rules
from gpu_metrics.base.units import some_of
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.classify import classify
from gpu_metrics.finish.overrun import within_job
from gpu_metrics.finish.replay import with_stalls
from gpu_metrics.model.array import ArraySummary, merge_array
from gpu_metrics.model.holding import departures
from gpu_metrics.model.merge import merge, newest_per_node
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.policy_action import action_on, way_out
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import JobFacts, JobSummary
from gpu_metrics.report.footprint import footprint_of


class Outcome(NamedTuple):
    summary: JobSummary
    parts: list[NodePart]


class ArrayOutcome(NamedTuple):
    summary: ArraySummary
    tasks: list[JobSummary]


def summarize_array(
    array_id: str, runs: list[Run], pending_count: int, settings: Settings
) -> ArrayOutcome:
    array = merge_array(array_id, runs, pending_count)
    tasks = [run.summary for run in runs if run.summary]
    tasks.sort(key=lambda task: (len(task["job"]["display_id"]), task["job"]["display_id"]))
    array["footprint"] = footprint_of(array["totals"], settings)
    add_array_advice(array, tasks, site_rules(settings), settings.advice_after_s)
    if unmeasured := [row["id"] for row in array["tasks"] if row["source"] == "scheduler"]:
        array["notes"].append(f"No figures came from {some_of(unmeasured)}.")
    return ArrayOutcome(array, tasks)


def summarize(
    parts: Iterable[NodePart], facts: JobFacts, settings: Settings, *, final: bool
) -> Outcome:
    parts = newest_per_node(parts)
    left_at = departures(parts, facts)
    parts = [within_job(part, facts.end, left_at.get(part["node"])) for part in parts]
    book = site_rules(settings)
    # Not in the outcome, so that the stored parts stay as the samplers wrote them.
    summary = merge([with_stalls(part, book.stall_limits) for part in parts], facts, final=final)
    summary["footprint"] = footprint_of(summary["totals"], settings)
    summary["job"]["policy"] = action_on(summary["job"], facts.notice, has_ended=final)
    if note := way_out(summary["job"], has_ended=final):
        summary["notes"].append(note)
    classify(summary, parts, book)
    add_advice(summary, book, settings.advice_after_s, facts.request)
    return Outcome(summary, parts)
