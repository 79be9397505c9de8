"""Unused time, which is the one figure that ranks waste, and the names of its causes."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

# In the order in which a job meets them.
CAUSES = ("never_used", "start", "cpu", "io", "slower_gpu", "stalled", "tail", "unexplained")
# Idle time in a phase of the program's has the cause `phase:NAME`. Sums over jobs have `phase`.
PHASE = "phase"
# What the sampler can find a GPU waiting for.
Wait = Literal["workers", "main_thread", "pinned", "all_cores", "reading", "writing", "slower_gpu"]
CAUSE_OF_WAIT = {
    **dict.fromkeys(("workers", "main_thread", "pinned", "all_cores", "cpu"), "cpu"),
    **dict.fromkeys(("reading", "writing", "io"), "io"),
    "slower_gpu": "slower_gpu",
}
# A GPU that is this much less busy than another is taken to wait for it.
LAG_SHARE = 0.15
IDLE_BELOW_PCT = 2.0
MIN_IDLE_STRETCH_S = 60.0


def cause_of_phase(name: str) -> str:
    return f"{PHASE}:{name}"


def phase_of(cause: str) -> str | None:
    kind, _, name = cause.partition(":")
    return name if kind == PHASE and name else None


def by_kind(amounts: Mapping[str, float]) -> dict[str, float]:
    """With all the phases as one cause."""
    kinds: dict[str, float] = {}
    for cause, amount in amounts.items():
        kind = PHASE if phase_of(cause) else cause
        kinds[kind] = kinds.get(kind, 0) + amount
    return kinds


def used_share(busy_pct: float, sharing: str, fraction: float) -> float:
    """A shard's utilization is of the whole card, and the job is owed only its fraction."""
    return min(busy_pct / 100 / (fraction if sharing == "shard" and fraction else 1), 1)


def unused_s(gpu: Mapping[str, Any], spun_s: float) -> float | None:
    """`spun_s` is the time with a kernel running during its stalls."""
    if gpu["util_mean_pct"] is None:
        return None
    busy_pct = gpu["util_mean_pct"] if gpu["busy_pct"] is None else gpu["busy_pct"]
    measured_s: float = gpu["measured_s"]
    empty_s = measured_s * (1 - used_share(busy_pct, gpu["sharing"], gpu["fraction"]))
    # A shard that has the card to itself for a while does not make up for its idle time.
    idle_s = (gpu["idle_s"] or 0) if gpu["sharing"] == "shard" else 0
    return round(min(max(empty_s, idle_s) + spun_s, measured_s), 3)


def weight_of(gpu: Mapping[str, Any]) -> float:
    """For sums of GPU time. A sampler runs on for a moment after the scheduler's end."""
    weight: float = gpu["fraction"] * min(gpu["held_s"] / (gpu["measured_s"] or 1), 1)
    return weight


def unused_hours(gpus: Iterable[Mapping[str, Any]]) -> float | None:
    known_s = [gpu["unused_s"] * weight_of(gpu) for gpu in gpus if gpu["unused_s"] is not None]
    return round(sum(known_s) / 3600, 8) if known_s else None


def adding_up_to(total: float, amounts: Mapping[str, float], places: int) -> dict[str, float]:
    """Every cause, and any phases. What the others leave of the total is unexplained."""
    explained = sum(amount for cause, amount in amounts.items() if cause != "unexplained")
    scale = total / explained if explained > total else 1
    causes = (*CAUSES[:-1], *(cause for cause in amounts if cause.partition(":")[0] == PHASE))
    parts = {cause: round(scale * amounts.get(cause, 0), places) for cause in causes}
    return parts | {"unexplained": max(round(total - sum(parts.values()), places), 0)}


def used_pct(totals: Mapping[str, Any]) -> float | None:
    """Of the GPU time that was measured."""
    if totals["unused_gpu_hours"] is None or not totals["measured_gpu_hours"]:
        return None
    share: float = totals["unused_gpu_hours"] / totals["measured_gpu_hours"]
    return round(100 * max(1 - share, 0), 3)
