"""What a digest tells: each user's unused hours in a period, and her worst jobs."""

import pwd
import shlex
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from gpu_metrics.base import log
from gpu_metrics.base.errors import failure_told
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.allocation import StoreSpec
from gpu_metrics.model.identity import MAY_RESTART_STATES
from gpu_metrics.model.row import Row, Sums, summed
from gpu_metrics.model.summary import JobSummary, from_rfc3339
from gpu_metrics.model.unused import used_pct
from gpu_metrics.policy.digest_period import DigestSpan
from gpu_metrics.query.cluster import choose_cluster
from gpu_metrics.query.rollup import Selection, runs
from gpu_metrics.report.shown_advice import shown_advice
from gpu_metrics.schedulers import registry
from gpu_metrics.store.archive import archived_runs
from gpu_metrics.store.layout import UserFolder, clusters_in, user_folders

WORST_JOBS = 3
# A job with less of her unused hours than this is not worth her time.
_MIN_SHARE_OF_UNUSED = 0.02
# The scheduler's start of a run and the hooks' are no further apart.
_SAME_START_S = 300


class PeriodUse(NamedTuple):
    user: str
    rows: list[Row]
    sums: Sums

    @property
    def unused_gpu_hours(self) -> float:
        return self.sums["unused_gpu_hours"] or 0


class Figures(NamedTuple):
    usages: list[PeriodUse]  # the most unused hours first
    total: dict[str, Any]
    gaps: list[str]
    has_several_clusters: bool


def figures_of(settings: Settings, period: DigestSpan) -> Figures:
    """Of every cluster in the store, since they share its history."""
    stored = clusters_in(settings.store_for_reading())
    selection = Selection(since=period.since, until=period.until)
    answers = [runs(settings, selection)]
    for cluster in _left_out(stored):
        choose_cluster(cluster)
        answers.append(runs(settings, selection))
        choose_cluster()
    # One that has not ended belongs to a later digest.
    rows: list[Row] = [row for answer in answers for row in answer.rows if row["end"]]
    by_user = defaultdict(list)
    for row in rows:
        by_user[row["user"]].append(row)
    usages = [PeriodUse(user, own, summed(own)) for user, own in by_user.items()]
    return Figures(
        sorted(usages, key=lambda usage: (-usage.unused_gpu_hours, usage.user)),
        described(summed(rows), len(rows)),
        list(dict.fromkeys(gap for answer in answers for gap in answer.gaps)),
        has_several_clusters=len(stored) > 1,
    )


def _left_out(stored: list[str]) -> Iterator[str]:
    """The clusters that a list of runs has only if they are asked for."""
    for scheduler in registry.every():
        own = [name for name in stored if registry.owner_of(name) is scheduler]
        yield from sorted(set(own) - set(scheduler.searched_clusters(own, None)))


def described(sums: Sums, run_count: int) -> dict[str, Any]:
    """Its share is of the time that was measured, so that the rest counts against nobody."""
    used = used_pct(sums)
    causes = dict(sums["unused_by_cause"] or {})
    unexplained = causes.pop("unexplained", 0)
    name, hours = max(causes.items(), key=lambda cause: cause[1], default=("", 0))
    cause = {"name": name, "gpu_hours": hours, "is_main": hours >= unexplained}
    is_worth_telling = hours and hours >= 0.1 * (sums["unused_gpu_hours"] or 0)
    return {
        **sums,
        "run_count": run_count,
        "unused_pct": None if used is None else 100 - used,
        "cause": cause if is_worth_telling else None,
    }


def worst_jobs(usage: PeriodUse, store: StoreSpec, names_cluster: bool) -> list[dict[str, Any]]:
    """An array counts as one job, and so do the runs of one that was requeued."""
    jobs = defaultdict(list)
    for row in usage.rows:
        # Without a restart, an id that comes again is another job's.
        own_id = (row["raw_id"], None if _was_requeued(row) else row["start"])
        jobs[row["cluster"], row["array_id"] or own_id].append(row)
    worst = sorted(jobs.values(), key=_unused_gpu_hours, reverse=True)
    least = min(_MIN_SHARE_OF_UNUSED * usage.unused_gpu_hours, _unused_gpu_hours(worst[0]))
    return [
        _job(rows, store, names_cluster)
        for rows in worst[:WORST_JOBS]
        if _unused_gpu_hours(rows) >= least
    ]


def _was_requeued(row: Row) -> bool:
    return bool(row["restart"]) or row["state"] in MAY_RESTART_STATES


def _unused_gpu_hours(rows: list[Row]) -> float:
    return sum(row["unused_gpu_hours"] or 0 for row in rows)


def _job(rows: list[Row], store: StoreSpec, names_cluster: bool) -> dict[str, Any]:
    """The advice is that of its worst run."""
    worst = max(rows, key=lambda row: row["unused_gpu_hours"] or 0)
    summary = None
    with failure_told(log.warn_once):
        summary = _summary_of(worst, store)
    items = shown_advice(summary) if summary else []
    advice = items[0] if items else None
    request = summary["next_request"] if summary else []
    change = advice["change"] if advice else None
    options = {line["option"] for line in request if line["is_changed"]}
    return described(summed(rows), len(rows)) | {
        "id": worst["array_id"] or worst["id"],
        "name": worst["name"],
        "is_array": worst["array_id"] is not None,
        "worst_run": worst,
        "simulated": bool(summary and summary["simulated"]),
        "advice": advice,
        "next_request": request,
        "other_change": None if set((change or "").split()) <= options else change,
        "show_command": _show_command(worst, names_cluster),
    }


def _show_command(row: Row, names_cluster: bool) -> str:
    words = ["gpu-metrics", "show", row["id"]]
    if row["restart"] is not None and _was_requeued(row):
        words += ["--restart", str(row["restart"])]
    if names_cluster and row["scheduler"] == "slurm":
        words += ["--cluster", row["cluster"]]
    # Flux's ids have a letter that needs no quotes, and would get them.
    return " ".join(word if word.isalnum() else shlex.quote(word) for word in words)


def _summary_of(row: Row, store: StoreSpec) -> JobSummary | None:
    if row["source"] != "parts":
        return None
    with suppress(KeyError):
        own = UserFolder(store, row["cluster"], pwd.getpwnam(row["user"]).pw_uid)
        return next(_summaries_like(row, own), None)
    # This host does not know her uid.
    folders = user_folders(store, row["cluster"])
    summaries = (summary for folder in folders for summary in _summaries_like(row, folder))
    return next((each for each in summaries if each["job"]["user"] == row["user"]), None)


def _summaries_like(row: Row, folder: UserFolder) -> Iterator[JobSummary]:
    for run in archived_runs(folder, row["raw_id"]):
        job = run.summary["job"]
        apart_s = abs(from_rfc3339(job["start"]) - from_rfc3339(row["start"]))
        if job["restart"] == row["restart"] and apart_s <= _SAME_START_S:
            yield run.summary
