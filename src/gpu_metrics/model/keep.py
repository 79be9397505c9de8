"""A keep asks the site's policy to leave a job alone. A grant is how much of it the site allows."""

from typing import NamedTuple, TypedDict

# Of the word in a Slurm job's comment, and of a Flux job's shell option.
KEEP_NAME = "gpu-metrics-keep"


class Keep(NamedTuple):
    """As its owner wrote it, so any of it may be untrue. Only a grant protects a job."""

    length_s: float
    since: float | None = None  # epoch seconds; None is the job's start
    reason: str = ""  # the owner's own text

    def until(self, job_start: float) -> float:
        return (job_start if self.since is None else self.since) + self.length_s


class Grant(TypedDict):
    """The latest time for which a run is kept, or was. Times are epoch seconds."""

    since: float
    until: float
    used_before_s: float  # by the run's earlier keeps
    is_asked_for: bool  # the job still had a keep in force when it was last looked at


def grant_for(
    keep: Keep | None, earlier: Grant | None, *, job_start: float, now: float, limit_s: float
) -> Grant | None:
    """All the keeps of one run share `limit_s`. The job is kept while `now` is before `until`.

    `earlier` is what this returned at the last look. A job that has a keep at two looks in a row
    counts as kept between them, so that a string of short keeps costs as much as one long one.
    """
    asked_until = keep.until(job_start) if keep else 0
    is_asked_for = asked_until > now
    if earlier and earlier["is_asked_for"]:
        since, used_s = earlier["since"], earlier["used_before_s"]
        until = asked_until if is_asked_for else min(earlier["until"], now)
    elif keep and is_asked_for:
        since = min(max(keep.since or 0, earlier["until"] if earlier else job_start), now)
        used_s = earlier["used_before_s"] + earlier["until"] - earlier["since"] if earlier else 0
        until = asked_until
    else:
        return earlier
    if used_s >= limit_s and earlier and not earlier["is_asked_for"]:
        return earlier
    until = max(min(until, since + limit_s - used_s), since)
    return Grant(since=since, until=until, used_before_s=used_s, is_asked_for=is_asked_for)
