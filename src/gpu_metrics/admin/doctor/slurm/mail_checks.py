"""Doctor's checks of the wrapper round MailProg. Only a host that runs slurmctld needs it."""

import os
import pwd
import socket
import stat
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.admin.install.slurm import mail
from gpu_metrics.config.settings import Settings
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.paths import MAIL

TIMEOUT_S = 20
_HERE = Path("/")
_INSTALL = "Run `gpu-metrics install slurm --mail`, and make the edits that it prints."
_ENTER_EACH_FOLDER = (
    'cd "$1" && for at in */[0-9]*; do [ ! -d "$at" ] || [ -x "$at" ] || exit; done'
)
_NO_ADVICE = "so mails have a job's totals at most, and no advice"


def check_mail(conf: SlurmConf, settings: Settings) -> Iterator[CheckResult]:
    if not _is_controller(conf):
        return
    present, program = mail.mail_prog(conf, _HERE), mail.wrapped_program(_HERE)
    if not mail.runs_wrapper(present):
        if program:
            yield noted("mail", f"Slurm's MailProg does not run {MAIL}", _INSTALL)
    elif program is None:
        remedy = "Run `gpu-metrics install slurm --mail-program FILE` with your mail program."
        yield failed("mail", f"{MAIL} is missing, so Slurm's mail is lost", remedy)
    elif not os.access(program, os.X_OK):
        text = f"{MAIL} hands on to {program}, which cannot be run, so Slurm's mail is lost"
        remedy = "Install it, or give `gpu-metrics install slurm` another with --mail-program."
        yield failed("mail", text, remedy)
    else:
        yield passed("mail", f"Slurm's mail goes through {MAIL} to {program}")
        yield _check_account(mail.slurm_user(conf), settings)


def _is_controller(conf: SlurmConf) -> bool:
    keys = ("SlurmctldHost", "ControlMachine", "BackupController")
    hosts = [host for key in keys for one in conf.all(key) for host in one.value.split(",")]
    here = socket.gethostname().partition(".")[0]
    return here in (host.partition("(")[0].partition(".")[0] for host in hosts)


def _check_account(user: str, settings: Settings) -> CheckResult:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        return noted("mail", f"this host has no account {user}, which is SlurmUser", None)
    if os.geteuid() not in (0, account.pw_uid):
        return noted("mail", f"what {user} can read is not checked", "Run this as root.")
    if not _succeeds_as(account, sys.executable, "-I", "-c", "import gpu_metrics.query.mailed"):
        text = f"{user} cannot run gpu-metrics, so mails go without the verdict"
        return failed("mail", text, f"Let that account read {sys.prefix}.")
    locks = Path(f"/tmp/gpu-metrics-mail.{account.pw_uid}")
    if os.path.lexists(locks) and not _is_private_folder(locks, account.pw_uid):
        text = f"{locks} is not a private folder of {user}, so mails go without the verdict"
        return failed("mail", text, "Remove it.")
    if remedy := mail.how_to_open_store(user, settings):
        return noted("mail", f"{user} may not read the store, {_NO_ADVICE}", remedy)
    # In a child, which a store that hangs cannot hold for ever.
    if not _succeeds_as(account, "/bin/sh", "-c", _ENTER_EACH_FOLDER, "sh", str(settings.store)):
        remedy = "Mount it on this host, and run `gpu-metrics sweep` to apply `readers`."
        return noted("mail", f"{user} cannot read all of {settings.store}, {_NO_ADVICE}", remedy)
    return passed("mail", f"{user}, who sends it, can read the store")


def _is_private_folder(path: Path, uid: int) -> bool:
    status = path.lstat()
    return status.st_uid == uid and status.st_mode == stat.S_IFDIR | 0o700


def _succeeds_as(account: pwd.struct_passwd, *command: str) -> bool:
    """With the groups that slurmctld takes when it starts."""
    is_root = os.geteuid() == 0
    try:
        done = subprocess.run(
            command,
            user=account.pw_uid if is_root else None,
            group=account.pw_gid if is_root else None,
            extra_groups=os.getgrouplist(account.pw_name, account.pw_gid) if is_root else None,
            cwd="/",
            env={},
            capture_output=True,
            timeout=TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
