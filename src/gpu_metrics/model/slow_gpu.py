"""Which GPU of a job the others waited for, where its program does not account for that.

The ranks of a synchronous job do equal work and wait for the slowest. So a slow GPU works for
longer than its peers. A GPU that its host feeds too slowly works for less time than they seem to,
since they spin while they wait for it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from statistics import median_high, median_low
from typing import Literal, NamedTuple

from gpu_metrics.model.peers import peer_groups
from gpu_metrics.model.summary import Gpu, JobSummary

_LEAST_S = 60
_LEAST_COVERAGE_PCT = 80
_LEAST_WORK_PCT = 10
# Peers that are this busy may be spinning, so that utilization hides their waiting.
_FULL_PCT = 90
_APART = 1.15
_ALIKE = 1.1


class Slowness(NamedTuple):
    # "first" is the busiest and also rank 0, in a job of one node. Every node has those alike.
    kind: Literal["busiest", "starved", "first"]
    work_pct: float  # its time at work, as a share of its peers'


def slow_gpus(summary: JobSummary) -> dict[int, Slowness]:
    """By index in its `gpus`."""
    gpus = summary["gpus"]
    if len(gpus) < 2 or summary["job"]["suspended_s"]:
        return {}
    try:
        groups = peer_groups(summary)
    except ValueError:  # A step's host list is damaged.
        return {}
    cut_short = {*summary["nodes"]["left"], *summary["nodes"]["partial"]}
    slow = {}
    for group in groups:
        by_model = defaultdict(list)
        for index in group:
            if _is_comparable(gpus[index]) and gpus[index]["node"] not in cut_short:
                by_model[gpus[index]["name"]].append(index)
        for indexes in by_model.values():
            if len(indexes) > 1:
                for place, slowness in _slow_among([gpus[index] for index in indexes]):
                    slow[indexes[place]] = slowness
    return slow


def _is_comparable(gpu: Gpu) -> bool:
    return (
        gpu["sharing"] == "none"
        and gpu["measured_s"] >= _LEAST_S
        and gpu["coverage_pct"] >= _LEAST_COVERAGE_PCT
        and _work_pct(gpu) >= _LEAST_WORK_PCT
    )


def _work_pct(gpu: Gpu) -> float:
    """Of the time between its first work and its last, without spinning."""
    active_s = gpu["measured_s"] - (gpu["idle_start_s"] or 0) - (gpu["idle_tail_s"] or 0)
    work_s = gpu["measured_s"] * (gpu["util_mean_pct"] or 0) / 100 - (gpu["spinning_s"] or 0)
    return min(100 * work_s / active_s, 100) if active_s >= 1 else 0


def _slow_among(peers: list[Gpu]) -> Iterator[tuple[int, Slowness]]:
    work_pcts = list(map(_work_pct, peers))
    found = _starved(peers, work_pcts) or _busiest(peers, work_pcts)
    if not found:
        return
    by_number = Counter(peers[place]["number"] for place in found)
    node_count = len({gpu["node"] for gpu in peers})
    others = [gpu for place, gpu in enumerate(peers) if place not in found]
    usual_mib = median_low(gpu["mem_peak_mib"] or 0 for gpu in others)
    usual_mhz = median_low(gpu["sm_clock_busy_mhz"] or 0 for gpu in others)
    for place, slowness in found.items():
        gpu = peers[place]
        leads_each_node = gpu["number"] is not None and 1 < node_count == by_number[gpu["number"]]
        has_role = leads_each_node or (0 in found and gpu["node"] == peers[0]["node"])
        has_like_work = not _holds_other_memory(gpu, usual_mib)
        if _has_lower_clock(gpu, usual_mhz) or (has_like_work and not has_role):
            yield place, slowness
        elif has_like_work and node_count == len(found) == 1 and slowness.kind == "busiest":
            yield place, slowness._replace(kind="first")


def _starved(peers: list[Gpu], work_pcts: list[float]) -> dict[int, Slowness]:
    usual_pct = median_high(work_pcts)
    if usual_pct < _FULL_PCT:
        return {}
    return {
        place: Slowness("starved", round(100 * pct / usual_pct, 1))
        for place, pct in enumerate(work_pcts)
        if pct * _APART <= usual_pct and _waited_for_host(peers[place])
    }


def _waited_for_host(gpu: Gpu) -> bool:
    by_cause = gpu["unused_s_by_cause"] or {}
    host_s = by_cause.get("cpu", 0) + by_cause.get("io", 0)
    return host_s > by_cause.get("slower_gpu", 0) + by_cause.get("unexplained", 0)


def _busiest(peers: list[Gpu], work_pcts: list[float]) -> dict[int, Slowness]:
    sm_pcts = [gpu["sm_active_pct"] or 0 for gpu in peers]
    if median_low(work_pcts) * _APART > 100 and min(sm_pcts) >= _LEAST_WORK_PCT:
        # A kernel that only waits keeps few SMs busy.
        work_pcts = [min(pct, 100) for pct in sm_pcts]
    usual_pct = median_low(work_pcts)
    if sorted(work_pcts)[(len(peers) - 1) // 4] * _ALIKE < usual_pct:
        return {}  # They were not doing the same work.
    return {
        place: Slowness("busiest", round(100 * pct / usual_pct, 1))
        for place, pct in enumerate(work_pcts)
        if pct >= usual_pct * _APART
    }


def _holds_other_memory(gpu: Gpu, usual_mib: float) -> bool:
    """Then it had other work, such as a pipeline's last stage."""
    own_mib = gpu["mem_peak_mib"]
    return bool(own_mib and usual_mib and not 1 / _APART < own_mib / usual_mib < _APART)


def _has_lower_clock(gpu: Gpu, usual_mhz: float) -> bool:
    """A second witness, unless it was more work that took the GPU to its power limit."""
    own_mhz = gpu["sm_clock_busy_mhz"]
    is_capped = (gpu["throttled_power_s"] or 0) >= gpu["measured_s"] / 10
    return bool(own_mhz and own_mhz * _ALIKE <= usual_mhz and not is_capped)
