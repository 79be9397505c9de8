"""From a job's name in an address to its figures, and back."""

import re

from flask import url_for

from gpu_metrics.base.text import printable
from gpu_metrics.model.identity import MAY_RESTART_STATES
from gpu_metrics.model.summary import Job
from gpu_metrics.query.folders import may_read
from gpu_metrics.query.names import NamedJob
from gpu_metrics.query.search import NoReport, NoSuchRun
from gpu_metrics.query.show import JobOrArray, find_job_or_array
from gpu_metrics.schedulers import registry
from gpu_metrics.web import pages
from gpu_metrics.web.trouble import Trouble

_NAME = re.compile(r"(.{1,200}?)(?:\.restart([0-9]{1,9}))?")
_MAX_QUOTED = 40


def find(text: str) -> JobOrArray:
    """The text is only ever an id, and never a file's path, as it may be for `show`."""
    spelled = _NAME.fullmatch(text)
    parsed = registry.parse_name(spelled[1]) if spelled else None
    if not spelled or not parsed:
        raise no_such_job(text)
    scheduler, name = parsed
    restart = int(spelled[2]) if spelled[2] else None
    named = NamedJob(scheduler, name._replace(step=None, is_whole_array=False), restart)
    try:
        return find_job_or_array(pages.settings(), named)
    except NoSuchRun as absence:
        if absence.owner_uid is None:
            raise no_such_job(text) from None
        reason = f"the store has nothing of its run {(restart or 0) + 1}"
        raise _no_figures(named.display_id, reason, may_come=False) from None
    except NoReport as absence:
        if absence.owner_uid is None or not may_read(absence.owner_uid, pages.settings()):
            raise no_such_job(text) from None
        raise _no_figures(
            named.display_id, absence.reason, may_come=bool(absence.may_come)
        ) from None


def no_such_job(text: str) -> Trouble:
    """Also for another user's job, so nothing that was learnt on the way may show."""
    pages.warnings().clear()
    quoted = printable(text[:_MAX_QUOTED]) + ("..." if text[_MAX_QUOTED:] else "")
    return Trouble(
        404,
        "No such job",
        f"There is no job {quoted} among those that you may see.",
        "Check the id, or look for the job in My jobs. One that has only just been submitted, or "
        "whose scheduler is not answering, may be found if you try again in a minute.",
    )


def _no_figures(job_id: str, reason: str, *, may_come: bool) -> Trouble:
    happened = f"Job {job_id} has no figures: {printable(reason)}."
    if may_come:
        return Trouble(404, "No figures yet", happened, "Load this page again once the job runs.")
    remedy = "If you expected it to be measured, show this page to your cluster's administrators."
    return Trouble(404, "No figures", happened, remedy)


def name_of(job: Job, display_id: str | None = None, restart: int | None = None) -> str:
    """For `find`: that job, or another on its cluster. Flux's instances all have the same ids."""
    name = display_id or job["display_id"]
    if registry.named(job["scheduler"]).parse_name(in_full := f"{job['cluster']}/{name}"):
        name = in_full
    return name if restart is None else f"{name}.restart{restart}"


def name_of_run(job: Job) -> str:
    """A job's plain name stands for its last run."""
    if job["state"] in MAY_RESTART_STATES and registry.named(job["scheduler"]).restarts_jobs:
        return name_of(job, restart=job["restart"])
    return name_of(job)


def address_of(job: Job, display_id: str | None = None, restart: int | None = None) -> str:
    return url_for("job_page.job", job_id=name_of(job, display_id, restart))
