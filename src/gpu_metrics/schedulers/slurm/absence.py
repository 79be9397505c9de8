"""Why a run that Slurm knows has no figures in the store."""

from gpu_metrics.base import clock
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.identity import RunKey, pick_same_run
from gpu_metrics.schedulers.slurm.bookings import blind_spots, key_of
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow
from gpu_metrics.schedulers.slurm.client.on_record import why_jobstats_has_none
from gpu_metrics.schedulers.slurm.client.usage import submit_line
from gpu_metrics.store.declined import DeclinedRun, declined_runs
from gpu_metrics.store.layout import UserFolder, file_name

FIRST_FIGURES_S = 15
# After a job's end, for its nodes to hand in their parts.
_LAST_FIGURES_S = 60


def owners_choice(row: JobRow, user: UserFolder) -> str | None:
    """As the job's own node noted it. Nothing in the job's text counts."""

    def key_of_declined(run: DeclinedRun) -> RunKey:
        return RunKey(row.raw_id, user.uid, None, None, run.started_at, run.started_at)

    run = pick_same_run(key_of(row), declined_runs(user, file_name(row.raw_id)), key_of_declined)
    return run.reason if run else None


def why_no_figures(row: JobRow, settings: Settings) -> str:
    if row.facts.state == "PENDING":
        return "it is still pending"
    if reason := _why_unmeasured(row, settings) or why_jobstats_has_none(row):
        return reason
    if not row.has_ended and row.elapsed_s < FIRST_FIGURES_S:
        return f"it has only just started; the first figures come within {FIRST_FIGURES_S} s"
    if not settings.store.is_dir():
        return "the store is not there on this host"
    age_s = clock.epoch_s() - (row.facts.end or clock.epoch_s())
    if settings.retention_s and age_s > settings.retention_s:
        return "the site does not keep runs that old"
    reason = (
        "nothing has come from its nodes: gpu-metrics was not working there, or could not reach "
        "the store; `gpu-metrics doctor` on a node tells which"
    )
    return reason if row.gpus else f"either it had no GPUs, or {reason}"


def may_have_figures_later(row: JobRow, settings: Settings) -> bool:
    if row.facts.state == "PENDING":
        return True
    is_long_over = row.has_ended and clock.epoch_s() - (row.facts.end or 0) > _LAST_FIGURES_S
    return not is_long_over and not _why_unmeasured(row, settings)


def _why_unmeasured(row: JobRow, settings: Settings) -> str | None:
    if row.facts.start is None or not row.facts.cpus:
        return "it never started"
    user = UserFolder(settings.store_for_reading(), row.cluster, row.uid)
    if choice := owners_choice(row, user):
        return choice
    may_have_gpus = row.gpus or "shard" in submit_line(row) or any(blind_spots(of_others=False))
    if not may_have_gpus:
        return "it had no GPUs"
    return settings.why_unmeasured_by_site(row.partition)
