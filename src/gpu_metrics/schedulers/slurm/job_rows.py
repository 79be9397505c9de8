"""A job's rows in the controller and in accounting."""

import re
from typing import NamedTuple

from gpu_metrics.model.summary import JobFacts
from gpu_metrics.schedulers.slurm import commands
from gpu_metrics.schedulers.slurm.commands import SlurmError
from gpu_metrics.text import readable

JOB_ID = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
_NOT_ENDED = (
    "PENDING",
    "CONFIGURING",
    "RUNNING",
    "SUSPENDED",
    "COMPLETING",
    "STAGE_OUT",
    "STOPPED",
)


class AccountingDisabled(SlurmError):
    pass


class JobRow(NamedTuple):
    raw_id: str
    uid: int
    facts: JobFacts
    restart: int | None = None  # known to the controller only
    cluster: str = ""  # known to accounting only, as are the next two
    partition: str | None = None
    comments: dict[str, str] = {}  # noqa: RUF012

    @property
    def has_ended(self) -> bool:
        return self.facts.state not in _NOT_ENDED


def controller_rows(job_id: str) -> list[JobRow]:
    """Empty once the controller has forgotten the job, some minutes after its end."""
    fields = "JobID JobArrayID UserID RestartCnt Name Account State SubmitTime StartTime EndTime"
    try:
        rows = commands.squeue(fields.split(), "--states=all", f"--jobs={job_id}")
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    return [
        JobRow(
            raw_id=row["JobID"],
            uid=int(row["UserID"]),
            restart=int(row["RestartCnt"]),
            facts=_facts(
                *(row["JobArrayID"], row["Name"], row["Account"], row["State"]),
                *(row["SubmitTime"], row["StartTime"], row["EndTime"]),
            ),
        )
        for row in rows
    ]


def accounting_rows(job_id: str) -> list[JobRow]:
    """Every run that had this id, oldest first. An array's id brings all its tasks."""
    fields = (
        "JobIDRaw JobID UID Cluster Partition JobName Account State Submit Start End Suspended "
        "AdminComment SystemComment"
    )
    try:
        rows = commands.sacct(fields.split(), "--allocations", "--duplicates", f"--jobs={job_id}")
    except SlurmError as error:
        if "storage is disabled" in str(error):
            raise AccountingDisabled(str(error)) from None
        raise
    job_rows = [
        JobRow(
            raw_id=row["JobIDRaw"],
            uid=int(row["UID"]),
            cluster=row["Cluster"],
            partition=row["Partition"] or None,
            comments={field: row[field] for field in ("AdminComment", "SystemComment")},
            facts=_facts(
                *(row["JobID"], row["JobName"], row["Account"], row["State"]),
                *(row["Submit"], row["Start"], row["End"]),
            )._replace(suspended_s=_seconds(row["Suspended"])),
        )
        for row in rows
    ]
    return sorted(job_rows, key=lambda row: row.facts.submit or 0)


def active_runs() -> set[tuple[str, int]]:
    """The raw id and restart count of each job that holds nodes or waits for them."""
    rows = commands.squeue(["JobID", "RestartCnt"])
    return {(row["JobID"], int(row["RestartCnt"])) for row in rows}


def _facts(
    display_id: str, name: str, account: str, state: str, submit: str, start: str, end: str
) -> JobFacts:
    # "CANCELLED by 1001"
    state = state.partition(" ")[0]
    return JobFacts(
        display_id=display_id if JOB_ID.fullmatch(display_id) else None,
        array_id=display_id.partition("_")[0] if "_" in display_id else None,
        name=readable(name),
        account=None if account in ("", "(null)") else readable(account),
        state=state,
        submit=_epoch(submit),
        start=None if state == "PENDING" else _epoch(start),
        # Until then it is the time limit.
        end=None if state in _NOT_ENDED else _epoch(end),
    )


def _epoch(text: str) -> int | None:
    return int(text) if text.isdecimal() else None


def _seconds(text: str) -> int | None:
    """[DAYS-]HH:MM:SS"""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    if not found:
        return None
    days, hours, minutes, seconds = (int(number or 0) for number in found.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
