"""What truly happens to made-up jobs. It shares no code with the product. Times are true ones."""

import math
from dataclasses import dataclass, field

MINUTE, HOUR = 60, 3600
BEGINS_AT = 1_800_000_000
# After it nothing more goes wrong, and every job that is left is idle for good.
STORM_ENDS_AT = BEGINS_AT + 4 * HOUR
# In "partial" only the job's last GPU works, and in "stalled" that one spins.
STATES = ("working", "idle", "partial", "stalled", "suspended")


@dataclass
class Terms:
    """A site's policy."""

    enforce: bool
    warn_s: int
    cancel_s: int | None
    grace_s: int
    signal_wait_s: int | None
    hung_s: tuple[int, int] | None
    max_cancels: int

    def thresholds_s(self, cause):
        return (self.warn_s, self.cancel_s) if cause == "idle" else self.hung_s or (None, None)


@dataclass
class Node:
    phase_s: float  # of its checkpoints
    skew_s: float
    # "blind" reads a working GPU as idle. After "step" its clock is not to be trusted.
    flaw: str | None
    flawed_from: float
    silent: tuple[float, float]  # its checkpoints do not reach the store


@dataclass
class History:
    """One run."""

    id: str
    restart: int
    start: float
    end: float
    segments: list[tuple[float, float, str]]
    nodes: list[Node]
    gpus_per_node: int
    is_exempt: bool
    keep: tuple[float, float] | None
    # Until then the store has only what the id's earlier run left, whose sampler still writes.
    haunted_until: float
    # Each is a time, the terms then in force, and for a warning its cause and its promise.
    warnings: list = field(default_factory=list)
    signals: list = field(default_factory=list)
    cancels: list = field(default_factory=list)

    def state_at(self, time):
        return next(state for _, to, state in self.segments if time < to)

    def spell_around(self, time, states):
        """The unbroken time in those states, or None."""
        since = None
        for begin, _, state in self.segments:
            if state not in states and begin > time:
                return since and (since, begin)
            since = (since or begin) if state in states else None
        return since and (since, math.inf)

    def suspended_s(self, since, until):
        spans = ((max(a, since), min(b, until)) for a, b, s in self.segments if s == "suspended")
        return sum(max(b - a, 0) for a, b in spans)


def random_terms(dice):
    warn_s = dice.choice([5, 10, 20, 40]) * MINUTE
    return Terms(
        enforce=dice.random() < 0.9,
        warn_s=warn_s,
        cancel_s=warn_s + dice.choice([2, 10, 30]) * MINUTE if dice.random() < 0.9 else None,
        grace_s=dice.choice([0, 10, 30]) * MINUTE,
        signal_wait_s=dice.choice([None, None, MINUTE, 10 * MINUTE]),
        hung_s=dice.choice([None, (20 * MINUTE, 40 * MINUTE)]),
        max_cancels=dice.choice([1, 3, 10]),
    )


def random_histories(dice, count):
    histories = []
    while len(histories) < count:
        run = _random_run(dice, str(len(histories)), 0, BEGINS_AT + dice.uniform(0, 2 * HOUR), 0)
        histories.append(run)
        if run.end < STORM_ENDS_AT - HOUR and dice.random() < 0.5 and len(histories) < count:
            # It is requeued, or its id is used again.
            start = run.end + dice.uniform(1, 10 * MINUTE)
            haunted_until = start + dice.uniform(0, HOUR)
            histories.append(_random_run(dice, run.id, dice.randrange(2), start, haunted_until))
    return histories


def _random_run(dice, job_id, restart, start, haunted_until):
    segments, time = [], start
    end = min(start + dice.uniform(10 * MINUTE, 3 * HOUR), STORM_ENDS_AT)
    while time < end:
        (state,) = dice.choices(STATES, [8, 10, 2, 2, 1])
        is_burst = state == "working" and dice.random() < 0.6
        length_s = dice.uniform(10, 30) if is_burst else dice.uniform(MINUTE, 70 * MINUTE)
        segments.append((time, min(time + length_s, end), state))
        time += length_s
    segments.append((end, math.inf, "idle"))
    keep_from = dice.uniform(start, end)
    return History(
        id=job_id,
        restart=restart,
        start=start,
        end=math.inf if dice.random() < 0.2 else end,
        segments=segments,
        nodes=[_random_node(dice, start, end) for _ in range(dice.choice([1, 1, 1, 2, 3]))],
        gpus_per_node=dice.choice([1, 1, 2]),
        is_exempt=dice.random() < 0.03,
        keep=(keep_from, keep_from + dice.uniform(MINUTE, HOUR)) if dice.random() < 0.15 else None,
        haunted_until=haunted_until,
    )


def _random_node(dice, start, end):
    flaw = dice.choice(["blind", "step", "ahead", "behind"]) if dice.random() < 0.08 else None
    silent_from = dice.uniform(start, end)
    silent_s = dice.uniform(MINUTE, 2 * HOUR) if dice.random() < 0.2 else 0
    return Node(
        phase_s=dice.uniform(0, 45),
        skew_s={"ahead": 240, "behind": -240}.get(flaw, dice.uniform(-2, 2)),
        flaw=flaw,
        flawed_from=dice.uniform(start, end) if flaw in ("blind", "step") else start,
        silent=(silent_from, min(silent_from + silent_s, STORM_ENDS_AT)),
    )
