"""Doctor's proof that jobs are measured: this node's recent GPU jobs, against the store."""

import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.units import count, some_of
from gpu_metrics.base.waiting import in_time
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import pick_same_run
from gpu_metrics.model.merge import merge
from gpu_metrics.model.summary import Gpu, JobFacts, JobSummary
from gpu_metrics.query.stored import runs_of_job
from gpu_metrics.schedulers.slurm import paths
from gpu_metrics.schedulers.slurm.absence import FIRST_FIGURES_S, owners_choice
from gpu_metrics.schedulers.slurm.bookings import blind_spots, key_of
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, ask_accounting
from gpu_metrics.schedulers.slurm.node_state import hook_folders, queued_in_memory
from gpu_metrics.store.layout import STORE_TIMEOUT_S, UserFolder

PERIOD_S = 86400
MOST_JOBS = 20
MOST_OTHER_JOBS = 200
# Up to this share of them may be lost for reasons of their own, such as a crash.
TOLERATED_SHARE = 0.25
TIMEOUT_S = 30
_TRY = "`gpu-metrics doctor --job` follows a job, and names the step that fails."


def check_history(conf: SlurmConf, node: str, settings: Settings) -> Iterator[CheckResult]:
    """Another check tells of it if accounting does not answer."""
    with suppress(SlurmError):
        rows = _recent_rows(node, settings)
        try:
            whom = f"the store {settings.store}"
            faults = in_time(lambda: _faults(rows, node, settings), 3 * STORE_TIMEOUT_S, whom)
        except (Failure, OSError) as error:
            yield noted("jobs", f"those of {node} are not checked: {describe(error)}", None)
        else:
            yield _verdict(faults, node, _set_up_at(conf, settings))


def problem_with(gpus: list[Gpu]) -> str | None:
    """An A100's slice has memory and no utilization, and is as measured as it can be."""
    for gpu in gpus:
        if gpu["util_mean_pct"] is None and gpu["mem_peak_mib"] is None:
            return gpu["unavailable"].get("util_mean_pct", "a GPU has no figures")
    return None


def _recent_rows(node: str, settings: Settings) -> list[JobRow]:
    options = "--allusers", f"--nodelist={node}", f"--starttime=now-{PERIOD_S}"
    rows = [
        row
        for row in ask_accounting(*options, timeout_s=TIMEOUT_S)
        if row.facts.start and not settings.why_unmeasured_by_site(row.partition)
    ]
    return sorted(rows, key=lambda row: (row.facts.start, int(row.raw_id)))


def _faults(rows: list[JobRow], node: str, settings: Settings) -> list[tuple[JobRow, str | None]]:
    """Each run that should have figures from this node by now, and why it has none."""
    in_hand = {hook.job_id for hook in hook_folders() if hook.run()}
    in_hand |= {run.job_id for run in queued_in_memory() if not run.missed_file.exists()}
    faults = []
    # Accounting may not count GPUs, and never counts shards as GPUs. Then only the store tells.
    maybe = [row for row in rows if not row.gpus][-MOST_OTHER_JOBS:]
    sure = [row for row in rows if row.gpus][-MOST_JOBS:]
    for row in sorted(maybe + sure, key=lambda row: (row.facts.start, int(row.raw_id))):
        user = UserFolder(settings.store_spec(), row.cluster, row.uid)
        summary = _summary_of(row, user)
        is_young = not row.has_ended and row.elapsed_s < FIRST_FIGURES_S
        if summary and node not in summary["nodes"]["missing"]:
            if summary["final"] or not is_young:
                faults.append((row, _problem_on(node, summary)))
        elif row.gpus and not (is_young or row.raw_id in in_hand or owners_choice(row, user)):
            faults.append((row, "nothing from this node is in the store"))
    return faults[-MOST_JOBS:]


def _summary_of(row: JobRow, user: UserFolder) -> JobSummary | None:
    run = pick_same_run(key_of(row), runs_of_job([user], row.raw_id), lambda run: run.key)
    if run and run.archived:
        return run.archived.summary
    return merge(run.parts, JobFacts(), final=False) if run else None


def _problem_on(node: str, summary: JobSummary) -> str | None:
    gpus = [gpu for gpu in summary["gpus"] if gpu["node"] == node]
    notes = [note for note in summary["notes"] if note.startswith(f"{node}: ")]
    # A node that gave the job no GPU has neither.
    return problem_with(gpus) if gpus else next(iter(notes), None)


def _set_up_at(conf: SlurmConf, settings: Settings) -> float:
    """What went wrong before the last change may have been mended by it."""
    files = [paths.PROLOG, settings.file, conf.file, conf.file.with_name("gres.conf")]
    return max((file.stat().st_mtime for file in filter(Path.exists, files)), default=0)


def _verdict(faults: list[tuple[JobRow, str | None]], node: str, set_up_at: float) -> CheckResult:
    if not faults:
        gap = next(blind_spots(of_others=False), f"{node} has run no GPU job to check in a day")
        return noted("jobs", gap, "`gpu-metrics doctor --job` runs one.")
    lost = [(row.raw_id, fault) for row, fault in faults if fault]
    if not lost:
        return passed(
            "jobs", f"the store has figures for {node}'s last {count(len(faults), 'job')}"
        )
    text = (
        f"of {node}'s last {count(len(faults), 'GPU job')}, {len(lost)} went unmeasured "
        f"({some_of([job for job, _ in lost])}); the latest, job {lost[-1][0]}: {lost[-1][1]}"
    )
    # Slurm counts whole seconds.
    since = [fault for row, fault in faults if (row.facts.start or 0) >= int(set_up_at)]
    if since and (since[-1] or sum(map(bool, since)) > TOLERATED_SHARE * len(since)):
        return failed("jobs", text, _TRY)
    changed = time.strftime("%F %T", time.localtime(set_up_at))
    remedy = f"That may be mended: few or none were missed after the set-up changed at {changed}."
    return noted("jobs", text, remedy)
