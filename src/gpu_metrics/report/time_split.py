"""The held time, split into what was used, each cause of the rest, and what was not measured."""

from collections.abc import Mapping
from typing import Any, TypedDict

from gpu_metrics.model.unused import CAUSES, PHASE, phase_of

# Less would be a line that says nothing. A stall is told of however small its share.
_LEAST_PCT = 0.5


class Slice(TypedDict):
    name: str  # a cause, or used, unused or unmeasured
    gpu_hours: float
    pct: float
    is_phase: bool


def time_split(totals: Mapping[str, Any]) -> list[Slice]:
    """The causes come largest first. Empty if nothing was measured."""
    unused_hours, measured_hours = totals["unused_gpu_hours"], totals["measured_gpu_hours"]
    if unused_hours is None or not measured_hours:
        return []
    held_hours = max(totals["gpu_hours"] or 0, measured_hours)
    by_cause = totals["unused_by_cause"]
    causes = _known(by_cause) if by_cause else {"unused": unused_hours}
    amounts = [
        ("used", max(measured_hours - unused_hours, 0)),
        *sorted(causes.items(), key=lambda item: -item[1]),
        ("unmeasured", held_hours - measured_hours),
    ]
    slices = [
        Slice(name=name, gpu_hours=h, pct=100 * h / held_hours, is_phase=is_phase(name))
        for name, h in amounts
    ]
    return [
        each
        for each in slices
        if each["pct"] >= _LEAST_PCT
        or each["name"] == "used"
        or (each["name"] == "stalled" and each["gpu_hours"])
    ]


def is_phase(cause: str) -> bool:
    return cause == PHASE or bool(phase_of(cause))


def _known(by_cause: Mapping[str, float]) -> dict[str, float]:
    """A later release may have stored causes that have no words here."""
    return {cause: by_cause.get(cause, 0) for cause in (*CAUSES, *filter(is_phase, by_cause))}
