"""Judges what was done to a job by its true history. It shares no code with the product."""

import math

# The policy cannot know of work that is younger than a fresh checkpoint may be.
UNSEEN_S = 130
WITHOUT_WORK = {"idle": ("idle", "suspended"), "hung": ("idle", "suspended", "stalled")}


def wrongs(run):
    """Each thing that should not have been done, or should have been."""
    for time, terms in (*run.signals, *run.cancels):
        yield from _wrongs_of_touch(run, time, terms)
    for time, terms in run.cancels:
        earlier = [(at, then) for at, then in run.signals if at <= time]
        if terms.signal_wait_s and not any(at + terms.signal_wait_s <= time for at, _ in earlier):
            yield "cancelled without its signal, or the time to checkpoint"
    if len(run.cancels) > 1:
        yield "cancelled twice"
    if not all(terms.enforce for _, terms, _, _ in run.warnings):
        yield "warned in a dry run"
    if must_be_cancelled(run) and not run.cancels:
        yield "idle for good, and never cancelled"


def must_be_cancelled(run):
    return run.end == math.inf and not run.is_exempt and not any(node.flaw for node in run.nodes)


def _wrongs_of_touch(run, time, terms):
    if not terms.enforce:
        yield "touched in a dry run"
    if run.is_exempt:
        yield "exempt"
    if not run.start <= time < run.end or run.state_at(time) == "suspended":
        yield "not running"
    if run.keep and run.keep[0] <= time < run.keep[1]:
        yield "kept"
    if time < run.haunted_until:
        yield "on another run's figures"
    for node in run.nodes:
        if node.flaw in ("blind", "step") and node.flawed_from < time - UNSEEN_S:
            yield f"on a node that is flawed: {node.flaw}"
        if node.silent[0] + UNSEEN_S < time < node.silent[1]:
            yield "on stale figures"
    if not any(_is_fair(run, time, terms, *warning) for warning in run.warnings):
        yield "no warning whose time had run out without work"


def _is_fair(run, time, terms, warned_at, terms_then, cause, promised_at):
    warn_s, cancel_s = terms_then.thresholds_s(cause)
    cancel_now_s = terms.thresholds_s(cause)[1]
    spell = run.spell_around(warned_at, WITHOUT_WORK[cause])
    if None in (promised_at, cancel_s, cancel_now_s) or not spell:
        return False
    deadline = warned_at + cancel_s - warn_s
    if run.cancels and time == run.cancels[0][0] and time < promised_at - 0.01:
        return False
    since, until = max(spell[0], run.start + terms.grace_s), min(spell[1], time)
    return (
        max(deadline, time - UNSEEN_S) <= until + 0.01
        and until - since - run.suspended_s(since, until) >= cancel_now_s
        and run.suspended_s(warned_at, time) < 4
    )
