"""Judges one running job: by the site's policy, its keep, its figures and any earlier warning."""

from collections.abc import Callable
from typing import NamedTuple

from gpu_metrics.base import clock, units
from gpu_metrics.model.part import NodePart
from gpu_metrics.policy.case import MAX_LISTED_GPUS, Evidence
from gpu_metrics.policy.decision import Decision, JudgedRun, Lull, Rules, Warned, decide
from gpu_metrics.policy.settings import Policy
from gpu_metrics.policy.sighting import Doubt, JobSighting, sight
from gpu_metrics.schedulers.control import RunningJob


class Judgement(NamedTuple):
    decision: Decision
    rules: Rules
    why_lapsed: str  # if an earlier warning no longer stands
    seen: str = ""  # for a step, as is the next
    evidence: Evidence | None = None


def judge(
    policy: Policy,
    job: RunningJob,
    parts_of: Callable[[RunningJob], list[NodePart]],
    *,
    kept_until: float,
    warned: Warned | None,
    knows_of_unused_gpus: bool,
) -> Judgement:
    """Raises a Doubt where nothing may be done, and any warning is to stay as it is."""
    rules = policy.rules_for(job.partition, interactive=job.is_interactive)
    if job.why_never_ended:
        rules = rules._replace(cancel_after_s=None, hung_cancel_after_s=None)
    if reason := _why_left_alone(policy, rules, job, kept_until):
        return Judgement(Decision("wait", None), rules, reason)
    if job.user in (str(job.uid), "nobody") and policy.exempt.users:
        raise Doubt("this host does not know its owner, who may be exempt")

    parts = parts_of(job)
    now = clock.epoch_s()
    sighting, run = sight(job, parts, now), JudgedRun(job.start, job.suspended_s, kept_until)
    lull = sighting.lull
    decision = decide(now, rules, run, lull, warned)
    has_worked = not (lull and warned and lull.since < warned.lull.until)
    reason = (
        "It has worked again." if has_worked else "It was kept or suspended, or the rules changed."
    )
    if sighting.unused and not knows_of_unused_gpus:
        lull = sighting.unused
        decision = decide(now, rules, run, lull, None)
    if lull is None or decision.step == "wait":
        return Judgement(decision, rules, reason)
    return Judgement(
        decision, rules, reason, _seen(sighting, lull, rules), _evidence(sighting, lull)
    )


def _why_left_alone(policy: Policy, rules: Rules, job: RunningJob, kept_until: float) -> str | None:
    now = clock.epoch_s()
    if exemption := policy.exemption(
        user=job.user,
        uid=job.uid,
        account=job.account,
        qos=job.qos,
        partition=job.partition,
        reservation=job.reservation,
    ):
        return f"It is exempt, by its {exemption}."
    if job.state != "RUNNING":
        return f"It is {job.state.lower()}."
    if now < kept_until:
        return "It is kept."
    thresholds_s = (rules.warn_after_s, rules.hung_warn_after_s, rules.unused_gpus_warn_after_s)
    soonest_s = min(filter(None, thresholds_s), default=None)
    # This spares reading the figures of young jobs.
    if soonest_s is None or now < job.start + rules.start_grace_s + soonest_s:
        return "No rule applies to it."
    return None


def _seen(sighting: JobSighting, lull: Lull, rules: Rules) -> str:
    count, length = len(sighting.gpus), units.duration(lull.until - lull.since)
    if lull.kind == "unused_gpus":
        least_s = rules.unused_gpus_warn_after_s or 0
        unused_count = sum(
            gpu["state"] == "idle" and gpu["until"] - gpu["since"] >= least_s
            for gpu in sighting.gpus
        )
        return (
            f"{unused_count} of its {count} GPUs had been idle for {units.duration(least_s)} "
            "or more, while it used others."
        )
    subject = "Its GPU" if count == 1 else f"All {count} of its GPUs"
    if lull.kind == "hung":
        return (
            f"It seemed hung: {subject[0].lower()}{subject[1:]} had made no progress for {length}."
        )
    return f"{subject} had been idle for {length}."


def _evidence(sighting: JobSighting, lull: Lull) -> Evidence:
    return Evidence(
        cause=lull.kind,
        since=lull.since,
        until=lull.until,
        gpu_count=sighting.gpu_count,
        gpus=sighting.gpus[:MAX_LISTED_GPUS],
    )
