"""Doctor's checks of the config and the store, which hold under any scheduler."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.advice.rule_reader import checked_site_rules
from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import DAMAGED
from gpu_metrics.base.units import count, some_of
from gpu_metrics.base.waiting import in_time
from gpu_metrics.config.settings import Settings, user_name
from gpu_metrics.query.index import engine
from gpu_metrics.store.access import as_store_owner, has_acl
from gpu_metrics.store.index_files import IndexFolder
from gpu_metrics.store.layout import (
    STORE_TIMEOUT_S,
    UserFolder,
    check_mounted,
    clusters_in,
    user_folders,
)
from gpu_metrics.store.ledger import LedgerFile, owing_runs_in
from gpu_metrics.store.mount import check_there
from gpu_metrics.store.open_runs import PART, OpenRun, open_runs_in
from gpu_metrics.store.pack_hold import held_line, is_packing_held
from gpu_metrics.store.setup import try_writing

MIN_FREE_BYTES = 10 << 20
MIN_FREE_INODES_PCT = 10
_INODES_PER_RUN = 5
_READ_ONLY = "is read-only"
_REPORTS_WAIT = "Until then jobs run as usual, and their figures wait on their nodes."
SWEEP = "`gpu-metrics sweep` finishes their reports once the cause is mended."


def check_config(settings: Settings) -> Iterator[CheckResult]:
    for fault in settings.faults:
        yield failed("config", fault, "Mend that file. Jobs are measured meanwhile.")
    try:
        checked_site_rules(settings)
    except (Failure, OSError) as error:
        yield failed("config", describe(error), "Mend that file.")
        return
    if settings.faults:
        return
    source = settings.file if settings.file.exists() else "the defaults"
    if settings.mode == "off":
        yield noted("config", f"{source}: mode is off", "No job is measured until that changes.")
    else:
        yield passed("config", f"{source}: mode {settings.mode}")


def check_store(settings: Settings, *, has_gpus: bool) -> Iterator[CheckResult]:
    whom = f"the store {settings.store}"
    try:
        users = in_time(lambda: _user_folders(settings), STORE_TIMEOUT_S, whom)
        yield from in_time(
            lambda: list(_check_folders(settings, users, has_gpus)), 6 * STORE_TIMEOUT_S, whom
        )
    except (Failure, OSError) as error:
        remedy = f"Mount it, or create it with `gpu-metrics install`. {_REPORTS_WAIT}"
        yield failed("store", describe(error), remedy)


def why_unwritable(folder: Path) -> str | None:
    status = os.statvfs(folder)
    if status.f_flag & os.ST_RDONLY:
        return _READ_ONLY
    # A file system that does not count gives zero for the whole too.
    is_out_of_blocks = status.f_blocks and status.f_bavail * status.f_frsize < MIN_FREE_BYTES
    return "is full" if is_out_of_blocks or (status.f_files and not status.f_favail) else None


def _user_folders(settings: Settings) -> list[UserFolder]:
    store = settings.store_for_reading()
    check_there(store)
    with as_store_owner(store):
        check_mounted(settings.store)
    return [user for cluster in clusters_in(store) for user in user_folders(store, cluster)]


def _check_folders(
    settings: Settings, users: list[UserFolder], has_gpus: bool
) -> Iterator[CheckResult]:
    root, owner = settings.store, settings.store_user
    with as_store_owner(settings.store_for_reading()):
        folders = sorted(
            {root, *(path for user in users for path in (user.path.parent, user.path))}
        )
        open_ones = [str(path) for path in folders if not _is_only_for(owner, path)]
        closed = [user_name(user.uid) for user in users if _is_closed_to_its_user(user)]
        fault = why_unwritable(root)
    is_tried = os.geteuid() == 0 and not fault
    refusal = _refusal_to_write(settings, users) if is_tried else None
    if open_ones:
        text = f"{some_of(open_ones)} must belong to {owner}, and be writable by nobody else"
        yield failed("store", text, f"Mend it with `chown {owner}` and `chmod go-w`.")
    elif fault == _READ_ONLY and not has_gpus:
        yield noted("store", f"{root} {fault}", "That is no fault on a login node.")
    elif fault:
        yield failed("store", f"{root} {fault}", f"Mend that. {_REPORTS_WAIT}")
    elif refusal:
        yield refusal
    else:
        text = f"{root} belongs to {owner}, and users can write nothing in it"
        yield passed("store", f"{text}; a trial write succeeded" if is_tried else text)
    yield from _check_inodes(settings)
    yield from _check_holds(settings, users)
    if not has_gpus:
        yield from _check_index(settings, users)
    if closed:
        yield noted(
            "store",
            f"there is no ACL on the folder of {some_of(closed)}, who cannot read it",
            "Run `gpu-metrics sweep`. If the file system has no ACLs, see `readers: everyone`.",
        )
    if settings.caller_reads_all_jobs():
        yield from _check_open_runs([run for user in users for run in open_runs_in(user)], settings)
        yield from _check_debts([run for user in users for run in owing_runs_in(user)])


def _check_inodes(settings: Settings) -> Iterator[CheckResult]:
    with as_store_owner(settings.store_for_reading()):
        status = os.statvfs(settings.store)
    # A file system that does not count gives zero for both.
    if 100 * status.f_favail < MIN_FREE_INODES_PCT * status.f_files:
        text = (
            f"{settings.store} is short of inodes: {status.f_favail:,} of {status.f_files:,} are "
            f"free, which is room for {count(status.f_favail // _INODES_PER_RUN, 'more run')}"
        )
        change = "Shorten `pack_after`" if settings.pack_after_s else "Set `pack_after`, as to 30d,"
        remedy = f"{change} in {settings.file}: `sweep` packs older runs into a few files."
        yield noted("store", text, remedy)


def _check_holds(settings: Settings, users: list[UserFolder]) -> Iterator[CheckResult]:
    store = settings.store_for_reading()
    for cluster in sorted({user.cluster for user in users}):
        if settings.pack_after_s and is_packing_held(store, cluster):
            yield noted("store", held_line(store, cluster), "Or take `pack_after` out.")


def _check_index(settings: Settings, users: list[UserFolder]) -> Iterator[CheckResult]:
    store = settings.store_for_reading()
    with as_store_owner(store):
        clusters = {user.cluster for user in users}
        has_index = any(os.path.isdir(IndexFolder(store, cluster).path) for cluster in clusters)
    if has_index and not engine.is_installed():
        yield noted(
            "index",
            "the store has an index, but this host lacks duckdb, so `jobs`, `nodes` and `fleet` "
            "are slow here, and `sweep` here does not update the index",
            f"Install gpu-metrics with its `fleet` extra in {sys.prefix}.",
        )


def _refusal_to_write(settings: Settings, users: list[UserFolder]) -> CheckResult | None:
    """Only a write shows that root is squashed, or that a quota is used up."""
    for folder in sorted({user.path.parent for user in users}) or [settings.store]:
        try:
            try_writing(settings.store_spec(), folder)
        except OSError as error:
            text = f"{settings.store_user} cannot write in {folder}: {error.strerror}"
            if error.errno == errno.EDQUOT:
                remedy = "Raise its quota of bytes or files, or set `retention` or `pack_after`."
                return failed("store", text, remedy)
            remedy = "If NFS does not let root write, set `store_user` to the store's owner."
            return failed("store", text, remedy)
    return None


def _is_only_for(owner: str, folder: Path) -> bool:
    status = folder.stat()
    return user_name(status.st_uid) == owner and not status.st_mode & 0o022


def _is_closed_to_its_user(user: UserFolder) -> bool:
    status = user.path.stat()
    return status.st_uid != user.uid and not status.st_mode & 0o001 and not has_acl(user.path)


def _check_open_runs(open_runs: list[OpenRun], settings: Settings) -> Iterator[CheckResult]:
    unmerged, damaged = [], []
    for open_run in open_runs:
        names = open_run.names()
        parts_at = [open_run.changed_at(name) for name in names if name.endswith(PART)]
        if parts_at and clock.epoch_s() - min(parts_at) > settings.merge_wait_s:
            unmerged.append(open_run.job_id)
        damaged += [str(open_run.path / name) for name in names if name.endswith(DAMAGED)]
    if unmerged:
        text = f"the store has no summary yet of {count(len(unmerged), 'ended job')}: "
        text += some_of(unmerged)
        yield noted("queue", text, SWEEP)
    if damaged:
        text = f"these files are damaged, and were left out of reports: {some_of(damaged)}"
        yield noted("store", text, "Nothing reads them any more, so you may delete them.")


def _check_debts(owing: list[OpenRun]) -> Iterator[CheckResult]:
    if not owing:
        return
    jobs = [run.job_id for run in owing]
    text = (
        "report files, the totals in accounting or the call of on_summary are still due for "
        f"{count(len(jobs), 'job')} ({some_of(jobs)})"
    )
    with suppress(Failure, OSError):
        ledger = LedgerFile(owing[-1]).read()
        if ledger and ledger.problem:
            text += f": {ledger.problem}"
    yield noted("queue", text, SWEEP)
