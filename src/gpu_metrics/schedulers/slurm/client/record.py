"""Puts a token, ours or a JS1: record, on the job's row in accounting.

It goes through pyslurm if that is there, and else through the commands.
"""

import importlib.util
import re
from collections.abc import Callable

from gpu_metrics.base import log
from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.waiting import NoAnswer
from gpu_metrics.model.identity import same_run
from gpu_metrics.model.jobstats.record import RECORD, DamagedRecord, decoded
from gpu_metrics.model.token import TOKEN
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.client import SlurmClient
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.job_rows import JobRow
from gpu_metrics.schedulers.slurm.client.resizes import RESIZING, as_one_row, runs_of

MAX_FIELD_BYTES = 65535
_PYSLURM_NAMES = {"AdminComment": "admin_comment", "SystemComment": "system_comment"}


class FieldInUse(Failure):
    """Writing would alter the text that is there, or break its readers."""


class TakenByJobstats(FieldInUse):
    """jobstats has put its own figures there, and they stay."""


class CapitalsLost(Failure):
    """The token would not arrive as it is."""


def write_token(
    client: SlurmClient, row: JobRow, field: str, token_for: Callable[[int], str]
) -> None:
    """It returns once the token has been read back, or the row can no longer be amended.

    `token_for` is told how many rows will have it.
    """
    amended = _amended_rows(client, row)
    if not amended:
        return
    if any(other.uid != row.uid for other in amended):
        raise FieldInUse("Slurm would also write on the row of an older job with this id")
    before, token = amended[-1].comments[field], token_for(len(amended))
    after = with_token(before, token)
    if after == before:
        return
    has_several_rows = len(amended) > 1 or row.facts.stretches
    if has_several_rows or not _wrote_through_pyslurm(client, row, field, token):
        _write_through_sacctmgr(client, row, field, before, after)
    amended = _amended_rows(client, row)
    if amended and token not in amended[-1].comments[field].split():
        raise SlurmError("accounting took the token, and does not have it")


def _amended_rows(client: SlurmClient, row: JobRow) -> list[JobRow]:
    """Slurm amends the newest row with an id, and with it every row that a resize ended.

    Empty if the newest is a later run's or job's.
    """
    rows = client.accounting_rows(row.facts.display_id or row.raw_id)
    rows = [fresh for fresh in rows if fresh.raw_id == row.raw_id]
    if not rows:
        raise SlurmError("accounting does not show the job")
    if not same_run(as_one_row(runs_of(rows)[-1]).key(), row.key()):
        log.inform(f"job {row.raw_id}: no token, since a later run has the id now")
        return []
    return [*(earlier for earlier in rows[:-1] if earlier.facts.state == RESIZING), rows[-1]]


def _wrote_through_pyslurm(client: SlurmClient, row: JobRow, field: str, token: str) -> bool:
    def write() -> None:
        import pyslurm

        job, name = pyslurm.db.Job.load(int(row.raw_id)), _PYSLURM_NAMES[field]
        if (job.user_id, job.submit_time) == (row.uid, row.facts.submit):
            job.modify(pyslurm.db.Job(**{name: with_token(getattr(job, name) or "", token)}))

    if not _pyslurm_can_address(row):
        return False
    with client.calling_accounting():
        try:
            # In a child: Slurm's library may exit, crash or wait for ever.
            in_child(write, commands.TIMEOUT_S, "pyslurm")
        except NoAnswer as error:
            # Its write may still be on its way, and must not meet another.
            raise SlurmError(str(error)) from None
        except Failure as error:
            log.warn(f"job {row.raw_id}: pyslurm failed, so sacctmgr is used: {error}")
            return False
    return True


def _pyslurm_can_address(row: JobRow) -> bool:
    """It takes only raw ids, and that of an array or a leading component hits its fellows too."""
    is_leader = row.facts.array_id == row.raw_id or row.facts.display_id == f"{row.raw_id}+0"
    return not is_leader and importlib.util.find_spec("pyslurm") is not None


def _write_through_sacctmgr(
    client: SlurmClient, row: JobRow, field: str, before: str, after: str
) -> None:
    if re.search(r'^ |"|[^ -~]', before):
        raise FieldInUse("sacctmgr would alter its quotes, leading spaces or special characters")
    if after != after.lower() and not sacctmgr_keeps_capitals():
        if RECORD.match(after):
            raise CapitalsLost("sacctmgr before Slurm 23.02 would put a JS1: record in lower case")
        raise FieldInUse("this release of sacctmgr would put it in lower case")
    # The display id: the raw id of an array or a leading component also hits its fellows.
    client.set_field(row.facts.display_id or row.raw_id, field, after)


def sacctmgr_keeps_capitals() -> bool:
    return commands.release("sacctmgr") >= (23, 2)


def with_token(text: str, token: str) -> str:
    """What a field that holds `text` should hold. It never has two tokens."""
    if RECORD.match(token):
        _check_replaceable(text.strip())
        return token
    if RECORD.search(text):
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


def _check_replaceable(text: str) -> None:
    """A JS1: record must be alone in its field. It replaces only ours, or one with no figures."""
    if not text or TOKEN.fullmatch(text):
        return
    if not RECORD.fullmatch(text):
        raise FieldInUse("it holds other text, and a JS1: record's readers allow nothing beside it")
    try:
        record = decoded(text)
    except DamagedRecord as error:
        raise FieldInUse(f"it holds a jobstats record that cannot be read: {error}") from None
    if record and "gm1" not in record:
        raise TakenByJobstats("jobstats has written its own record there")
