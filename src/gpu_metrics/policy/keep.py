"""An owner's request that the policy leave her job alone for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gpu_metrics.base import clock, log, units
from gpu_metrics.base.errors import Failure, describe, failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.keep import Keep, grant_for
from gpu_metrics.policy.settings import load_policy, policy_file
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.control import Control, RunningJob
from gpu_metrics.schedulers.keeping import MAX_REASON_CHARS
from gpu_metrics.store.notices import RunNotices

_LONGEST_KEEP_S = 365 * 86400


class KeepAnswer(NamedTuple):
    """For one job. An array's id brings one for each running task."""

    display_id: str
    until: float | None = None  # epoch seconds; None if it is not kept
    problem: str | None = None  # why nothing was changed


def keep_jobs(name: str, length_s: float, reason: str, settings: Settings) -> list[KeepAnswer]:
    """From now, in place of any earlier keep. It acts as the caller, whom the scheduler judges."""
    if not reason.strip() or len(reason) > MAX_REASON_CHARS:
        raise Failure(f"give a reason of 1 to {MAX_REASON_CHARS} characters")
    if length_s < 1:
        raise Failure("a keep lasts 1 s or more")
    limit_s = _limit_s(settings)
    if length_s > limit_s:
        allowed = f"for {units.duration(limit_s)} at most" if limit_s else "at no time"
        raise Failure(f"this site lets a job be kept {allowed}")
    with _jobs_named(name, settings) as (control, jobs):
        keep = Keep(round(length_s), int(clock.epoch_s()), reason)
        return [_keep(control, job, keep, limit_s, settings) for job in jobs]


def end_keeps(name: str, settings: Settings) -> list[KeepAnswer]:
    with _jobs_named(name, settings) as (control, jobs):
        return [_keep(control, job, None, 0, settings) for job in jobs]


def _limit_s(settings: Settings) -> float:
    """The policy may run on another host, and an owner must be able to answer its warning."""
    with failure_told(log.warn):
        if policy := load_policy(settings):
            return policy.max_keep_s
    log.warn(
        f"without {policy_file(settings)} the site's limit is not known; it may end this sooner"
    )
    return _LONGEST_KEEP_S


def _keep(
    control: Control, job: RunningJob, keep: Keep | None, limit_s: float, settings: Settings
) -> KeepAnswer:
    try:
        if keep:
            _refuse_past_limit(job, keep, limit_s, settings)
        control.set_keep(job, keep)
    except (Failure, OSError) as error:
        return KeepAnswer(job.display_id, problem=describe(error))
    return KeepAnswer(job.display_id, keep.until(job.start) if keep else None)


def _refuse_past_limit(job: RunningJob, keep: Keep, limit_s: float, settings: Settings) -> None:
    """As the next pass will reckon it, so that nobody is promised more than she gets."""
    try:
        earlier = RunNotices(settings.store_for_reading(), job.cluster, job.key).read_grant()
    except PermissionError:
        # The store is closed to the caller, who may still be the scheduler's administrator.
        log.warn(
            f"job {job.display_id}: its earlier keeps cannot be read, and may shorten this one"
        )
        return
    now = keep.since or job.start
    grant = grant_for(keep, earlier, job_start=job.start, now=now, limit_s=limit_s)
    left_s = max(grant["until"] - now, 0) if grant else 0
    if left_s < keep.length_s - 1:
        left = f"only {units.duration(left_s)}" if left_s else "nothing"
        raise Failure(
            f"this site lets a job be kept for {units.duration(limit_s)} in all, and {left} is left"
        )


@contextmanager
def _jobs_named(name: str, settings: Settings) -> Iterator[tuple[Control, list[RunningJob]]]:
    parsed = registry.parse_name(name)
    if parsed is None or not registry.has_part(parsed[0].name, "control"):
        raise Failure(f"'{name}' is not the id of a scheduler's job")
    with registry.control_of(parsed[0].name, settings) as control:
        jobs = control.jobs_named(name)
        if not jobs:
            raise Failure(
                f"you have no running GPU job {name}; "
                "`gpu-metrics keep --help` says how to keep a job from its start"
            )
        yield control, jobs
