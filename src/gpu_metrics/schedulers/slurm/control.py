"""Lists, warns, signals and cancels Slurm's jobs, and writes a keep in a job's Comment.

Whatever changes a job names it by its display id: the raw id of one of an array's tasks is also
the whole array's.
"""

import re
from contextlib import AbstractContextManager, nullcontext, suppress

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.text import printable, readable
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.keep import Keep
from gpu_metrics.model.notice import Notice
from gpu_metrics.model.part import NodePart
from gpu_metrics.schedulers.control import Control, RunningJob, refuse_unless_endable
from gpu_metrics.schedulers.slurm import ids, installed
from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import JOB_ID
from gpu_metrics.schedulers.slurm.comment import comment_with, keep_in
from gpu_metrics.store.layout import UserFolder
from gpu_metrics.store.open_runs import OpenRun

# The first names GPUs only where the site accounts for them. The rest are the job's request.
_RESOURCES = ["tres-alloc", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"]
_COLUMNS = [
    *("JobID", "JobArrayID", "HetJobID", "RestartCnt", "UserID", "UserName", "State", "BatchFlag"),
    *("Account", "QOS", "Reservation", "Partition", "NodeList", "Name", "Comment"),
    *("SubmitTime", "StartTime", "TimeUsed", "TimeLimit", *_RESOURCES),
]
_GPUS = re.compile(r"\b(gpu|shard|mps)\b")
_MAX_LINE_BYTES = 1000
_YEAR_S = 365 * 86400
_HETEROGENEOUS = "it is part of a heterogeneous job, whose other parts would suffer too"

_Row = dict[str, str]


class SlurmControl(Control):
    def __init__(self, settings: Settings) -> None:
        self.cluster = installed.local_cluster()
        self._store = settings.store_for_reading()

    def running_jobs(self) -> list[RunningJob]:
        asked_at = clock.epoch_s()
        return [self._job(row, asked_at) for row in _rows() if _has_gpus(row)]

    def parts_of(self, job: RunningJob) -> list[NodePart]:
        user = UserFolder(self._store, job.cluster, job.uid)
        return list(OpenRun(user, job.id, job.restart).read().values())

    def look_up(self, job: RunningJob) -> RunningJob | None:
        asked_at = clock.epoch_s()
        row = self._row_of(job)
        return self._job(row, asked_at) if row else None

    def mail_user(self, job: RunningJob) -> str | None:
        """Only scontrol prints it, among the job's own texts, any of which can hold a line like it.

        With --oneliner, Slurm's own line breaks become spaces, and those in a text stay.
        """
        lines, one_line = (
            commands.output("scontrol", *options, "show", "job", job.display_id)
            for options in ((), ("--oneliner",))
        )
        pattern = r"\n   MailUser=(\S+) MailType="
        named = re.findall(pattern, lines)
        for forged in re.findall(pattern, one_line):
            if forged in named:
                named.remove(forged)
        return readable(named[0]) if len(set(named)) == 1 else None

    def tell(self, job: RunningJob, line: str) -> None:
        text = printable(line).encode()[:_MAX_LINE_BYTES].decode(errors="ignore")
        # This alone takes a number for that one job, and cannot read a display id.
        commands.run("scontrol", "--", "notify", job.id, text)

    def signal(self, job: RunningJob, signal_name: str, notice: Notice) -> None:
        # A batch script gets it only with --full, and with that a job without one gets nothing.
        self._scancel(job, f"--signal={signal_name}", *([] if job.is_interactive else ["--full"]))

    def cancel(self, job: RunningJob, notice: Notice) -> None:
        self._scancel(job)
        # scancel is content when its filters leave nothing. If Slurm is silent now, its word holds.
        with suppress(SlurmError):
            if self.look_up(job):
                raise Failure("scancel left it running")

    def jobs_named(self, name: str) -> list[RunningJob]:
        parsed = ids.parse(name)
        if parsed is None or not ids.is_possible(parsed.id):
            return []
        asked_at = clock.epoch_s()
        return [self._job(row, asked_at) for row in _rows(parsed.id) if _has_gpus(row)]

    def set_keep(self, job: RunningJob, keep: Keep | None) -> None:
        row = self._row_of(job)
        if row is None:
            raise Failure("it has ended")
        comment = comment_with(_comment(row), keep)
        commands.run("scontrol", "update", f"JobId={job.display_id}", f"Comment={comment}")
        # A site's job_submit plugin may change what it is given.
        if (row := self._row_of(job)) and _comment(row) != comment:
            raise Failure("Slurm did not take the new comment, in which a keep is written")

    def _scancel(self, job: RunningJob, *options: str) -> None:
        refuse_unless_endable(self.look_up(job))
        filters = (f"--user={job.uid}", "--state=RUNNING", f"--partition={job.partition}")
        commands.run("scancel", *filters, *options, job.display_id)

    def _row_of(self, job: RunningJob) -> _Row | None:
        rows = _rows(job.display_id)
        return next((row for row in rows if self._job(row, 0).is_same_run(job)), None)

    def _job(self, row: _Row, asked_at: float) -> RunningJob:
        def text(column: str) -> str | None:
            return None if row[column] in ("", "(null)") else readable(row[column])

        start, used_s = fields.epoch(row["StartTime"]) or 0, fields.seconds(row["TimeUsed"])
        # squeue tells of suspensions only by leaving them out of the time used.
        suspended_s = int(asked_at) - start - (used_s or 0)
        limit_s = fields.seconds(row["TimeLimit"])
        return RunningJob(
            scheduler="slurm",
            cluster=self.cluster,
            id=row["JobID"],
            display_id=row["JobArrayID"],
            uid=int(row["UserID"]),
            user=text("UserName") or row["UserID"],
            start=start,
            nodes=fields.hosts(row["NodeList"]) or [],
            gpu_count=fields.gpus(fields.tres(row["tres-alloc"])) or None,
            submit=fields.epoch(row["SubmitTime"]),
            restart=int(row["RestartCnt"]),
            name=readable(row["Name"]),
            account=text("Account"),
            qos=text("QOS"),
            reservation=text("Reservation"),
            partition=text("Partition"),
            state=row["State"],
            suspended_s=max(suspended_s, 0),
            time_limit_s=limit_s if limit_s and limit_s < _YEAR_S else None,
            is_interactive=row["BatchFlag"] == "0",
            keep=keep_in(_comment(row)),
            why_never_ended=_HETEROGENEOUS if row["HetJobID"].isdecimal() else None,
        )


def connect(settings: Settings) -> AbstractContextManager[Control]:
    return nullcontext(SlurmControl(settings))


def _rows(job_id: str | None = None) -> list[_Row]:
    options = ["--states=RUNNING,SUSPENDED,STOPPED", *([f"--jobs={job_id}"] if job_id else [])]
    try:
        rows = commands.squeue(_COLUMNS, *options)
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    return [row for row in rows if JOB_ID.fullmatch(row["JobArrayID"])]


def _has_gpus(row: _Row) -> bool:
    return any(_GPUS.search(row[column]) for column in _RESOURCES)


def _comment(row: _Row) -> str:
    return "" if row["Comment"] == "(null)" else row["Comment"]
