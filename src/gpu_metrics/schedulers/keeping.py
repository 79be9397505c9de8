"""A keep as one word on a job's record, and how much of it the site allows."""

import re
from contextlib import suppress
from urllib.parse import quote, unquote

from gpu_metrics.config.duration import parse_positive_duration_s
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.keep import Grant, Keep, grant_for
from gpu_metrics.schedulers.control import RunningJob
from gpu_metrics.store.notices import RunNotices

MAX_REASON_CHARS = 200
_VALUE = re.compile(r"([^,]{1,40})(?:,since=([0-9]{1,10}))?(?:,reason=(.*))?", re.DOTALL)


def format_keep(keep: Keep) -> str:
    """It has no space, quote or control character, whatever the reason holds."""
    since = "" if keep.since is None else f",since={keep.since:.0f}"
    reason = keep.reason and f",reason={quote(keep.reason, safe='')}"
    return f"{keep.length_s:.0f}s{since}{reason}"


def parse_keep(value: object) -> Keep | None:
    """DURATION[,since=EPOCH][,reason=TEXT]. None for anything else."""
    if isinstance(value, str) and (found := _VALUE.fullmatch(value)):
        length, since, reason = found.groups()
        with suppress(ValueError):
            length_s = parse_positive_duration_s(length)
            reason = unquote(reason or "")[:MAX_REASON_CHARS]
            return Keep(length_s, int(since) if since else None, reason)
    return None


def current_grant(job: RunningJob, store: StoreSpec, limit_s: float, now: float) -> Grant | None:
    """For each pass, and each job. It is kept while `now` is before the grant's `until`.

    What has been granted is noted in the store, where the job's owner cannot change it.
    """
    notices = RunNotices(store, job.cluster, job.key)
    earlier = notices.read_grant()
    grant = grant_for(job.keep, earlier, job_start=job.start, now=now, limit_s=limit_s)
    if grant and grant != earlier:
        notices.write_grant(grant)
    return grant
