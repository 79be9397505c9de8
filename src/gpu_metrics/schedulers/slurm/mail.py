"""Prints the text for Slurm's mail at a job's end, or nothing. hooks/mail runs this as SlurmUser.

python -m gpu_metrics.schedulers.slurm.mail MAILED_AT SUBJECT
    MAILED_AT is when Slurm handed over the mail, in epoch seconds. Slurm's variables name the job.
"""

import os
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from gpu_metrics.base import clock, log
from gpu_metrics.config.reader import load_settings
from gpu_metrics.config.settings import Settings
from gpu_metrics.query.mailed import OwnersRuns
from gpu_metrics.report.mail import MailedReport, render_mail
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.gres import job_gres
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, controller_rows

# Nothing else tells it from a mail about one task. smail puts the cluster's name first.
_ARRAY_SUMMARY = re.compile(r"(\S+ )?Slurm Array Summary Job_id=")
_LONGEST_PAUSE_S = 4

Look = Callable[[], MailedReport | None]


def mail_text(mailed_at: float, subject: str, environ: Mapping[str, str]) -> str:
    settings, uid = load_settings(), int(environ["SLURM_JOB_UID"])
    runs = OwnersRuns(settings, environ["SLURM_CLUSTER_NAME"], uid, mailed_at)
    rows = []
    with suppress(SlurmError):
        rows = [row for row in controller_rows(environ["SLURM_JOB_ID"]) if row.uid == uid]
    if _ARRAY_SUMMARY.match(subject):
        looks = _looks_for_array(environ["SLURM_ARRAY_JOB_ID"], rows, runs, settings)
    else:
        looks = _looks_for_job(environ, rows, runs, settings)

    found: dict[str, MailedReport] = {}
    deadline_s = clock.monotonic_s() + mailed_at + settings.mail_wait_s - clock.epoch_s()
    pause_s = 0.5
    while True:
        for job_id, look in looks.items():
            if job_id not in found and (report := look()):
                found[job_id] = report
        awaited = [job_id for job_id in looks if job_id not in found]
        left_s = deadline_s - clock.monotonic_s()
        if not awaited or left_s <= 0 or not runs.has_a_source():
            break
        clock.sleep(min(pause_s, left_s))
        pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)
    reports = [found[job_id] for job_id in looks if job_id in found]
    return render_mail(reports, awaited, settings) if looks else ""


def _looks_for_job(
    environ: Mapping[str, str], rows: list[JobRow], runs: OwnersRuns, settings: Settings
) -> dict[str, Look]:
    """Slurm sends one mail for all the components of a heterogeneous job."""
    if environ.get("SLURM_JOB_NODELIST", "") in ("", "(null)"):
        return {}
    if "SLURM_HET_JOB_ID" not in environ:
        rows = [row for row in rows if row.raw_id == environ["SLURM_JOB_ID"]]
    # The controller's row may be of the next run by now.
    restart = int(environ["SLURM_JOB_RESTART_COUNT"])
    return {
        row.facts.display_id or row.raw_id: partial(runs.job, row.raw_id, restart)
        for row in sorted(rows, key=lambda row: int(row.raw_id))
        if _is_measured(row, runs, settings)
    }


def _looks_for_array(
    array_id: str, rows: list[JobRow], runs: OwnersRuns, settings: Settings
) -> dict[str, Look]:
    """The controller still knows the tasks that ended last."""
    started = [row for row in rows if row.nodes]
    if not started or not _is_measured(started[0], runs, settings):
        return {}
    return {array_id: partial(runs.array, array_id, {row.raw_id for row in started})}


def _is_measured(row: JobRow, runs: OwnersRuns, settings: Settings) -> bool:
    if settings.why_unmeasured_by_site(row.partition):
        return False
    # The controller may not say what a requeued job had.
    gres = None if row.gpus else job_gres(row.facts.display_id or row.raw_id)
    if gres and not gres.whole_job.has_gpus:
        return False
    return not runs.has_declined(row.raw_id, row.facts.start)


if __name__ == "__main__":
    with log.failure_logged(f"job {os.environ['SLURM_JOB_ID']}: its mail goes without the verdict"):
        print(mail_text(float(sys.argv[1]), sys.argv[2], os.environ), end="")
