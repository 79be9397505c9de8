"""When each GPU was the job's. GPU-hours, coverage and cost all come from here.

Schedulers take GPUs from a job a node at a time, so a node's GPUs have the same intervals.
"""

from collections import defaultdict
from typing import NamedTuple

from gpu_metrics.model import hostlist
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.model.timeline import TICK_S

# No other job has begun its work on the GPUs by then.
EPILOG_LAG_S = 5
# A cut costs the figures that have no timeline, and a note its reader's time.
NEGLIGIBLE_SHARE = 0.01


class Interval(NamedTuple):
    """In epoch seconds. Schedulers tell for how long a job was suspended, but not when."""

    start: float
    end: float
    suspended_s: float = 0

    @property
    def held_s(self) -> float:
        return max(self.end - self.start - self.suspended_s, 0)


class Unseen(NamedTuple):
    """The GPUs that no part tells of."""

    gpu_count: int
    held_s: float  # their sum
    is_guess: bool = False


def departures(parts: list[NodePart], facts: JobFacts) -> dict[str, float]:
    """The nodes that left before the job's end, and when."""
    if facts.stretches:
        *earlier, last = facts.stretches
        # If accounting heard of the start only after a resize, its first row lacks nodes too.
        first_end = facts.stretches[0]["end"] or last["start"]
        left_at = {part["node"]: min(part["updated_at"], first_end) for part in parts}
        left_at |= {
            node: stretch["end"] or last["start"]
            for stretch in earlier
            for node in hostlist.expand(stretch["nodes"])
        }
        staying = set(hostlist.expand(last["nodes"]))
        return {node: at for node, at in left_at.items() if node not in staying}
    if facts.nodes:
        # Without accounting, a node's last reading is all that tells.
        staying = set(hostlist.expand(facts.nodes))
        return {part["node"]: part["updated_at"] for part in parts if part["node"] not in staying}
    return {}


class Holding:
    def __init__(self, parts: list[NodePart], facts: JobFacts) -> None:
        self._parts, self._facts = parts, facts
        self.left_at = departures(parts, facts)
        self.job_s = _job_s(parts, facts)
        start = facts.start or min(part["started_at"] for part in parts)
        self._whole = Interval(start, start + self.job_s, facts.suspended_s or 0)
        self._by_node: dict[str, list[Interval]] = defaultdict(list)
        self._stretches = [
            Interval(
                stretch["start"],
                min(stretch["end"] or self._whole.end, self._whole.end),
                stretch["suspended_s"],
            )
            for stretch in facts.stretches or ()
        ]
        for stretch, interval in zip(facts.stretches or (), self._stretches, strict=True):
            for node in hostlist.expand(stretch["nodes"]):
                self._by_node[node].append(interval)

    @property
    def gpu_count(self) -> int | None:
        """The most that the job had, where its scheduler says. That soon forgets a larger size."""
        if self._facts.stretches:
            return self._facts.stretches[0]["gpu_count"]
        return None if self.left_at else self._facts.gpu_count

    @property
    def overtime_s(self) -> float:
        """By how much the job's time exceeds its scheduler's, if that is worth a word."""
        facts = self._facts
        if not (facts.start and facts.end) or any(part["clock_step_s"] for part in self._parts):
            return 0
        over_s = self.job_s - (facts.end - facts.start)
        return over_s if over_s > max(EPILOG_LAG_S, NEGLIGIBLE_SHARE * self.job_s) else 0

    def intervals_of(self, node: str) -> list[Interval]:
        if node in self._by_node:
            return self._by_node[node]
        if node in self.left_at:
            return [self._whole._replace(end=min(self.left_at[node], self._whole.end))]
        return [self._whole]

    def held_s(self, node: str) -> float:
        """Of each of the node's GPUs."""
        intervals = self.intervals_of(node)
        # Epoch seconds are too coarse for a job of a millisecond.
        if intervals == [self._whole]:
            return max(self.job_s - self._whole.suspended_s, 0)
        return sum(interval.held_s for interval in intervals)

    def suspended_s(self, node: str) -> float:
        return sum(interval.suspended_s for interval in self.intervals_of(node))

    def unseen(self, silent_nodes: list[str]) -> Unseen:
        seen = {part["node"]: len(part["gpus"]) for part in self._parts}
        if self.gpu_count is None:
            each = sum(seen.values()) / len(seen)
            count = round(each * len(silent_nodes))
            return Unseen(count, each * sum(map(self.held_s, silent_nodes)), bool(silent_nodes))
        count = max(self.gpu_count - sum(seen.values()), 0)
        if not self._facts.stretches:
            return Unseen(count, count * max(self.job_s - self._whole.suspended_s, 0))
        held_s = 0.0
        for stretch, interval in zip(self._facts.stretches, self._stretches, strict=True):
            seen_count = sum(seen.get(node, 0) for node in hostlist.expand(stretch["nodes"]))
            held_s += max((stretch["gpu_count"] or 0) - seen_count, 0) * interval.held_s
        return Unseen(count, held_s)


def _job_s(parts: list[NodePart], facts: JobFacts) -> float:
    """From the job's start to its end."""
    on_nodes_s = max(
        [part["updated_at"] - part["started_at"] for part in parts]
        + [gpu["figures"]["measured_s"] for part in parts for gpu in part["gpus"]]
    )
    if facts.start is None:
        return on_nodes_s
    elapsed_s = (facts.end or max(part["updated_at"] for part in parts)) - facts.start
    # Such a job's intervals are the scheduler's alone, so that the two agree to the second.
    if facts.stretches or facts.suspended_s:
        return max(elapsed_s, 0)
    # A step of the scheduler's clock is in its count, and not in ours.
    steps_s = {0.0, *(part["clock_step_s"] or 0.0 for part in parts)}
    elapsed_s -= min(sorted(steps_s), key=lambda step_s: abs(elapsed_s - step_s - on_nodes_s))
    # Slurm counts whole seconds, which would skew a short job's coverage.
    tick_s = 0 if facts.start % 1 or (facts.end or 0) % 1 else TICK_S
    return on_nodes_s if on_nodes_s > elapsed_s - tick_s else elapsed_s
