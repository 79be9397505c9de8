"""Conditions in words, such as `below 25`, `at least 10m` or `is gpu, gpu-*`."""

import math
import operator
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from gpu_metrics.config.duration import parse_duration_s
from gpu_metrics.model.stalls import NO_LIMIT

Value = float | str | None

_COMPARISONS = {
    "at least": operator.ge,
    "at most": operator.le,
    "above": operator.gt,
    "below": operator.lt,
    "is not": operator.ne,
    "is": operator.eq,
}
_CONDITION = re.compile(rf"({'|'.join(_COMPARISONS)}) (.+)")
NUMBER_FORMS = "such as `below 25` or `at least 5 and at most 10`"
TEXT_FORMS = "such as `is a, b*` or `is not a`"


class Condition(NamedTuple):
    figure: str
    comparison: str
    bound: float | tuple[str, ...]

    def holds(self, value: Value) -> bool:
        """For an unknown value only `unknown` does."""
        if value is None or self.comparison == "unknown":
            return value is None and self.comparison == "unknown"
        if isinstance(self.bound, tuple):
            return matches(str(value), self.bound) == (self.comparison == "is")
        return bool(_COMPARISONS[self.comparison](float(value), self.bound))

    @property
    def is_lower_bound(self) -> bool:
        return self.comparison in ("at least", "above")


def matches(text: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(text.lower(), pattern.lower()) for pattern in patterns)


def parse_conditions(figure: str, text: str, *, is_text: bool) -> list[Condition]:
    """ValueError if it is none of the forms above."""
    if text == "any":
        return []
    if text == "unknown":
        return [Condition(figure, "unknown", ())]
    conditions = []
    for clause in " ".join(text.split()).split(" and "):
        found = _CONDITION.fullmatch(clause)
        if not found or (is_text and not found[1].startswith("is")):
            raise ValueError
        words = tuple(word.strip() for word in found[2].split(","))
        conditions.append(
            Condition(figure, found[1], words if is_text else number(figure, found[2]))
        )
    return conditions


def bounds(conditions: list[Condition]) -> list[float]:
    """The lowest and highest number for which they all hold. ValueError if that is no range."""
    lowest, highest = -NO_LIMIT, NO_LIMIT
    for _, comparison, bound in conditions:
        if isinstance(bound, tuple) or comparison == "is not":
            raise ValueError
        if comparison in ("at least", "above", "is"):
            lowest = max(
                lowest, math.nextafter(bound, math.inf) if comparison == "above" else bound
            )
        if comparison in ("at most", "below", "is"):
            highest = min(
                highest, math.nextafter(bound, -math.inf) if comparison == "below" else bound
            )
    return [lowest, highest]


def number(figure: str, text: str) -> float:
    if figure.endswith("_s"):
        return parse_duration_s(text)
    if figure.endswith("_pct"):
        text = text.removesuffix("%").strip()
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text):
        raise ValueError
    return float(text)
