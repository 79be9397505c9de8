"""Adds to a run's facts what the site's policy has noted of it."""

from gpu_metrics.base import log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts
from gpu_metrics.store.notices import RunNotices


def with_notice(facts: JobFacts, parts: list[NodePart], settings: Settings) -> JobFacts:
    """It reads the site's store. A run gets its report even if that fails."""
    newest = max(parts, key=lambda part: part["updated_at"])
    job, key = newest["job"], RunKey.of_part(newest, facts.submit)
    with failure_told(lambda why: log.inform(f"job {job['id']}: no word from the policy: {why}")):
        if notice := RunNotices(settings.store_for_reading(), job["cluster"], key).read():
            return facts._replace(notice=notice)
    return facts
