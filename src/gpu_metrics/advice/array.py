"""Advice on an array's summed time: a thousand idle minutes matter, one to a task."""

from collections import defaultdict

from gpu_metrics.advice.conditions import Condition
from gpu_metrics.advice.findings import (
    FiredRule,
    as_paragraph,
    findings,
    holds_however_short,
    in_order,
)
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.base import units
from gpu_metrics.model.array import ArraySummary
from gpu_metrics.model.summary import AdviceBasis, JobSummary
from gpu_metrics.model.verdict import FAILURES, verdict_of

# Short of a critical finding, a few odd tasks are left to the list of the worst.
MIN_SHARE_PCT = 10


def add_array_advice(
    array: ArraySummary, tasks: list[JobSummary], book: RuleBook, advice_after_s: float
) -> None:
    by_rule: dict[str, list[FiredRule]] = {rule.name: [] for rule in book.rules}
    bases: set[AdviceBasis] = {"none"} if len(tasks) < len(array["tasks"]) else set()
    for task in tasks:
        found, basis = findings(task, book, waived=_is_summed)
        bases.add(basis)
        for finding in found:
            by_rule[finding.rule.name].append(finding)
    array["advice_basis"] = bases.pop() if len(bases) == 1 else "some"
    if array["job"]["held_s"] < advice_after_s:
        array["advice_basis"] = "short"
    array["advice"] = in_order(
        [
            _for_all(found, array)
            for found in map(_in_one_phase, by_rule.values())
            if found and _adds_up(found, array, advice_after_s)
        ]
    )
    array["verdict"] = verdict_of(
        _failure(array), array["totals"], array["advice"], array["advice_basis"], book.good_used_pct
    )


def _failure(array: ArraySummary) -> str | None:
    """A few failed tasks are in the count of states."""
    failed_count = sum(array["states"].get(state, 0) for state in FAILURES)
    if failed_count < array["task_count"] / 2:
        return None
    return f"{units.number(failed_count)} of {units.count(array['task_count'], 'task')} failed."


def _in_one_phase(found: list[FiredRule]) -> list[FiredRule]:
    """A headline that names a phase counts only the tasks that were idle in that one."""
    hours: dict[str, float] = defaultdict(float)
    for finding in found:
        if "{idle_phase}" in finding.case.headline:
            hours[finding.job.texts["idle_phase"]] += finding.advice["gpu_hours"] or 0
    if not hours:
        return found
    phase = max(hours, key=hours.__getitem__)
    return [finding for finding in found if finding.job.texts.get("idle_phase") == phase]


def _is_summed(condition: Condition) -> bool:
    return condition.figure.endswith("_s") and condition.is_lower_bound


def _adds_up(found: list[FiredRule], array: ArraySummary, advice_after_s: float) -> bool:
    case = _typical(found).case
    held_s = sum(finding.job.numbers["held_s"] for finding in found)
    summed = [(test, [finding.job for finding in found]) for test in case.job_conditions]
    summed += [(test, [finding.worst_gpu for finding in found]) for test in case.gpu_conditions]
    return (
        all(
            test.holds(sum(figures.numbers.get(test.figure, 0) for figures in of_tasks))
            for test, of_tasks in summed
            if _is_summed(test)
        )
        and (holds_however_short(found[0]) or held_s >= advice_after_s)
        and (case.severity == "critical" or _share_pct(found, array) >= MIN_SHARE_PCT)
    )


def _typical(found: list[FiredRule]) -> FiredRule:
    """The median task by length, among those with the commonest case and line to change."""
    alike = defaultdict(list)
    for finding in found:
        alike[finding.case.name, finding.advice["change"]].append(finding)
    commonest = max(alike.values(), key=len)
    commonest.sort(key=lambda finding: finding.job.numbers["held_s"])
    return commonest[len(commonest) // 2]


def _gpu_hours(found: list[FiredRule]) -> float:
    return sum(finding.job.numbers.get("gpu_hours", 0) for finding in found)


def _share_pct(found: list[FiredRule], array: ArraySummary) -> float:
    all_hours = array["totals"]["gpu_hours"]
    return min(100 * _gpu_hours(found) / all_hours, 100) if all_hours else 0


def _for_all(found: list[FiredRule], array: ArraySummary) -> FiredRule:
    typical = _typical(found)
    advice = typical.advice.copy()
    task_count = len({finding.job.texts["id"] for finding in found})
    of_all = f"{units.number(task_count)} of {units.count(array['task_count'], 'task')}"
    advice["headline"] = f"{advice['headline']}, in {of_all}"
    advice["evidence"] = (
        f"Those tasks held {units.gpu_time(_gpu_hours(found))}, "
        f"{units.percent(_share_pct(found, array))} of the array's. "
        f"The figures are those of {typical.job.texts['id']}, a typical task. "
        f"{advice['evidence'] or ''}"
    ).strip()
    advice["gpu_hours"] = round(sum(finding.advice["gpu_hours"] or 0 for finding in found), 8)
    advice["text"] = as_paragraph(advice)
    return typical._replace(advice=advice)
