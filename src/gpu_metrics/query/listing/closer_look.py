"""What is read only for the few runs on a page: their summaries, small curves and warnings."""

import os
from collections.abc import Sequence
from contextlib import suppress
from statistics import fmean
from typing import NamedTuple

from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import Settings, personal_store
from gpu_metrics.model.identity import pick_same_run
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.query.listing.entry import Entry
from gpu_metrics.query.stored import StoredRun, runs_of_job
from gpu_metrics.schedulers import registry
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.notices import RunNotices

CURVE_STEPS = 48
# Of a page's runs together. The widest go without a curve, or they would hold up the page.
_MOST_GPUS_READ = 512


class CloserLook(NamedTuple):
    summary: JobSummary | None = None  # of a run that is finished
    util_pct: list[float | None] | None = None  # the mean of its GPUs, in CURVE_STEPS


def closer_looks(settings: Settings, entries: Sequence[Entry]) -> list[CloserLook]:
    """What cannot be read is left out here. The job's own page says why."""
    looks = [CloserLook()] * len(entries)
    gpus_left: float = _MOST_GPUS_READ
    for place, entry in sorted(enumerate(entries), key=lambda pair: pair[1].gpus or 0):
        gpus_left -= entry.gpus or 0
        with suppress(Failure, OSError):
            if gpus_left >= 0 and (run := _stored_run(settings, entry)):
                parts = run.archived.sources()[0] if run.archived else run.parts
                summary = run.archived.summary if run.archived else None
                looks[place] = CloserLook(summary, _mean_utilization(parts))
    return looks


def stored_summary(settings: Settings, entry: Entry) -> JobSummary | None:
    with suppress(Failure, OSError):
        run = _stored_run(settings, entry)
        return run.archived.summary if run and run.archived else None
    return None


def notice_on(settings: Settings, entry: Entry) -> Notice | None:
    """The policy's last word on a run that is under way."""
    with suppress(Failure, OSError):
        if entry.is_running:
            return RunNotices(settings.store_for_reading(), entry.cluster, entry.key).read()
    return None


def _stored_run(settings: Settings, entry: Entry) -> StoredRun | None:
    scheduler = registry.named(entry.scheduler)
    stores = [settings.store_for_reading()] if scheduler.has_site_runs else []
    if scheduler.has_personal_runs and entry.uid == os.getuid():
        stores.append(personal_store())
    users = [UserFolder(store, entry.cluster, entry.uid) for store in stores]
    runs = runs_of_job([user for user in users if not user.is_closed()], entry.raw_id)
    return pick_same_run(entry.key, runs, lambda run: run.key)


def _mean_utilization(parts: list[NodePart]) -> list[float | None] | None:
    timelines = [
        (part["measured_from"], timeline["step_s"], list(timeline["util_pct"]))
        for part in parts
        for gpu in part["gpus"]
        if (timeline := gpu["timeline"]) and timeline["step_s"] > 0 and timeline["util_pct"]
    ]
    if not timelines:
        return None
    first = min(start for start, _, _ in timelines)
    last = max(start + step_s * len(values) for start, step_s, values in timelines)
    cell_s = (last - first) / CURVE_STEPS
    cells: list[list[float]] = [[] for _ in range(CURVE_STEPS)]
    for start, step_s, values in timelines:
        for place, cell in enumerate(cells):
            low, high = (int((first - start + n * cell_s) // step_s) for n in (place, place + 1))
            within = values[max(low, 0) : max(high, low + 1, 0)]
            if known := [value for value in within if value is not None]:
                cell.append(fmean(known))
    return [fmean(cell) if cell else None for cell in cells] if any(cells) else None
