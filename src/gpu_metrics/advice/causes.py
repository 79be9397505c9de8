"""Splits each GPU's unused time by cause, from what its node saw and the whole job shows."""

from collections import defaultdict

from gpu_metrics.model.job_stalls import spell_of
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.peers import peer_groups
from gpu_metrics.model.stalls import Spell, joined, overlap_s
from gpu_metrics.model.summary import HOUR_S, Gpu, JobSummary, from_rfc3339
from gpu_metrics.model.unused import CAUSE_OF_WAIT, LAG_SHARE, adding_up_to, weight_of

_Seconds = dict[str, float]


def add_causes(summary: JobSummary, parts: list[NodePart]) -> None:
    """`parts` are those that the summary was merged from, in that order."""
    totals = summary["totals"]
    if totals["unused_gpu_hours"] is None:
        return
    seen = [gpu["waits_s"] or {} for part in parts for gpu in part["gpus"]]
    stalls = joined(map(spell_of, summary["stalls"]))
    hours: dict[str, float] = defaultdict(float)
    waits_by_node: dict[str, _Seconds] = defaultdict(lambda: defaultdict(float))
    for gpu, seen_s, lag_s in zip(summary["gpus"], seen, _lags_s(summary), strict=True):
        if gpu["unused_s"] is None:
            continue
        amounts_s, waits_s = _split(gpu, gpu["unused_s"], seen_s, lag_s, stalls)
        by_cause = adding_up_to(gpu["unused_s"], amounts_s, 3)
        gpu["unused_s_by_cause"] = {cause: s for cause, s in by_cause.items() if s}
        weight = weight_of(gpu)
        for cause, seconds in by_cause.items():
            hours[cause] += seconds * weight / HOUR_S
        for wait, seconds in waits_s.items():
            waits_by_node[gpu["node"]][wait] += seconds * weight
    totals["unused_by_cause"] = adding_up_to(totals["unused_gpu_hours"], hours, 8)
    for node in summary["host"]["nodes"] if summary["host"] else ():
        waits_s = waits_by_node.get(node["node"], {})
        node["unused_s_by_wait"] = {wait: round(s, 1) for wait, s in waits_s.items() if s}


def is_never_used(gpu: Gpu) -> bool:
    busy_pct = gpu["busy_pct"] or gpu["util_mean_pct"] or 0
    return busy_pct < 1 and (gpu["idle_s"] or 0) >= 0.999 * gpu["measured_s"]


def _split(
    gpu: Gpu, unused_s: float, seen_s: _Seconds, lag_s: float | None, stalls: list[Spell]
) -> tuple[_Seconds, _Seconds]:
    """By cause, and the waits among them."""
    if is_never_used(gpu):
        return {"never_used": unused_s}, {}
    amounts_s = {
        "stalled": gpu["stalled_s"] or 0,
        "start": gpu["idle_start_s"] or 0,
        "tail": gpu["idle_tail_s"] or 0,
    }
    waits_s = {wait: seconds for wait, seconds in seen_s.items() if wait in CAUSE_OF_WAIT}
    left_s = max(unused_s - sum(amounts_s.values()), 0)
    if (waited_s := sum(waits_s.values())) > left_s:
        waits_s = {wait: seconds * left_s / waited_s for wait, seconds in waits_s.items()}
    unexplained_s = max(left_s - waited_s, 0)
    if stalls:
        unexplained_s -= _move_to_stalled(gpu, amounts_s, stalls, unexplained_s)
    if lag_s is None:
        waits_s.pop("slower_gpu", None)
    else:
        _add_lag(waits_s, lag_s, unexplained_s)
    for wait, seconds in waits_s.items():
        amounts_s[CAUSE_OF_WAIT[wait]] = amounts_s.get(CAUSE_OF_WAIT[wait], 0) + seconds
    return amounts_s, waits_s


def _move_to_stalled(
    gpu: Gpu, amounts_s: _Seconds, stalls: list[Spell], unexplained_s: float
) -> float:
    """The GPU of the rank that hung stands idle while the others spin.

    Returns how much of its unexplained time that was.
    """
    to_s = from_rfc3339(gpu["measured_to"])
    in_tail_s = overlap_s(Spell(to_s - amounts_s["tail"], to_s), stalls)
    before_s = sum(stall.length_s for stall in stalls) - amounts_s["stalled"] - in_tail_s
    idle_between_s = (gpu["idle_s"] or 0) - amounts_s["start"] - amounts_s["tail"]
    between_s = max(min(before_s, idle_between_s, unexplained_s), 0)
    amounts_s["tail"] -= in_tail_s
    amounts_s["stalled"] += in_tail_s + between_s
    return between_s


def _add_lag(waits_s: _Seconds, lag_s: float, unexplained_s: float) -> None:
    """A rank that waits for another node often spins, which its own node takes for work."""
    spun_s = waits_s.get("main_thread", 0)
    lacking_s = min(lag_s - (sum(waits_s.values()) - spun_s), unexplained_s + spun_s)
    if lacking_s > 0:
        waits_s["slower_gpu"] = waits_s.get("slower_gpu", 0) + lacking_s
    if lacking_s > unexplained_s:
        waits_s["main_thread"] = spun_s - (lacking_s - unexplained_s)


def _lags_s(summary: JobSummary) -> list[float | None]:
    """For how much less time each GPU worked than the busiest of its peers. None if it has none."""
    gpus = summary["gpus"]
    lags_s: list[float | None] = [None] * len(gpus)
    for group in peer_groups(summary):
        shares = {index: share for index in group if (share := _working_share(gpus[index]))}
        busiest = max(shares.values(), default=0)
        for index, share in shares.items() if len(shares) > 1 else ():
            lag = busiest - share
            lags_s[index] = lag * _active_s(gpus[index]) if lag >= LAG_SHARE else 0
    return lags_s


def _active_s(gpu: Gpu) -> float:
    ends_s = (gpu["idle_start_s"] or 0) + (gpu["idle_tail_s"] or 0)
    return gpu["measured_s"] - ends_s - (gpu["stalled_s"] or 0)


def _working_share(gpu: Gpu) -> float | None:
    if gpu["unused_s"] is None or is_never_used(gpu) or _active_s(gpu) <= 1:
        return None
    brief_spins_s = max((gpu["spinning_s"] or 0) - (gpu["stalled_s"] or 0), 0)
    return min(max(gpu["measured_s"] - gpu["unused_s"] - brief_spins_s, 0) / _active_s(gpu), 1)
