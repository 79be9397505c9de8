"""What this site's Slurm is and where it lives, found with no daemon running."""

import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.admin.install.files import staged
from gpu_metrics.base.errors import Failure
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import Setting, SlurmConf
from gpu_metrics.schedulers.slurm.installed import (
    find_conf,
    find_prefix,
    script_text,
    usual_confs,
)
from gpu_metrics.schedulers.slurm.paths import EPILOG, PROLOG

_SCRIPT_KEYS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld", "MailProg")
# The second of each is in the hooks of earlier releases.
_SIGNS_OF_A_COPY = {
    PROLOG: ('"$detached" "$task"', "gpu_metrics.schedulers.slurm.launcher"),
    EPILOG: ('"$detached" finish', "gpu_metrics.schedulers.slurm.finisher"),
}


class SlurmSite(NamedTuple):
    prefix: Path
    conf: SlurmConf | None
    release: tuple[int, int] | None

    @property
    def runs_several_lines(self) -> bool:
        """Before 24.05 only the last Prolog= or Epilog= line counts."""
        return self.release is not None and self.release >= (24, 5)

    @property
    def is_conf_unusual(self) -> bool:
        """Whether Slurm's commands may need to be told where it is."""
        return self.conf is not None and self.conf.file not in usual_confs(self.prefix)

    def in_force(self, key: str) -> list[Setting]:
        settings = self.conf.all(key) if self.conf else []
        return settings if self.runs_several_lines else settings[-1:]


def find_site(root: Path, prefix: Path | None, conf_file: Path | None) -> SlurmSite:
    prefix = prefix or find_prefix()
    conf_file = conf_file or find_conf(prefix, (staged(root, file) for file in usual_confs(prefix)))
    if conf_file and not conf_file.is_file():
        raise Failure(f"{conf_file} is not a file; --slurm-conf names the site's slurm.conf")
    return SlurmSite(
        prefix, SlurmConf(conf_file) if conf_file else None, _release(prefix, conf_file)
    )


def runs_hook(script: Path, hook: Path) -> bool:
    """Whether a script is our hook, a link to it, a copy of it, or calls it."""
    if script.resolve() == hook.resolve():
        return True
    text = script_text(script)
    return str(hook) in text or any(sign in text for sign in _SIGNS_OF_A_COPY[hook])


def scripts_naming_hooks(conf: SlurmConf, key: str, pattern: str) -> list[Path]:
    hook = PROLOG if key == "Prolog" else EPILOG
    return [script for script in {*conf.matches(pattern), Path(pattern)} if runs_hook(script, hook)]


def comment_writer(conf: SlurmConf, field: str) -> Path | None:
    """A script of the site's that seems to write that field of the record."""
    pattern = "admin_?comment|jobstats" if field == "AdminComment" else "system_?comment"
    scripts = [script for key in _SCRIPT_KEYS for script in conf.scripts(key)]
    for script in (*scripts, conf.file.with_name("job_submit.lua")):
        if re.search(pattern, script_text(script), re.IGNORECASE):
            return script
    return None


def _release(prefix: Path, conf_file: Path | None) -> tuple[int, int] | None:
    # The daemons answer -V at once. A client with no config would first search DNS for one.
    programs = ["sbin/slurmd", "sbin/slurmctld", *(["bin/scontrol"] if conf_file else [])]
    for program in programs:
        with suppress(SlurmError):
            return commands.release(str(prefix / program))
    return None
