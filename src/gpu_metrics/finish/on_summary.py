"""Runs the site's own command with a finished summary."""

import os
import pwd
import signal
import subprocess
import tempfile
from pathlib import Path

from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json
from gpu_metrics.config.settings import Settings
from gpu_metrics.model.summary import JobSummary

TIMEOUT_S = 30
_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def run_site_command(
    settings: Settings, summary: JobSummary, report: Path, replaces: str | None
) -> None:
    """`replaces` is the revision of this run that the command got before."""
    command = settings.on_summary or ()
    account = pwd.getpwuid(settings.store_spec()["owner_uid"])
    environ = {
        "PATH": _PATH,
        "LANG": "C.UTF-8",
        "HOME": account.pw_dir,
        "USER": account.pw_name,
        "GPU_METRICS_REPORT": str(report),
        "GPU_METRICS_REPLACES": replaces or "",
    }
    # Files, not pipes, which a command that reads nothing or leaves a child behind would block.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as errors:
        for file in (given, errors):
            # A script may open them anew, as /dev/stdin and /dev/stderr.
            os.fchown(file.fileno(), account.pw_uid, account.pw_gid)
        given.write(to_json(summary) + b"\n")
        given.seek(0)
        # Flux's housekeeping may run as store_user already.
        is_root = os.geteuid() == 0
        process = subprocess.Popen(
            command,
            stdin=given,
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
            raise Failure(f"{command[0]} exited with {status}: {last_line}".removesuffix(": "))
