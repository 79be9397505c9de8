"""Which rules hold for one run, and what each then says."""

import math
from collections.abc import Callable
from typing import NamedTuple, get_args

from gpu_metrics.advice.conditions import Condition
from gpu_metrics.advice.figures import (
    ERROR_NUMBERS,
    FROM_ACCOUNTING,
    RuleFigures,
    gpu_figures,
    job_figures,
)
from gpu_metrics.advice.rule_reader import PLACEHOLDER
from gpu_metrics.advice.rules import ANY_WARNING, Rule, RuleBook, RuleCase
from gpu_metrics.base import units
from gpu_metrics.model.summary import HOUR_S, Advice, AdviceBasis, JobSummary, Severity

_BY_UNIT: dict[str, Callable[[float], str]] = {
    "pct": units.percent,
    "s": units.duration,
    "mib": units.memory,
    "hours": units.gpu_time,
    "j": units.energy,
    "w": units.watts,
    "c": units.celsius,
    "mhz": lambda mhz: f"{mhz:,.0f} MHz",
}


class FiredRule(NamedTuple):
    rule: Rule
    case: RuleCase
    advice: Advice
    job: RuleFigures
    worst_gpu: RuleFigures


def findings(
    summary: JobSummary, book: RuleBook, waived: Callable[[Condition], bool] = lambda _: False
) -> tuple[list[FiredRule], AdviceBasis]:
    """A waived condition asks only that its figure be known and above zero."""
    gpus = gpu_figures(summary, book)
    job = job_figures(summary, gpus, book)

    def meets(figures: RuleFigures, conditions: list[Condition]) -> bool:
        return all(
            figures.get(test.figure) if waived(test) else test.holds(figures.get(test.figure))
            for test in conditions
        )

    def first_finding(rule: Rule) -> FiredRule | None:
        for case in rule.cases:
            if not meets(job, case.job_conditions):
                continue
            tests = case.gpu_conditions
            matched = [gpu for gpu in gpus if tests and meets(gpu, tests)]
            if tests and not isinstance(tests[0].bound, tuple):
                matched.sort(
                    key=lambda gpu: gpu.numbers[tests[0].figure], reverse=tests[0].is_lower_bound
                )
            if (matched or not tests) and (advice := _worded(rule, case, job, matched)):
                return FiredRule(
                    rule, case, advice, job, matched[0] if matched else RuleFigures({}, {})
                )
        return None

    unknown = {name for name in FROM_ACCOUNTING if job.get(name) is None}

    def is_undecided(case: RuleCase) -> bool:
        """Whether it fails only for want of an answer from accounting."""
        decidable = [test for test in case.job_conditions if test.figure not in unknown]
        return (
            meets(job, decidable)
            and not meets(job, case.job_conditions)
            and any(meets(gpu, case.gpu_conditions) for gpu in gpus)
        )

    found = [finding for rule in book.rules if (finding := first_finding(rule))]
    fired = {finding.rule.name for finding in found}
    unmet_cases = (case for rule in book.rules if rule.name not in fired for case in rule.cases)
    if job.texts["all_judged"] == "yes" and not any(map(is_undecided, unmet_cases)):
        return found, "all"
    return found, "some" if any("util_mean_pct" in gpu.numbers for gpu in gpus) else "none"


def holds_however_short(finding: FiredRule) -> bool:
    """A failing GPU often ends its job early, and so does a lack of memory."""
    case = finding.case
    is_about_failure = any(test.figure in ("failed", "oom_kills") for test in case.job_conditions)
    return is_about_failure or any(test.figure in ERROR_NUMBERS for test in case.gpu_conditions)


def in_order(found: list[FiredRule]) -> list[Advice]:
    """The most GPU-hours first and mere notes last, without those that give way to another."""
    fired = {finding.rule.name for finding in found}
    kept = [finding for finding in found if fired.isdisjoint(finding.rule.unless)]
    firm = [finding for finding in kept if ANY_WARNING not in finding.rule.unless]
    has_warning = any(finding.advice["severity"] != "info" for finding in firm)
    return sorted((finding.advice for finding in (firm if has_warning else kept)), key=_place)


def _place(advice: Advice) -> tuple[bool, float, int]:
    gravity = get_args(Severity).index(advice["severity"])
    return not gravity, -(advice["gpu_hours"] or 0), -gravity


def as_paragraph(advice: Advice) -> str:
    line = advice["change"] and f"Use: {advice['change']}"
    hours = advice["gpu_hours"] and f"This concerns {units.gpu_time(advice['gpu_hours'])}."
    pieces = (f"{advice['headline']}.", hours or None, advice["evidence"], advice["remedy"], line)
    return " ".join(filter(None, pieces))


def _worded(
    rule: Rule, case: RuleCase, job: RuleFigures, matched: list[RuleFigures]
) -> Advice | None:
    """None if the wording quotes a figure that is unknown."""
    figures: dict[str, float | str] = {**job.numbers, **job.texts}
    if matched:
        for known in matched[0]:
            figures |= {f"gpu.{name}": value for name, value in known.items()}
        figures["matched_count"] = len(matched)
        figures["gpu_names"] = units.some_of([gpu.texts["label"] for gpu in matched], most=4)
        nodes = list(dict.fromkeys(gpu.texts["node"] for gpu in matched))
        # Nobody should be told to keep away from half the cluster.
        if len(nodes) <= 8:
            figures["node_names"] = ",".join(nodes)

    def filled(text: str, show: Callable[[str, float | str], str] = _in_prose) -> str | None:
        if any(name not in figures for name in PLACEHOLDER.findall(text)):
            return None
        return PLACEHOLDER.sub(lambda found: show(found[1], figures[found[1]]), text)

    headline, evidence, remedy = map(filled, (case.headline, case.evidence, case.remedy))
    if None in (headline, evidence, remedy):
        return None
    advice = Advice(
        rule=rule.name,
        severity=case.severity,
        text="",
        headline=headline,
        evidence=evidence or None,
        remedy=remedy or None,
        change=filled(case.change_by_scheduler.get(job.texts["scheduler"], ""), _in_command)
        or None,
        link=case.link,
        gpu_hours=_hours_concerned(case.concerns, job, matched),
    )
    advice["text"] = as_paragraph(advice)
    return advice


def _hours_concerned(figure: str, job: RuleFigures, matched: list[RuleFigures]) -> float | None:
    if figure.startswith("gpu."):
        name = figure.removeprefix("gpu.")
        seconds = sum(gpu.numbers.get(name, 0) * gpu.numbers["fraction"] for gpu in matched)
        return round(seconds / HOUR_S, 8)
    # A summary that was stored without causes still has their sum.
    known = (job.numbers.get(name) for name in (figure, "unused_gpu_hours", "gpu_hours"))
    return next((round(hours, 8) for hours in known if hours is not None), None)


def _in_prose(name: str, value: float | str) -> str:
    if isinstance(value, str):
        return value
    if show := _BY_UNIT.get(name.rpartition("_")[2]):
        return show(value)
    return units.number(value)


def _in_command(_name: str, value: float | str) -> str:
    return value if isinstance(value, str) else str(math.ceil(value))
