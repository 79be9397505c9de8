"""The token on the job's row in accounting: through pyslurm if it is there, else the commands."""

import importlib.util
import re

from gpu_metrics.base import log
from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.waiting import NoAnswer
from gpu_metrics.model.summary import JobSummary
from gpu_metrics.model.token import TOKEN, parse_token, summary_from_token
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow, accounting_rows

MAX_FIELD_BYTES = 65535
_PYSLURM_NAMES = {"AdminComment": "admin_comment", "SystemComment": "system_comment"}


class FieldInUse(Failure):
    """Writing would alter the text that is there, or break its readers."""


def write_token(row: JobRow, field: str, token: str) -> None:
    """The row is read afresh, since reports and other jobs' writes came in between.

    Only the newest row with an id can be amended, and that may be a later run's or job's.
    """
    if _pyslurm_can_address(row):
        try:
            # In a child: Slurm's library may exit, crash or wait for ever.
            with commands.accounting_turn():
                refusal = in_child(
                    lambda: _write_through_pyslurm(row, field, token), commands.TIMEOUT_S, "pyslurm"
                )
        except (NoAnswer, commands.SlurmError):
            # Its write may still be on its way, and must not meet another.
            raise
        except Failure as error:
            log.warn(f"job {row.raw_id}: pyslurm failed, so sacctmgr is used: {error}")
        else:
            if refusal:
                raise FieldInUse(refusal)
            return
    _write_through_commands(row, field, token)


def _pyslurm_can_address(row: JobRow) -> bool:
    """It takes only raw ids, and that of an array or a leading component hits its fellows too."""
    is_leader = row.facts.array_id == row.raw_id or row.facts.display_id == f"{row.raw_id}+0"
    return not is_leader and importlib.util.find_spec("pyslurm") is not None


def _write_through_pyslurm(row: JobRow, field: str, token: str) -> str | None:
    """Returns why the field must be left alone."""
    import pyslurm

    job, name = pyslurm.db.Job.load(int(row.raw_id)), _PYSLURM_NAMES[field]
    if (job.user_id, job.submit_time) != (row.uid, row.facts.submit):
        return None
    before = getattr(job, name) or ""
    try:
        after = with_token(before, token)
    except FieldInUse as error:
        return str(error)
    if after != before:
        job.modify(pyslurm.db.Job(**{name: after}))
    return None


def _write_through_commands(row: JobRow, field: str, token: str) -> None:
    # The display id: the raw id of an array or a leading component also hits its fellows.
    job = row.facts.display_id or row.raw_id
    rows = [fresh for fresh in accounting_rows(job) if fresh.raw_id == row.raw_id]
    if not rows or (rows[-1].uid, rows[-1].facts.submit) != (row.uid, row.facts.submit):
        return
    before = rows[-1].comments[field]
    after = with_token(before, token)
    if after == before:
        return
    if re.search(r'^ |"|[^ -~]', before):
        raise FieldInUse("sacctmgr would alter its quotes, leading spaces or special characters")
    if before != before.lower() and commands.release("sacctmgr") < (23, 2):
        raise FieldInUse("this release of sacctmgr would put it in lower case")
    change = ("where", f"jobid={job}", "set", f'{field}="{after}"')
    with commands.accounting_turn():
        commands.run("sacctmgr", "--immediate", "modify", "job", *change)


def with_token(text: str, token: str) -> str:
    if re.match(r"JS\d+:", text):
        raise FieldInUse("it holds jobstats data, whose readers allow nothing beside it")
    if text.lstrip().startswith(("{", "[")):
        raise FieldInUse("it seems to hold JSON")
    # slurmdbd puts the text in its SQL as it is, and the text may quote a user's.
    if re.search(r"['\\]", text):
        raise FieldInUse("slurmdbd cannot write back its single quotes or backslashes")
    if TOKEN.search(text):
        result = TOKEN.sub(token, text, count=1)
    else:
        result = f"{text} {token}" if text else token
    if len(result.encode(errors="surrogateescape")) > MAX_FIELD_BYTES:
        raise FieldInUse("it is full")
    return result


def summary_on_record(row: JobRow) -> JobSummary | None:
    pairs = parse_token(" ".join(row.comments.values()))
    return (
        None if pairs is None or row.facts.start is None else summary_from_token(pairs, row.job())
    )
