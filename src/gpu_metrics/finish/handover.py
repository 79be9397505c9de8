"""Runs the site's own command with each finished summary.

A mark in the run's open_run outlasts a failure, so that a later sweep tries again.
"""

import os
import pwd
import signal
import subprocess
import tempfile

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.summary import JobFacts, from_rfc3339
from gpu_metrics.store.archive import ArchivedRun, archived_run_of, archived_runs
from gpu_metrics.store.open_runs import OpenRun

UNSENT = "unsent"
TIMEOUT_S = 30
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def note_if_news(
    open_run: OpenRun, parts: list[NodePart], facts: JobFacts, settings: Settings
) -> None:
    """Before the run is stored. Merging the same parts again is no news; a late node's part is."""
    if not settings.on_summary:
        return
    earlier = archived_run_of(open_run.user, parts[0], facts.submit)
    if earlier is None or any(
        part["node"] in earlier.summary["nodes"]["missing"]
        or (part["final"] and part["node"] in earlier.summary["nodes"]["partial"])
        for part in parts
    ):
        open_run.mark(UNSENT)


def hand_over(open_run: OpenRun, settings: Settings) -> str | None:
    """Under the run's claim. Returns the problem, if there was one."""
    if not open_run.has(UNSENT):
        return None
    runs = archived_runs(open_run.user, open_run.job_id)
    runs = [run for run in runs if run.summary["job"]["restart"] == open_run.restart]
    if runs and settings.on_summary:
        newest = max(runs, key=lambda run: from_rfc3339(run.summary["job"]["start"]))
        try:
            _run(settings.on_summary, newest, pwd.getpwuid(settings.store_spec()["owner_uid"]))
        except (Failure, OSError) as error:
            return f"on_summary failed: {describe(error)}"
    open_run.remove([UNSENT])
    return None


def _run(command: tuple[str, ...], run: ArchivedRun, account: pwd.struct_passwd) -> None:
    environ = {
        "PATH": _PATH,
        "LANG": "C.UTF-8",
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "GPU_METRICS_REPORT": str(run.path / "report.txt"),
    }
    # Files, not pipes, which a command that reads nothing or leaves a child behind would block.
    with tempfile.TemporaryFile() as summary, tempfile.TemporaryFile() as errors:
        for file in (summary, errors):
            # A script may open them anew, as /dev/stdin and /dev/stderr.
            os.fchown(file.fileno(), account.pw_uid, account.pw_gid)
        summary.write(to_json(run.summary) + b"\n")
        summary.seek(0)
        # Flux's housekeeping may run as store_user already.
        is_root = os.geteuid() == 0
        process = subprocess.Popen(
            command,
            stdin=summary,
            stdout=subprocess.DEVNULL,
            stderr=errors,
            env=environ,
            cwd="/",
            user=account.pw_uid,
            group=account.pw_gid,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if is_root else None,
            umask=0o027,
            start_new_session=True,
        )
        try:
            status = process.wait(TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise Failure(f"{command[0]} was killed after {TIMEOUT_S} s") from None
        finally:
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        if status:
            errors.seek(max(errors.seek(0, os.SEEK_END) - 300, 0))
            last_line = os.fsdecode(errors.read()).strip().rpartition("\n")[2]
            raise Failure(f"{command[0]} exited with {status}" + (last_line and f": {last_line}"))
