"""Doctor's checks of the way to a job's record."""

import importlib.util
from collections.abc import Iterator

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.install.slurm.site import comment_writer
from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.units import count, some_of
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.client.job_rows import AccountingDisabled, JobRow, ask_accounting
from gpu_metrics.schedulers.slurm.client.record import FieldInUse, with_token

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
        yield from _check_pyslurm()
    if settings.record_field:
        yield _check_field(conf, settings.record_field, rows)


def _check_field(conf: SlurmConf | None, field: str, rows: list[JobRow]) -> CheckResult:
    other = "SystemComment" if field == "AdminComment" else "AdminComment"
    remedy = f"Two writers cannot share a field: set `record_field: {other}`, or `none`."
    if writer := conf and comment_writer(conf, field):
        return failed("record", f"{writer} seems to write {field} too", remedy)
    refused: dict[str, list[str]] = {}
    for row in rows:
        try:
            with_token(row.comments[field], "gm1:")
        except FieldInUse as error:
            refused.setdefault(str(error), []).append(row.raw_id)
    if refused:
        reason, jobs = max(refused.items(), key=lambda item: len(item[1]))
        text = f"GPU totals cannot be added to the {field} of {count(len(jobs), 'recent job')}"
        return failed("record", f"{text} ({some_of(jobs)}): {reason}", remedy)
    return passed("record", f"each job's GPU totals go in {field}, and nothing else seems to")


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
