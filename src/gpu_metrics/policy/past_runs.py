"""The stored runs that a policy could have acted on, and when each stood idle."""

import itertools
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import RunKey, same_run
from gpu_metrics.model.job_idle import common_spells
from gpu_metrics.model.part import GpuPart
from gpu_metrics.model.summary import HOUR_S, JobSummary, from_rfc3339
from gpu_metrics.model.timeline import MAX_CLOCK_SKEW_S, offsets_s
from gpu_metrics.model.unused import IDLE_BELOW_PCT
from gpu_metrics.query.folders import folders_of
from gpu_metrics.schedulers import registry
from gpu_metrics.store.archive import ArchivedRun, archived_runs
from gpu_metrics.store.job_summaries import summaries_stored_since
from gpu_metrics.store.layout import UserFolder


class Idleness(NamedTuple):
    spells_s: list[list[float]]
    is_under_way: bool = False
    unlisted_max_s: float = 0
    is_estimate: bool = False


class PastRun:
    def __init__(self, user: UserFolder, summary: JobSummary) -> None:
        """`summary` has only what a list needs. The rest is read if the run was idle enough."""
        self.summary, self._user = summary, user

    def idle(self, least_s: float) -> Idleness:
        """It may leave out stretches shorter than that."""
        totals, held_s = self.summary["totals"], self.summary["job"]["held_s"]
        # Most runs had too little unused time in all for it to matter when it was.
        unused_s = (totals["unused_gpu_hours"] or 0) * HOUR_S / (totals["gpus"] or 1)
        if min(unused_s, held_s) < 0.9 * least_s and not self.summary["nodes"]["left"]:
            return Idleness([])
        if idle := self.whole_summary()["idle"]:
            return Idleness(idle["spells_s"], idle["is_under_way"], idle["unlisted_max_s"])
        return Idleness([]) if self.summary["nodes"]["missing"] else self._off_timelines

    def whole_summary(self) -> JobSummary:
        return self._archived.summary if self._archived else self.summary

    @cached_property
    def _archived(self) -> ArchivedRun | None:
        key = RunKey.of_summary(self.summary)
        runs = archived_runs(self._user, self.summary["job"]["id"])
        return next((run for run in runs if same_run(key, run.key())), None)

    @cached_property
    def _off_timelines(self) -> Idleness:
        """For a run of an earlier release. A step of its timeline can hide a brief work."""
        parts = self._archived.sources()[0] if self._archived else []
        offsets = offsets_s(parts, self.summary["job"])
        of_gpus = [
            [[from_s + offset_s, to_s + offset_s] for from_s, to_s in _idle_spells_s(gpu)]
            for part, offset_s in zip(parts, offsets, strict=True)
            for gpu in part["gpus"]
        ]
        spells_s = common_spells(of_gpus) if of_gpus else []
        gpus = [gpu for part in parts for gpu in part["gpus"]]
        is_under_way = all(gpu["figures"]["idle_tail_s"] for gpu in gpus)
        if spells_s and is_under_way:
            tail_s = min(gpu["figures"]["idle_tail_s"] or 0 for gpu in gpus)
            is_under_way = spells_s[-1][1] > self.summary["job"]["held_s"] - tail_s
        return Idleness(spells_s, is_under_way, is_estimate=True)


def _idle_spells_s(gpu: GpuPart) -> Iterator[list[float]]:
    figures, timeline = gpu["figures"], gpu["timeline"]
    if not timeline or not figures["idle_s"]:
        return
    step_s, step = timeline["step_s"], 0
    end_s = gpu["last_reading_s"] or len(timeline["util_pct"]) * step_s
    is_idle_by_step = (pct is not None and pct < IDLE_BELOW_PCT for pct in timeline["util_pct"])
    for is_idle, steps in itertools.groupby(is_idle_by_step):
        first, step = step, step + len(list(steps))
        # Video engines, which the timeline lacks, may have been at work.
        if is_idle and (step - first - 1) * step_s <= figures["idle_s"] + step_s:
            yield [first * step_s, min(step * step_s, end_s)]


def past_runs(
    settings: Settings, since: float, until: float, on_gap: Callable[[str], None]
) -> Iterator[PastRun]:
    """Those that ended in the period, each once."""
    if not settings.caller_reads_all_jobs():
        on_gap("you may read only your own jobs; the site's `readers` may read all")
    cluster, seen = registry.chosen_cluster(), set()
    for scheduler in registry.every():
        # The site's copy of a run comes before its owner's.
        for user in reversed(folders_of(scheduler, settings) if scheduler.has_site_runs else []):
            if cluster not in (None, user.cluster):
                continue
            stored_since = since - MAX_CLOCK_SKEW_S
            for summary in summaries_stored_since([user], stored_since, on_gap, with_gpus=False):
                job = summary["job"]
                address = job["cluster"], job["id"], job["uid"]
                is_copy = bool(user.store.get("personal")) and address in seen
                if scheduler.has_personal_runs:
                    seen.add(address)
                ended_at = from_rfc3339(job["end"] or summary["updated_at"])
                # A job inside another holds that one's GPUs.
                if since <= ended_at < until and not (is_copy or job["parent_id"]):
                    yield PastRun(user, summary)
