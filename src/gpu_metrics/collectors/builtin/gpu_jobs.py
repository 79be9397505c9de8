"""Each finished job's summary, with its row in accounting.

It follows the store and not sacct, so that a summary which an outage held up is still sent.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import click

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import Damaged
from gpu_metrics.base.progress import tracked
from gpu_metrics.collectors.api import Context, Fatal, Payload, ResumePoint, collector, log
from gpu_metrics.collectors.builtin.accounting import EVERYTHING, SACCT_TIMEOUT_S, as_published
from gpu_metrics.collectors.resume import STATE_FILE_OPTION, cursor_of
from gpu_metrics.collectors.times import MOMENT, moment_s, pacific_date
from gpu_metrics.config.reader import load_settings
from gpu_metrics.model.identity import RunKey, pick_same_run
from gpu_metrics.model.summary import Job, JobSummary, from_rfc3339
from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import NOT_ENDED
from gpu_metrics.schedulers.slurm.client.resizes import RESIZING, is_unmarked_resize
from gpu_metrics.store.access import as_store_owner
from gpu_metrics.store.archive import ArchiveEntry, read_run, runs_stored_since
from gpu_metrics.store.layout import check_mounted, clusters_in, user_folders

# File systems cache what they know of a folder, and their clocks may differ from ours.
_SHOWS_WITHIN_S = 900
# slurmdbd may be that far behind the controller.
_ROW_COMES_WITHIN_S = 86400
_JOBS_PER_CALL = 200

Printed = dict[str, str]


@dataclass(kw_only=True)
class GpuJob(Payload):
    time: int
    end_ds: str | None
    cluster: str
    derived_cluster: str
    summary: JobSummary
    sacct: dict[str, str] | None


@collector(
    interval_s=300,
    options=[
        click.Option(
            ["--since"],
            type=MOMENT,
            help="On the first run, leave out summaries that are older than this.",
        ),
        STATE_FILE_OPTION,
    ],
)
def gpu_jobs(
    context: Context, since: str | None, state_file: Path | None
) -> Iterator[GpuJob | ResumePoint]:
    """Send each newly finished job's summary, with its row from sacct."""
    settings = load_settings()
    if not settings.caller_reads_all_jobs():
        raise Fatal("only root, store_user and the site's `readers` may read every job")
    store = settings.store_for_reading()
    with as_store_owner(store):
        check_mounted(Path(store["root"]))
    if (clusters := clusters_in(store)) and context.cluster not in clusters:
        log.warning(f"the store has no cluster {context.cluster}, only {', '.join(clusters)}")
    with cursor_of(context, "gpu_jobs", state_file) as cursor:
        first_s = cursor.next_s or (moment_s(since) if since else 0)
        # The resume point must not pass this.
        limit_s = max(time.time() - _SHOWS_WITHIN_S, first_s)
        report_once = cache(context.report)
        stored = runs_stored_since(user_folders(store, context.cluster), first_s, report_once)
        batches = [stored[n : n + _JOBS_PER_CALL] for n in range(0, len(stored), _JOBS_PER_CALL)]
        for batch in tracked(batches, "Batches of jobs"):
            fresh: dict[str, tuple[ArchiveEntry, JobSummary]] = {}
            for run in batch:
                try:
                    summary = _summary(run)
                except (Failure, OSError) as error:
                    report_once(describe(error))
                    limit_s = limit_s if isinstance(error, Damaged) else min(limit_s, run.at_s)
                    continue
                if summary and cursor.is_new(key := _key(run, summary), run.at_s):
                    fresh[key] = run, summary
            rows = _rows(context.cluster, [summary["job"] for _, summary in fresh.values()])
            sent = {}
            for key, (run, summary) in fresh.items():
                job = summary["job"]
                row = None if rows is None else _row_of(job, rows)
                if row is None and rows is not None:
                    if time.time() - run.at_s < _ROW_COMES_WITHIN_S:
                        log.info(f"job {job['display_id']} waits for its row in accounting")
                        limit_s = min(limit_s, run.at_s)
                        continue
                    log.warning(f"job {job['display_id']} has no row in accounting")
                sent[key] = run.at_s
                yield _record(context, summary, row)
            yield cursor.moved(min(batch[-1].at_s, limit_s), sent)
        yield cursor.moved(limit_s, {})


def _summary(run: ArchiveEntry) -> JobSummary | None:
    archived = read_run(run.user, run.folder, run.packed)
    return archived.summary if archived else None


def _key(run: ArchiveEntry, summary: JobSummary) -> str:
    """A run that was merged again is news if it has a new revision."""
    nodes = summary["nodes"]
    # An earlier release named none, and a cursor that it left has this instead.
    revision = summary["revision"] or f"{len(nodes['missing'])} {len(nodes['partial'])}"
    return f"{run.user.uid} {summary['job']['id']} {run.folder.name} {revision}"


def _rows(cluster: str, jobs: list[Job]) -> list[Printed] | None:
    """None where there is no accounting to ask."""
    ids = {job["display_id"] or job["id"] for job in jobs if job["scheduler"] == "slurm"}
    if not ids:
        return None
    options = (*EVERYTHING, "--allocations", f"--clusters={cluster}", f"--jobs={','.join(ids)}")
    try:
        heads, rows = commands.sacct_table(*options, timeout_s=SACCT_TIMEOUT_S)
    except SlurmError as error:
        if "storage is disabled" in str(error):
            return None
        raise
    return [dict(zip(heads, cells, strict=True)) for cells in rows]


def _row_of(job: Job, rows: list[Printed]) -> Printed | None:
    """Once it shows the run as ended. Each resize starts a new row."""
    own = [row for row in rows if row["JobIDRaw"] == job["id"]]
    own.sort(key=lambda row: fields.epoch(row["Submit"]) or 0)
    picked = pick_same_run(RunKey.of_job(job), own, _key_of_row)
    if picked is None:
        return None
    row = picked
    for later in own[own.index(picked) + 1 :]:
        if row["State"] != RESIZING and not is_unmarked_resize(*map(_key_of_row, (row, later))):
            break
        row = later
    has_ended = fields.state(row["State"]) not in (*NOT_ENDED, RESIZING)
    return row if has_ended and fields.epoch(row["End"]) else None


def _key_of_row(row: Printed) -> RunKey:
    submit, start, end = (fields.epoch(row[name]) for name in ("Submit", "Start", "End"))
    return RunKey(row["JobIDRaw"], int(row["UID"]), None, submit, start, end)


def _record(context: Context, summary: JobSummary, row: Printed | None) -> GpuJob:
    job = summary["job"]
    return GpuJob(
        time=int(time.time()),
        end_ds=pacific_date(from_rfc3339(job["end"])) if job["end"] else None,
        cluster=context.cluster,
        derived_cluster=context.derived_cluster(job["partition"]),
        summary=summary,
        sacct=row and as_published(row),
    )
