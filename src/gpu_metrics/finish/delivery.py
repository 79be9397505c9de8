"""Report files for the job's owner. Root opens no path that a user chose."""

import ctypes
import os
import pwd
import stat
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base import proc
from gpu_metrics.base.child import ChildDied, in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import atomic_file
from gpu_metrics.config.settings import Settings
from gpu_metrics.finish.outcome import Outcome
from gpu_metrics.model.allocation import JobRun
from gpu_metrics.model.summary import Job
from gpu_metrics.report.render import render_in_pieces
from gpu_metrics.sampler.login import Login

REPORT_MODE = 0o640
TIMEOUT_S = 20
# The JSON is made as it is written, which for a wide job takes longer.
GPUS_PER_S = 1000
# Sites kill the processes of a user whose job has ended, and may hit ours.
ATTEMPTS = 3
# For etc/nhc.conf. An exemption for Python's own path would cover every `python` on the node.
WRITER_NAME = b"gpu-metrics-writer"


class Owner(NamedTuple):
    """As whom, and where, a run's report files are written. Never on the store's word alone."""

    job: JobRun
    login: Login | None = None  # if its sampler saw a task
    has_stopgap_report: bool = False  # one that was written without the store, and so in no ledger

    def report_folder(self) -> Path:
        chosen = self.job["report_dir"] or ""
        if not chosen.startswith("~"):
            return Path(chosen)
        if not (self.login and self.login.home):
            raise Failure(f"{chosen}: this node does not know the home of {self.job['user']}")
        return Path(self.login.home + chosen[1:])


def write_reports(
    outcome: Outcome, settings: Settings, folder: Path, names_by_format: Mapping[str, str]
) -> None:
    _write_files(folder, _rendered(outcome, settings, names_by_format))


def report_names(job: Job, *, is_requeued: bool = False) -> dict[str, str]:
    stem = f"gpu-metrics-{job['display_id']}"
    if is_requeued or job["state"] == "REQUEUED":
        # The plain name belongs to the job's last run.
        stem += f".restart{job['restart']}"
    return {"text": f"{stem}.txt", "json": f"{stem}.json", "html": f"{stem}.html"}


def deliver_reports(
    outcome: Outcome, settings: Settings, owner: Owner, *, is_requeued: bool
) -> list[str]:
    """Returns the names under which something other than a plain file was replaced."""
    names = report_names(outcome.summary["job"], is_requeued=is_requeued)
    files = _rendered(outcome, settings, names)
    job, folder, array_id = owner.job, owner.report_folder(), outcome.summary["job"]["array_id"]
    if array_id and job["array_folder"]:
        folder /= f"gpu-metrics-{array_id}"
    groups = owner.login.groups if owner.login else _groups(job["uid"], job["gid"])

    def write() -> list[str]:
        _become(job["uid"], job["gid"], groups)
        work_dir = job["work_dir"]
        if work_dir and folder.is_relative_to(work_dir):
            os.stat(work_dir)
        odd = [name for name in files if _is_odd(folder / name)]
        _write_files(folder, files)
        return odd

    timeout_s = TIMEOUT_S + len(outcome.summary["gpus"]) // GPUS_PER_S
    for _ in range(ATTEMPTS):
        with suppress(ChildDied):
            return list(in_child(write, timeout_s, folder))
    raise Failure(f"{folder}: the process that wrote the report there was killed")


def _rendered(
    outcome: Outcome, settings: Settings, names_by_format: Mapping[str, str]
) -> dict[str, Iterable[bytes]]:
    return {
        name: render_in_pieces(form, *outcome, settings) for form, name in names_by_format.items()
    }


def _write_files(folder: Path, files: dict[str, Iterable[bytes]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, pieces in files.items():
        with atomic_file(folder / name, REPORT_MODE) as file:
            file.writelines(pieces)


def _is_odd(path: Path) -> bool:
    return os.path.lexists(path) and not stat.S_ISREG(path.lstat().st_mode)


def _groups(uid: int, gid: int) -> list[int]:
    try:
        return os.getgrouplist(pwd.getpwuid(uid).pw_name, gid)
    except KeyError:
        return [gid]


def _become(uid: int, gid: int, groups: list[int]) -> None:
    _show_in_ps_as(WRITER_NAME)
    if os.geteuid() == 0:
        os.setgroups(groups)
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, uid)
    os.umask(0o777 & ~(REPORT_MODE | 0o110))


def _show_in_ps_as(name: bytes) -> None:
    """Overwrites our arguments."""
    own = proc.stat_of("self")
    place = own.argument_addresses if own else range(0)
    if len(place) > len(name):
        ctypes.memmove(place.start, name.ljust(len(place), b"\0"), len(place))
