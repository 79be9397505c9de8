"""What the policy does next about one run. It reads nothing, not even the clock.

A real pass and the replay of past jobs both decide here. Times are epoch seconds.
"""

from typing import Literal, NamedTuple

from gpu_metrics.model.notice import Cause

# idle: all of the job's GPUs are. hung: each is stalled or idle, and one at least is stalled.
# unused_gpus: some are idle while others work, which is never a reason to cancel.
Kind = Cause
Step = Literal["wait", "warn", "signal", "cancel"]
# By which a scheduler's sum of suspended time may differ between two listings.
_SUSPENDED_JITTER_S = 3


class Rules(NamedTuple):
    """Those for one job. None turns a threshold off."""

    warn_after_s: float | None = 3600.0
    cancel_after_s: float | None = None
    start_grace_s: float = 1800.0
    signal: str | None = None  # without SIG
    signal_wait_s: float = 300.0
    hung_warn_after_s: float | None = None
    hung_cancel_after_s: float | None = None
    unused_gpus_warn_after_s: float | None = None

    def thresholds_s(self, kind: Kind) -> tuple[float | None, float | None]:
        """To warn, and to cancel."""
        if kind == "idle":
            return self.warn_after_s, self.cancel_after_s
        if kind == "hung":
            return self.hung_warn_after_s, self.hung_cancel_after_s
        return self.unused_gpus_warn_after_s, None


class JudgedRun(NamedTuple):
    started_at: float
    suspended_s: float = 0.0  # in all, so far
    kept_until: float = 0.0


class Lull(NamedTuple):
    """An unbroken time without work, which was still under way at the last reading."""

    kind: Kind
    since: float
    until: float  # every GPU was seen to be so up to then


class Warned(NamedTuple):
    """A warning that has been given, and what it promised."""

    lull: Lull
    at: float
    deadline: float | None  # nothing touches the job before it; None promises no cancel at all
    signal_wait_s: float  # from the deadline, or from a later signal, to the cancel
    suspended_s: float
    signalled_at: float | None = None


class Decision(NamedTuple):
    step: Step
    warned: Warned | None  # the warning that stands once the step is taken
    due_at: float | None = None  # while waiting: the next step needs a lull that lasts until then


class Played(NamedTuple):
    warned_at: float | None = None
    signalled_at: float | None = None
    cancelled_at: float | None = None


def decide(
    now: float, rules: Rules, run: JudgedRun, lull: Lull | None, warned: Warned | None
) -> Decision:
    """`lull` is None for a job at work. Figures in doubt must not come here at all."""
    if lull is None:
        return Decision("wait", None)
    warn_after_s, cancel_after_s = rules.thresholds_s(lull.kind)
    if warn_after_s is None:
        return Decision("wait", None)
    # When it was suspended is not known, so all of that time is taken to lie in this lull.
    counted_from = max(lull.since, run.started_at + rules.start_grace_s) + run.suspended_s
    seen_until = min(lull.until, now)

    if warned is None or not _stands(warned, run, lull, cancel_after_s):
        due_at = max(counted_from + warn_after_s, run.kept_until)
        if seen_until < due_at:
            return Decision("wait", None, due_at)
        deadline = None if cancel_after_s is None else now + cancel_after_s - warn_after_s
        wait_s = rules.signal_wait_s if rules.signal else 0.0
        return Decision("warn", Warned(lull, now, deadline, wait_s, run.suspended_s))
    if cancel_after_s is None or warned.deadline is None:
        return Decision("wait", warned)

    # The rules may have changed since the warning. Whichever gives more time holds.
    deadline = max(
        warned.deadline, warned.at + cancel_after_s - warn_after_s, counted_from + cancel_after_s
    )
    step: Step = "cancel"
    if warned.signalled_at is not None:
        wait_s = max(warned.signal_wait_s, rules.signal_wait_s)
        due_at = max(deadline, warned.signalled_at + wait_s)
    elif rules.signal:
        step, due_at = "signal", deadline
    else:
        due_at = deadline + warned.signal_wait_s
    if seen_until < due_at:
        return Decision("wait", warned, due_at)
    if step == "signal":
        wait_s = max(warned.signal_wait_s, rules.signal_wait_s)
        warned = warned._replace(signalled_at=now, signal_wait_s=wait_s)
    return Decision(step, warned)


def _stands(warned: Warned, run: JudgedRun, lull: Lull, cancel_after_s: float | None) -> bool:
    is_same_lull = lull.kind == warned.lull.kind and lull.since < warned.lull.until
    # A warning that spoke of no cancel cannot lead to one.
    is_enough = warned.deadline is not None or cancel_after_s is None
    was_suspended = run.suspended_s > warned.suspended_s + _SUSPENDED_JITTER_S
    return is_same_lull and is_enough and run.kept_until <= warned.at and not was_suspended


def play(rules: Rules, run: JudgedRun, lull: Lull) -> Played:
    """What passes that are never late would have done during one whole lull of a past run."""
    outcome, warned, now = Played(), None, lull.since
    while now <= lull.until:
        step, warned, due_at = decide(now, rules, run, lull._replace(until=now), warned)
        if step == "warn":
            outcome = Played(warned_at=now)
        elif step == "signal":
            outcome = outcome._replace(signalled_at=now)
        elif step == "cancel":
            return outcome._replace(cancelled_at=now)
        elif due_at is None:
            break
        else:
            now = due_at
    return outcome
