"""Adds up what one GPU waited for, apart from its idle start and tail."""

from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.sampler.blame import Blame


class Tally(NamedTuple):
    """A GPU's running totals at one time."""

    measured_s: float = 0
    used_s: float = 0
    spinning_s: float = 0
    start_s: float = 0
    tail_s: float = 0


class Use(NamedTuple):
    """A GPU during one stretch."""

    measured_s: float
    busy: float  # as a share of that time, like the next
    spinning: float
    start_s: float  # the part that belongs to the idle start
    tail_s: float  # for how long it had been idle at the end


def use_between(before: Tally, after: Tally) -> Use:
    measured_s = after.measured_s - before.measured_s
    return Use(
        measured_s=measured_s,
        busy=min((after.used_s - before.used_s) / measured_s, 1) if measured_s else 0,
        spinning=(after.spinning_s - before.spinning_s) / measured_s if measured_s else 0,
        start_s=max(after.start_s - before.start_s, 0),
        tail_s=after.tail_s,
    )


class Waits(NamedTuple):
    """In seconds. Idle time is held back until the GPU works again, since it may be the tail."""

    settled: Mapping[str, float] = {}
    held_back: Mapping[str, float] = {}

    def after(self, use: Use, blames: list[Blame]) -> "Waits":
        if not use.measured_s:
            return self
        settled, held_back = dict(self.settled), dict(self.held_back)
        if use.tail_s < use.measured_s - 0.5:
            for wait, seconds in held_back.items():
                settled[wait] = settled.get(wait, 0) + seconds
            held_back = {}
        unused_s = use.measured_s * (1 - use.busy)
        own_s = unused_s - use.start_s
        if own_s <= 0:
            return Waits(settled, held_back)
        in_tail = min(use.tail_s / own_s, 1)
        for wait, share, _ in blames:
            seconds = share * use.measured_s * own_s / unused_s
            settled[wait] = settled.get(wait, 0) + seconds * (1 - in_tail)
            held_back[wait] = held_back.get(wait, 0) + seconds * in_tail
        return Waits(settled, held_back)

    def export(self) -> dict[str, float]:
        return {
            wait: round(seconds, 1) for wait, seconds in self.settled.items() if seconds >= 0.05
        }
