"""The wrapper round the site's MailProg: which program it hands on to, and Slurm's edit."""

import grp
import os
import pwd
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.admin.install.files import Instruction, staged
from gpu_metrics.base.errors import Failure
from gpu_metrics.config.settings import EVERYONE, Settings
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.installed import script_text
from gpu_metrics.schedulers.slurm.paths import MAIL

OFFER = (
    "Slurm's mail at the end of a GPU job can carry the verdict and the advice. To set that up, "
    "run `gpu-metrics install slurm --mail` on each host that runs slurmctld."
)
SPOOLS = (
    "slurm-mail builds each mail from its own templates and takes no text from us, so the mail "
    "wrapper would only delay it. Its mails can show our totals, as the job's Admin Comment."
)
_SIGN_OF_A_COPY = "gpu_metrics.schedulers.slurm.mail"
# Slurm's smail gives no standard input to the program on this line, but the output of seff.
_SMAILS_PROGRAM = re.compile(r"(?ms)^MAIL=(/\S+)$.*\$SEFF\b.*\| *\$MAIL\b")


class MailChoice(NamedTuple):
    is_wanted: bool = False
    program: Path | None = None  # as the administrator named it


class MailPlan(NamedTuple):
    program: Path | None  # that the wrapper hands on to; None for no wrapper
    edits: list[Instruction]


def plan_mail(
    conf: SlurmConf | None, root: Path, choice: MailChoice, warnings: list[str]
) -> MailPlan:
    """A wrapper that is there is kept up to date, whether or not it is asked for again."""
    if not choice.is_wanted:
        return MailPlan(wrapped_program(root), [])
    if conf is None:
        raise Failure("cannot tell which mail program Slurm runs now; give --slurm-conf")
    present = mail_prog(conf, root)
    is_in_use = runs_wrapper(staged(root, present)) or present == MAIL
    smail = _SMAILS_PROGRAM.search(script_text(staged(root, present)))
    if choice.program:
        program = choice.program
    elif is_in_use:
        program = _program_behind(present, root)
    elif is_slurm_mail(present):
        warnings.append(f"The mail wrapper was not written. {SPOOLS}")
        return MailPlan(wrapped_program(root), [])
    else:
        program = Path(smail[1]) if smail else present
    if program == MAIL or runs_wrapper(staged(root, program)):
        raise Failure(f"{program} runs our mail wrapper, so the wrapper cannot hand on to it")
    if "=" in str(program) or not str(program).isprintable():
        raise Failure(f"a mail program's path must be printable and have no '=', unlike {program}")
    if not os.access(staged(root, program), os.X_OK):
        warnings.append(f"This host has no program {program}, so it can send none of Slurm's mail.")
    return MailPlan(program, [] if is_in_use else list(_edits(conf, present, bool(smail))))


def mail_prog(conf: SlurmConf, root: Path) -> Path:
    """The program that Slurm's files have it run."""
    if named := conf.last("MailProg"):
        return conf.file.parent / named.value
    usual, other = Path("/bin/mail"), Path("/usr/bin/mail")
    return other if staged(root, other).exists() and not staged(root, usual).exists() else usual


def wrapped_program(root: Path) -> Path | None:
    """The installed wrapper is the one place that remembers the site's own program."""
    line = re.search(r"(?m)^program=(.+)", script_text(staged(root, MAIL)))
    return Path(shlex.split(line[1])[0]) if line else None


def runs_wrapper(program: Path) -> bool:
    """Whether it is our wrapper, a link to it, a copy of it, or a script that calls it."""
    text = script_text(program)
    is_named = re.search(rf"{MAIL}(?![\w.-])", text) is not None
    return program.resolve() == MAIL.resolve() or is_named or _SIGN_OF_A_COPY in text


def is_slurm_mail(program: Path) -> bool:
    return program.name.startswith("slurm-spool-mail")


def slurm_user(conf: SlurmConf) -> str:
    named = conf.last("SlurmUser")
    return named.value if named else "root"


def how_to_open_store(user: str, settings: Settings) -> str | None:
    """None if that account may read every job. Raises KeyError if this host does not know it."""
    account = pwd.getpwnam(user)
    if account.pw_uid == 0 or user == settings.store_user or settings.readers == EVERYONE:
        return None
    if settings.readers:
        with suppress(KeyError):
            if grp.getgrnam(settings.readers).gr_gid in os.getgrouplist(user, account.pw_gid):
                return None
        return f"Add {user} to the group {settings.readers}, and restart slurmctld."
    return (
        f"In {settings.file} on every host, set `readers` to a group that has only {user} and "
        "others who may read every job. Then run `gpu-metrics sweep`."
    )


def access_warnings(conf: SlurmConf, settings: Settings) -> Iterator[str]:
    user = slurm_user(conf)
    with suppress(KeyError):
        if remedy := how_to_open_store(user, settings):
            yield (
                f"Slurm sends its mail as {user}, who may not read the store. So mails will have "
                f"a job's totals, and no advice. {remedy}"
            )


def _program_behind(present: Path, root: Path) -> Path:
    if program := wrapped_program(root):
        return program
    raise Failure(
        f"Slurm's MailProg, {present}, needs a mail wrapper that this host lacks; "
        "name the site's own mail program with --mail-program"
    )


def _edits(conf: SlurmConf, present: Path, is_smail: bool) -> Iterator[Instruction]:
    program = MAIL
    if is_smail:
        program = conf.file.with_name("smail-gpu-metrics")
        source, copy = shlex.quote(str(present)), shlex.quote(str(program))
        yield Instruction(
            "On each host that runs slurmctld, make a copy of smail that mails through our wrapper",
            f"sed 's|^MAIL=.*|MAIL={MAIL}|' {source} >{copy} && chmod 755 {copy}",
        )
    named = conf.last("MailProg")
    where = f"In {named.file}, change MailProg to" if named else f"In {conf.file}, add"
    yield Instruction(where, f"MailProg={program}")
