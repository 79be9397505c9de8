"""What a run's summary says of the site's policy: that it ended the run, or is about to."""

from gpu_metrics.base import units
from gpu_metrics.base.text import printable
from gpu_metrics.model.notice import Cause, Notice, Stage
from gpu_metrics.model.summary import Job, PolicyAction, from_rfc3339, to_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S

# Those in which a run can be left by each stage. None is a state that is not known.
_STATES_AFTER = {
    "cancelled": (None, "COMPLETING", "CANCELLED"),
    "signalled": (None, "COMPLETING", "CANCELLED", "COMPLETED", "FAILED", "REQUEUED"),
}
_SEEN_IN_BRIEF: dict[Cause, str] = {"idle": "Its GPUs had been idle.", "hung": "It seemed hung."}


def action_on(job: Job, notice: Notice | None, *, has_ended: bool) -> PolicyAction | None:
    """A run that has ended has one only if the policy ended it."""
    if notice is None or (has_ended and not _was_ended_by(notice, job)):
        return None
    return PolicyAction(
        stage=notice["stage"],
        cause=notice["cause"],
        seen=printable(notice["seen"]),
        at=to_rfc3339(notice["issued_at"]),
        cancel_at=to_rfc3339(notice["cancel_at"]) if notice["cancel_at"] else None,
    )


def notice_behind(action: PolicyAction) -> Notice:
    return Notice(
        stage=action["stage"],
        cause=action["cause"],
        seen=action["seen"],
        issued_at=from_rfc3339(action["at"]),
        cancel_at=from_rfc3339(action["cancel_at"]) if action["cancel_at"] else None,
    )


def _was_ended_by(notice: Notice, job: Job) -> bool:
    """A notice can outlast its truth, if the pass that should have taken it back never ran."""
    held_to = from_rfc3339(job["start"]) + job["held_s"] + (job["suspended_s"] or 0)
    ended_at = from_rfc3339(job["end"]) if job["end"] else held_to
    latest = max(notice["issued_at"], notice["cancel_at"] or 0)
    is_in_time = notice["issued_at"] - MAX_CLOCK_SKEW_S <= ended_at <= latest + MAX_CLOCK_SKEW_S
    return is_in_time and job["state"] in _STATES_AFTER.get(notice["stage"], ())


def pairs_of_ending(job: Job) -> dict[str, float]:
    """For the token, whose readers take only numbers."""
    action = job.get("policy")
    return {f"policy_{action['cause']}": 1} if action and job["end"] else {}


def ending_in_pairs(pairs: dict[str, float], job: Job) -> PolicyAction | None:
    for cause, seen in _SEEN_IN_BRIEF.items():
        if pairs.get(f"policy_{cause}") and job["end"]:
            stage: Stage = "cancelled" if job["state"] == "CANCELLED" else "signalled"
            return PolicyAction(stage=stage, cause=cause, seen=seen, at=job["end"], cancel_at=None)
    return None


def ending_in_words(action: PolicyAction) -> str:
    if action["stage"] == "cancelled":
        return f"The site's policy cancelled the job. {action['seen']}"
    return f"The job ended on a signal from the site's policy. {action['seen']}"


def warning_in_words(action: PolicyAction, now: float) -> str:
    if action["stage"] == "cancelled":
        return f"The site's policy is cancelling the job. {action['seen']}"
    done = f"The site's policy has {action['stage']} the job"
    if action["cancel_at"] is None:
        return f"{done}. {action['seen']}"
    left_s = from_rfc3339(action["cancel_at"]) - now
    when = f"in {units.duration(left_s)}" if left_s >= 1 else "at any moment"
    return f"{done}, and may cancel it {when}. {action['seen']}"


def way_out(job: Job, *, has_ended: bool) -> str | None:
    """For the report's notes, which a site that has reworded the verdict still shows."""
    if job["policy"] is None or job["policy"]["cancel_at"] is None:
        return None
    if has_ended:
        return "The site's policy ended this run. `gpu-metrics keep` asks it to allow a pause."
    return (
        "The site's policy lifts its warning when it next finds the job at work, or kept by "
        f"`gpu-metrics keep {job['display_id']} --for DURATION --reason TEXT`."
    )
