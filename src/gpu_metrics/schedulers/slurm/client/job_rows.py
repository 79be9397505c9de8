"""Jobs' rows in the controller and in accounting."""

import re
from typing import NamedTuple

from gpu_metrics.base import clock
from gpu_metrics.base.text import readable
from gpu_metrics.model import hostlist
from gpu_metrics.model.identity import RunKey
from gpu_metrics.model.summary import Job, JobFacts, job_of
from gpu_metrics.schedulers.slurm.client import commands, fields
from gpu_metrics.schedulers.slurm.client.commands import TIMEOUT_S, SlurmError
from gpu_metrics.schedulers.slurm.client.request import REQUEST_FIELDS, request_of

JOB_ID = re.compile(r"[0-9]{1,10}([_+][0-9]{1,10})?")
NOT_ENDED = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING", "STAGE_OUT", "STOPPED")
# What Slurm gives a job without a limit.
_YEAR_S = 365 * 86400
# Each of sacct's fields, with squeue's name for it.
_SHARED_FIELDS = {
    "JobIDRaw": "JobID",
    "JobID": "JobArrayID",
    "UID": "UserID",
    "GID": "GroupID",
    "User": "UserName",
    "Cluster": "Cluster",
    "Partition": "Partition",
    "JobName": "Name",
    "Account": "Account",
    "QOS": "QOS",
    "State": "State",
    "Submit": "SubmitTime",
    "Start": "StartTime",
    "End": "EndTime",
    "Elapsed": "TimeUsed",
    "Timelimit": "TimeLimit",
    "AllocTRES": "tres-alloc",
    "NodeList": "NodeList",
}
_COMMENTS = ("AdminComment", "SystemComment")


class AccountingDisabled(SlurmError):
    pass


class JobRow(NamedTuple):
    raw_id: str
    uid: int
    facts: JobFacts
    gid: int | None = None
    user: str = ""
    cluster: str = ""
    partition: str | None = None
    gpus: int = 0  # 0 too where Slurm does not track them
    nodes: str | None = None  # a host list
    elapsed_s: float = 0  # without suspensions
    restart: int | None = None  # known to the controller only
    comments: dict[str, str] = {}  # known to accounting only  # noqa: RUF012

    @property
    def has_ended(self) -> bool:
        return self.facts.state not in NOT_ENDED

    def has_lost(self, node: str) -> bool:
        """By the controller's row."""
        return bool(self.facts.nodes) and node not in hostlist.expand(self.facts.nodes or "")

    def key(self) -> RunKey:
        facts = self.facts
        return RunKey(self.raw_id, self.uid, self.restart, facts.submit, facts.start, facts.end)

    def job(self) -> Job:
        return job_of(
            self.facts,
            scheduler="slurm",
            cluster=self.cluster,
            raw_id=self.raw_id,
            restart=self.restart,
            user=self.user or str(self.uid),
            uid=self.uid,
            partition=self.partition,
            held_s=self.elapsed_s,
        )


def controller_rows(job_id: str) -> list[JobRow]:
    """Empty once the controller has forgotten the job, some minutes after its end."""
    return ask_controller("--states=all", f"--jobs={job_id}", with_request=True)


def ask_controller(*options: str, with_request: bool = False) -> list[JobRow]:
    names = [*_SHARED_FIELDS.values(), "RestartCnt", *(REQUEST_FIELDS if with_request else ())]
    try:
        rows = commands.squeue(names, *options)
    except SlurmError as error:
        if "Invalid job id" in str(error):
            return []
        raise
    return [row for row in map(_from_controller, rows) if row.facts.state != "REVOKED"]


def accounting_rows(job_id: str) -> list[JobRow]:
    """Every run that had this id, oldest first. An array's id brings all its tasks."""
    return ask_accounting(f"--jobs={job_id}")


def ask_accounting(*options: str, timeout_s: float = TIMEOUT_S) -> list[JobRow]:
    names = [*_SHARED_FIELDS, "Suspended", "ExitCode", *_COMMENTS]
    try:
        rows = commands.sacct(names, "--allocations", "--duplicates", *options, timeout_s=timeout_s)
    except SlurmError as error:
        if "storage is disabled" in str(error):
            raise AccountingDisabled(str(error)) from None
        raise
    # In a federation, that is what a job leaves on the clusters where it did not run.
    ran = (row for row in map(_from_accounting, rows) if row.facts.state != "REVOKED")
    return sorted(ran, key=lambda row: row.facts.submit or 0)


def is_federated(job_id: str) -> bool:
    """Such an id has its first cluster's number in its top six bits, and so is unique."""
    return int(re.split("[_+]", job_id)[0]) >= 1 << 26


def active_runs() -> set[tuple[str, int]]:
    """The raw id and restart count of each job that holds nodes or waits for them."""
    rows = commands.squeue(["JobID", "RestartCnt"])
    return {(row["JobID"], int(row["RestartCnt"])) for row in rows}


def _from_controller(printed: dict[str, str]) -> JobRow:
    row = _row({ours: printed[theirs] for ours, theirs in _SHARED_FIELDS.items()})
    facts = row.facts._replace(request=request_of(printed) if "BatchFlag" in printed else None)
    if facts.start and facts.state != "COMPLETING":
        # squeue tells of suspensions only by leaving them out of the time used.
        suspended_s = round((facts.end or clock.epoch_s()) - facts.start - row.elapsed_s)
        # While a job is COMPLETING, its list has only the nodes that are not done.
        facts = facts._replace(
            suspended_s=suspended_s if suspended_s > 5 else None, nodes=row.nodes
        )
    return row._replace(facts=facts, restart=int(printed["RestartCnt"]))


def _from_accounting(printed: dict[str, str]) -> JobRow:
    row = _row(printed)
    facts = row.facts._replace(
        suspended_s=fields.seconds(printed["Suspended"]),
        exit_code=printed["ExitCode"] if row.has_ended else None,
    )
    return row._replace(facts=facts, comments={name: printed[name] for name in _COMMENTS})


def _row(printed: dict[str, str]) -> JobRow:
    def text(name: str) -> str | None:
        return None if printed[name] in ("", "(null)") else readable(printed[name])

    display_id, state = printed["JobID"], fields.state(printed["State"])
    tres = fields.tres(printed["AllocTRES"])
    limit_s = fields.seconds(printed["Timelimit"])
    facts = JobFacts(
        display_id=display_id if JOB_ID.fullmatch(display_id) else None,
        array_id=display_id.partition("_")[0] if "_" in display_id else None,
        name=readable(printed["JobName"]),
        account=text("Account"),
        qos=text("QOS"),
        state=state,
        submit=fields.epoch(printed["Submit"]),
        start=None if state == "PENDING" else fields.epoch(printed["Start"]),
        # Until then it is the time limit.
        end=None if state in NOT_ENDED else fields.epoch(printed["End"]),
        time_limit_s=limit_s if limit_s and limit_s < _YEAR_S else None,
        cpus=int(tres["cpu"]) if tres.get("cpu", "").isdecimal() else None,
        host_mem_mib=fields.mib(tres.get("mem", "")) or None,
    )
    return JobRow(
        raw_id=printed["JobIDRaw"],
        uid=int(printed["UID"]),
        facts=facts,
        gid=int(printed["GID"]) if printed["GID"].isdecimal() else None,
        user=text("User") or "",
        cluster=text("Cluster") or "",
        partition=text("Partition"),
        gpus=fields.gpus(tres),
        nodes=None if printed["NodeList"] == "None assigned" else text("NodeList"),
        elapsed_s=fields.seconds(printed["Elapsed"]) or 0,
    )
