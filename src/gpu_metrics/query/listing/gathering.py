"""The entries of one user's runs, quickly, or of any selection's, by way of a survey."""

import math
import os
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import RunKey, pick_same_run, same_run
from gpu_metrics.query.folders import folders_of
from gpu_metrics.query.join import joined
from gpu_metrics.query.listing.cache import finished_entries
from gpu_metrics.query.listing.entry import Entry, entry_of_record, entry_of_run
from gpu_metrics.query.selection import Selection
from gpu_metrics.query.stored import unfinished_runs
from gpu_metrics.query.survey import surveyed
from gpu_metrics.schedulers import registry
from gpu_metrics.schedulers.api import JobAddress, ListedPeriod, Scheduler, Tell
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.mount import doubt_about

# A scheduler's accounts of all time would be slow to get. They add only runs that are not stored.
BOOKED_DAYS = 7
MOST_SURVEYED = 20_000


class Listing(NamedTuple):
    entries: list[Entry]
    gaps: list[str]  # why some jobs may be missing
    left_out_count: int = 0  # past MOST_SURVEYED


def own_listing(
    settings: Settings, uid: int, since: float | None, cache_folder: Path | None
) -> Listing:
    """All her stored and running runs. Her scheduler adds the others from `since`, or of late."""
    since = clock.epoch_s() - BOOKED_DAYS * 86400 if since is None else since
    gaps = list(filter(None, [doubt_about(settings.store_for_reading())]))
    entries = []
    for scheduler in registry.every():
        users = folders_of(scheduler, settings, own_only=uid == os.getuid())
        users = [
            user
            for user in users
            if user.uid == uid and registry.chosen_cluster() in (None, user.cluster)
        ]
        if users or scheduler.is_present():
            entries += _entries_of(
                scheduler, users, uid, since, settings, cache_folder, gaps.append
            )
    # As in `jobs`, a job stands for what ran inside it.
    ids = {entry.id for entry in entries} | {entry.raw_id for entry in entries}
    entries = [entry for entry in entries if entry.parent_id not in ids]
    return Listing(entries, list(dict.fromkeys(gaps)))


def surveyed_listing(settings: Settings, selection: Selection) -> Listing:
    """Of too many runs, it has those that left the most unused."""
    with surveyed(settings, selection, with_gpus=False) as survey:
        records, run_count = survey.records("-unused_gpu_hours", MOST_SURVEYED)
        gaps = survey.gaps
    entries = list(map(entry_of_record, records))
    entries.sort(key=lambda entry: -(entry.unused_gpu_hours or 0))
    return Listing(entries[:MOST_SURVEYED], gaps, max(run_count - MOST_SURVEYED, 0))


def _entries_of(
    scheduler: Scheduler,
    users: list[UserFolder],
    uid: int,
    since: float,
    settings: Settings,
    cache_folder: Path | None,
    on_gap: Tell,
) -> list[Entry]:
    # The unfinished first, so that a run which is finished meanwhile is not missed.
    unfinished = list(unfinished_runs(users, on_gap))
    stored: dict[JobAddress, list[Entry]] = defaultdict(list)
    # Of a run that is in both stores, the site's copy counts.
    for user in sorted(users, key=lambda user: bool(user.store["personal"])):
        with failure_told(on_gap):
            for entry in finished_entries(user, cache_folder, on_gap):
                others = stored[entry.cluster, entry.raw_id]
                if not (user.store["personal"] and _has_run(others, entry.key)):
                    others.append(entry)
    addresses = [(parts[0]["job"]["cluster"], parts[0]["job"]["id"]) for parts in unfinished]
    period = ListedPeriod(since, math.inf, finished=set(stored), unfinished=set(addresses))
    booked = []
    for run in scheduler.runs_in(period, [uid], settings, on_gap).runs:
        others = stored.get((run.booking.job["cluster"], run.booking.job["id"]), [])
        if not any(pick_same_run(key, others, lambda entry: entry.key) for key in run.keys):
            booked.append(run)
    unfinished = [
        parts
        for parts, address in zip(unfinished, addresses, strict=True)
        if not _has_run(stored.get(address, []), RunKey.of_part(parts[0]))
    ]
    rest = joined(scheduler, booked, [], unfinished, settings)
    return [*(entry for entries in stored.values() for entry in entries), *map(entry_of_run, rest)]


def _has_run(entries: list[Entry], key: RunKey) -> bool:
    return any(same_run(key, entry.key) for entry in entries)
