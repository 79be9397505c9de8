"""The rules, as types. rule_reader.py makes them from YAML."""

from typing import NamedTuple

from gpu_metrics.advice.conditions import Condition
from gpu_metrics.model.stalls import StallLimits
from gpu_metrics.model.summary import Severity

# In `unless`.
ANY_WARNING = "any-warning"


class RuleCase(NamedTuple):
    """One way for a rule to fire, with all that it inherits from the rule."""

    name: str
    severity: Severity
    gpu_conditions: list[Condition]
    job_conditions: list[Condition]
    headline: str
    evidence: str
    remedy: str
    change_by_scheduler: dict[str, str]
    link: str | None
    concerns: str  # the figure that gives its GPU-hours


class Rule(NamedTuple):
    name: str
    unless: tuple[str, ...]
    cases: list[RuleCase]


class RuleBook(NamedTuple):
    rules: list[Rule]
    min_coverage_pct: float
    interactive_names: tuple[str, ...]
    interactive_partitions: tuple[str, ...]
    good_used_pct: float
    stall_limits: StallLimits
    serious_xids: tuple[str, ...]
    link_xids: tuple[str, ...]
