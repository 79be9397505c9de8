"""The policy's warning on a job's page, and the owner's answer to it."""

from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base import clock, log, units
from gpu_metrics.base.errors import Failure, failure_told
from gpu_metrics.config.duration import parse_positive_duration_s
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.policy_action import warning_in_words
from gpu_metrics.model.summary import Job, from_rfc3339, to_rfc3339
from gpu_metrics.policy.keep import keep_jobs
from gpu_metrics.policy.settings import load_policy
from gpu_metrics.query.search import OutcomeSoFar
from gpu_metrics.query.show import JobOrArray
from gpu_metrics.schedulers.keeping import MAX_REASON_CHARS
from gpu_metrics.store.notices import RunNotices
from gpu_metrics.web import finding, pages

_USUAL_LENGTHS_S = [60 * minutes for minutes in (15, 30, 60, 120, 240, 480, 720, 1440, 2880)]


class Kept(NamedTuple):
    """The policy learns of a keep only at its next pass. Times are epoch seconds."""

    at: float
    until: float


class Alert(NamedTuple):
    words: str
    is_answerable: bool  # by whoever looks
    lengths_s: list[int]  # to choose from; none if the site lets no job be kept
    limit_s: float | None
    max_reason_chars: int = MAX_REASON_CHARS


def as_kept(found: JobOrArray, kept: Kept | None) -> JobOrArray:
    """Without a warning that the keep has answered, which the store has until the next pass."""
    run, action = found.job, found.summary["job"]["policy"]
    if not (kept and action and isinstance(run, OutcomeSoFar)) or found.summary["final"]:
        return found
    if from_rfc3339(action["at"]) > kept.at or kept.until <= clock.epoch_s():
        return found
    unwarned = summarize(run.parts, run.facts, pages.settings(), final=False)
    unwarned.summary["earlier_runs"] = run.summary["earlier_runs"]
    return found._replace(job=unwarned)


def alert_on(job: Job) -> Alert | None:
    """For a run that has not ended."""
    action = job["policy"]
    if action is None:
        return None
    words = warning_in_words(action, clock.epoch_s())
    if job["uid"] != pages.viewer_uid() or action["stage"] == "cancelled":
        return Alert(words, False, [], None)
    limit_s = _limit_s()
    if limit_s is None:
        return Alert(words, True, _USUAL_LENGTHS_S, None)
    lengths_s = [each for each in _USUAL_LENGTHS_S if each < limit_s] + [int(limit_s)]
    return Alert(words, True, lengths_s if limit_s >= 1 else [], limit_s)


def kept_until(job: Job, kept: Kept | None) -> str | None:
    """By the page's own keep, or else by what the policy has granted."""
    until = kept.until if kept else 0
    if not kept:
        notices = RunNotices(
            pages.settings().store_for_reading(), job["cluster"], RunKey.of_job(job)
        )
        with failure_told(log.inform):
            grant = notices.read_grant()
            until = grant["until"] if grant and grant["is_asked_for"] else 0
    left_s = until - clock.epoch_s()
    if left_s <= 0:
        return None
    left = units.duration(60 * round(left_s / 60) or left_s)
    return f"{units.minute(to_rfc3339(until))}, which is {left} from now"


def keep(found: JobOrArray, form: Mapping[str, str]) -> Kept:
    """A Failure says why not."""
    job = found.summary["job"]
    if found.array:
        raise Failure("this is a whole array; keep a task on the task's own page")
    if found.summary["final"]:
        raise Failure("it has ended")
    if job["uid"] != pages.viewer_uid():
        raise Failure("only its owner can keep it here")
    try:
        length_s = parse_positive_duration_s(form.get("length", ""))
    except ValueError:
        raise Failure("choose how long to keep it") from None
    name = finding.name_of(job)
    answer, *_ = keep_jobs(name, length_s, form.get("reason", ""), pages.settings())
    if answer.until is None:
        raise Failure(answer.problem or "its scheduler gave no reason")
    return Kept(clock.epoch_s(), answer.until)


def _limit_s() -> float | None:
    """None where this host does not have the site's policy."""
    with failure_told(log.warn):
        if policy := load_policy(pages.settings()):
            return policy.max_keep_s
    return None
