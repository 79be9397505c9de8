"""As much of a summary, a job's or an array's, as is needed to set it beside others."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from gpu_metrics.model.phases import Progress
from gpu_metrics.model.summary import Footprint, Host, Timestamp, Totals, Verdict


class _Job(TypedDict):
    id: str
    display_id: str | None
    scheduler: str | None
    cluster: str | None
    user: str | None
    name: str | None
    state: str | None
    start: Timestamp | None
    held_s: float | None


class _Gpu(TypedDict):
    name: str | None
    throttled_s: float | None
    fraction: float | None
    sm_active_pct: float | None
    activity_measured_s: float | None


class _Advice(TypedDict):
    rule: str


class ComparablePhase(TypedDict):
    name: str
    count: int | None
    held_s: float | None
    util_mean_pct: float | None
    mem_peak_mib: float | None
    energy_j: float | None
    unused_gpu_hours: float | None
    progress: dict[str, Progress] | None


class Comparable(TypedDict):
    simulated: bool | None
    final: bool | None
    source: str | None
    job: _Job
    totals: Totals
    host: Host | None
    footprint: Footprint | None
    gpus: list[_Gpu]
    advice: list[_Advice]
    verdict: Verdict | None
    phases: list[ComparablePhase]
    progress: dict[str, Progress] | None


def mean_sm_active_pct(gpus: Iterable[Mapping[str, Any]]) -> float | None:
    return _mean(gpus, "sm_active_pct", "activity_measured_s")


def mean_busy_pct(gpus: Iterable[Mapping[str, Any]]) -> float | None:
    return _mean(gpus, "busy_pct", "measured_s")


def _mean(gpus: Iterable[Mapping[str, Any]], field: str, time_field: str) -> float | None:
    """Over the GPU time for which it is known."""
    known = [
        (gpu[field], (gpu[time_field] or 0) * (gpu["fraction"] or 1))
        for gpu in gpus
        if gpu[field] is not None
    ]
    known_s = sum(seconds for _, seconds in known)
    return round(sum(pct * seconds for pct, seconds in known) / known_s, 2) if known_s else None
