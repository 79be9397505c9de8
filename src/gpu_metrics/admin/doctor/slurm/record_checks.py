"""Doctor's checks of the way to a job's record."""

import importlib.util
from collections.abc import Iterator
from statistics import mode

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.install.slurm.site import comment_writer
from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.units import count, some_of
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.jobstats.record import NO_FIGURES
from gpu_metrics.model.token import TOKEN
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.client.job_rows import AccountingDisabled, JobRow, ask_accounting
from gpu_metrics.schedulers.slurm.client.record import (
    FieldInUse,
    TakenByJobstats,
    sacctmgr_keeps_capitals,
    with_token,
)
from gpu_metrics.schedulers.slurm.tokens import JOBSTATS_FIELD

TIMEOUT_S = 10


def check_record(conf: SlurmConf | None, settings: Settings) -> Iterator[CheckResult]:
    rows: list[JobRow] = []
    try:
        rows = ask_accounting("--allusers", "--starttime=now-15minutes", timeout_s=TIMEOUT_S)
    except AccountingDisabled:
        remedy = "Jobs get their reports, but `sacct` cannot show their GPU totals."
        yield noted("slurmdbd", "this cluster has no accounting", remedy)
        return
    except SlurmError as error:
        remedy = "Start slurmdbd, or open a route to it. Until then `sacct` gets no GPU totals."
        yield failed("slurmdbd", str(error), remedy)
    else:
        yield passed("slurmdbd", "it answers")
        pyslurm_results = list(_check_pyslurm())
        yield from pyslurm_results
        if settings.record_format == "jobstats" and settings.record_field:
            yield from _check_capitals(any(each.status == "ok" for each in pyslurm_results))
    field = settings.record_field
    if settings.record_format == "jobstats":
        yield _check_jobstats_field(conf, field, rows)
        if field == JOBSTATS_FIELD:
            return
    if field:
        yield _check_field(conf, field, rows)


def _check_capitals(has_pyslurm: bool) -> Iterator[CheckResult]:
    if sacctmgr_keeps_capitals():
        return
    why = "sacctmgr before Slurm 23.02 would put it in lower case"
    if has_pyslurm:
        text = f"resized jobs, an array's last task and first components get no JS1: record: {why}"
        yield noted("capitals", text, "pyslurm writes all others. Upgrade Slurm to have these too.")
    else:
        remedy = "Install the `pyslurm` extra on the GPU nodes, or set `record_format: gm1`."
        yield failed("capitals", f"no job gets a JS1: record: {why}", remedy)


def _check_jobstats_field(
    conf: SlurmConf | None, record_field: str | None, rows: list[JobRow]
) -> CheckResult:
    check, field = "jobstats", JOBSTATS_FIELD
    if record_field is None:
        return noted(check, "record_field is none, so no job gets a JS1: record", None)
    refused = _refusals(rows, field, NO_FIGURES)
    taken = [job for job, error in refused if isinstance(error, TakenByJobstats)]
    if in_use := [(job, error) for job, error in refused if not isinstance(error, TakenByJobstats)]:
        remedy = f"Stop whatever else writes {field}, or set `record_format: gm1`."
        return failed(check, f"a JS1: record cannot go in {_commonest(in_use, field)}", remedy)
    remedy = "That is as it should be while both run. Stop jobstats' scripts to end the switch."
    if writer := conf and comment_writer(conf, field):
        return noted(check, f"{writer} seems to write {field} too, and may replace ours", remedy)
    if taken:
        return noted(check, f"jobstats wrote the {field} of recent jobs: {some_of(taken)}", remedy)
    if ours := [row.raw_id for row in rows if TOKEN.search(row.comments[field])]:
        remedy = "Job Defense Shield stops at such a job. Give every node the same record_format."
        return noted(check, f"the {field} of recent jobs has a gm1: token: {some_of(ours)}", remedy)
    return passed(check, f"each job's JS1: record goes in {field}, and nothing else seems to")


def _check_field(conf: SlurmConf | None, field: str, rows: list[JobRow]) -> CheckResult:
    other = "SystemComment" if field == "AdminComment" else "AdminComment"
    remedy = f"Two writers cannot share a field: set `record_field: {other}`, or `none`."
    if writer := conf and comment_writer(conf, field):
        return failed("record", f"{writer} seems to write {field} too", remedy)
    if refused := _refusals(rows, field, "gm1:"):
        text = f"GPU totals cannot be added to {_commonest(refused, field)}"
        return failed("record", text, remedy)
    return passed("record", f"each job's GPU totals go in {field}, and nothing else seems to")


def _refusals(rows: list[JobRow], field: str, token: str) -> list[tuple[str, FieldInUse]]:
    """Each job whose field could not take the token, and why."""
    refused = []
    for row in rows:
        try:
            with_token(row.comments[field], token)
        except FieldInUse as error:
            refused.append((row.raw_id, error))
    return refused


def _commonest(refused: list[tuple[str, FieldInUse]], field: str) -> str:
    reason = mode(str(error) for _, error in refused)
    jobs = [job for job, error in refused if str(error) == reason]
    return f"the {field} of {count(len(jobs), 'recent job')} ({some_of(jobs)}): {reason}"


def _check_pyslurm() -> Iterator[CheckResult]:
    def connect() -> str:
        import pyslurm

        pyslurm.db.Connection.open().close()
        return str(pyslurm.__version__)

    if importlib.util.find_spec("pyslurm"):
        try:
            yield passed(
                "pyslurm", f"{in_child(connect, TIMEOUT_S, 'pyslurm')} writes to accounting"
            )
        except Failure as error:
            remedy = "Build it for this release of Slurm, or remove it. sacctmgr serves meanwhile."
            yield noted("pyslurm", str(error), remedy)
