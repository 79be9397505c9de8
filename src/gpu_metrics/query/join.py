"""Joins a scheduler's list of runs with the stores', so that each run counts once."""

from collections import defaultdict
from collections.abc import Iterable

from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import summarize
from gpu_metrics.model.identity import RunKey, pick_same_run, same_run
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.row import Run
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.schedulers.api import BookedRun, JobAddress, Scheduler


def joined(
    scheduler: Scheduler,
    booked: Iterable[BookedRun],
    finished: Iterable[JobSummary],
    unfinished: Iterable[list[NodePart]],
    settings: Settings,
) -> list[Run]:
    unmatched = _Unmatched(booked)
    counted: dict[JobAddress, list[RunKey]] = defaultdict(list)
    runs = []
    # A submit time is exact, so those that have one choose first.
    for summary in sorted(finished, key=lambda summary: not summary["job"]["submit"]):
        cluster, key = summary["job"]["cluster"], RunKey.of_summary(summary)
        match = unmatched.take(cluster, key)
        runs.append(Run(match.booking if match else None, summary))
        counted[cluster, key.id].append(key)
    for parts in unfinished:
        cluster, key = parts[0]["job"]["cluster"], RunKey.of_part(parts[0])
        # It may have been finished between the two readings, or in another store.
        if not any(same_run(key, other) for other in counted[cluster, key.id]):
            runs.append(_unfinished_run(scheduler, unmatched.take(cluster, key), parts, settings))
            counted[cluster, key.id].append(key)
    for run in unmatched.left():
        if run.on_record or run.booking.gpus:
            runs.append(Run(run.booking, run.on_record))
    return runs


def without_copies(personal: Iterable[JobSummary], of_site: list[JobSummary]) -> list[JobSummary]:
    """Of a run that is in both stores, the site's copy: its times are the scheduler's own."""
    by_job: dict[JobAddress, list[JobSummary]] = defaultdict(list)
    for summary in of_site:
        by_job[summary["job"]["cluster"], summary["job"]["id"]].append(summary)

    def is_copied(summary: JobSummary) -> bool:
        key = RunKey.of_summary(summary)
        others = by_job[summary["job"]["cluster"], key.id]
        return any(same_run(key, RunKey.of_summary(other)) for other in others)

    return [*(summary for summary in personal if not is_copied(summary)), *of_site]


class _Unmatched:
    """The scheduler's runs that no stored run has claimed yet."""

    def __init__(self, booked: Iterable[BookedRun]) -> None:
        self._runs: dict[JobAddress, list[BookedRun]] = defaultdict(list)
        for run in booked:
            self._runs[run.booking.job["cluster"], run.booking.job["id"]].append(run)

    def take(self, cluster: str, key: RunKey) -> BookedRun | None:
        runs = self._runs[cluster, key.id]
        candidates = [(run_key, run) for run in runs for run_key in run.keys]
        best = pick_same_run(key, candidates, lambda candidate: candidate[0])
        if best is None:
            return None
        runs.remove(best[1])
        return best[1]

    def left(self) -> list[BookedRun]:
        return [run for runs in self._runs.values() for run in runs]


def _unfinished_run(
    scheduler: Scheduler, match: BookedRun | None, parts: list[NodePart], settings: Settings
) -> Run:
    if match is None:
        facts = scheduler.facts_from_id(parts[0]["job"]["id"])
        return Run(None, summarize(parts, facts, settings, final=False).summary)
    # The record is written at the run's end, and so is ahead of whatever parts are left here.
    if match.on_record and match.on_record["source"] == "record" and match.booking.job["end"]:
        return Run(match.booking, match.on_record)
    summary = summarize(parts, match.facts, settings, final=False).summary
    summary["job"]["end"] = match.booking.job["end"]
    return Run(match.booking, summary)
