"""What this site's Slurm is and where it lives, found with no daemon running."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.admin.install.files import staged
from gpu_metrics.base.errors import Failure
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import Setting, SlurmConf
from gpu_metrics.schedulers.slurm.paths import DETACHED, EPILOG, PROLOG

_CONF_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")
_SCRIPT_KEYS = ("Prolog", "Epilog", "PrologSlurmctld", "EpilogSlurmctld", "MailProg")
_MAX_SCRIPT_BYTES = 1 << 20
# The second of each is in the hooks of earlier releases.
_SIGNS_OF_A_COPY = {
    PROLOG: ('"$detached" "$task"', "gpu_metrics.schedulers.slurm.launcher"),
    EPILOG: ('"$detached" finish', "gpu_metrics.schedulers.slurm.finisher"),
}


class Site(NamedTuple):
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
        return self.conf is not None and self.conf.file not in _usual_confs(self.prefix)

    def in_force(self, key: str) -> list[Setting]:
        settings = self.conf.all(key) if self.conf else []
        return settings if self.runs_several_lines else settings[-1:]


def find_site(root: Path, prefix: Path | None, conf_file: Path | None) -> Site:
    prefix = prefix or _find_prefix()
    conf_file = conf_file or _find_conf(root, prefix)
    if conf_file and not conf_file.is_file():
        raise Failure(f"{conf_file} is not a file; --slurm-conf names the site's slurm.conf")
    return Site(prefix, SlurmConf(conf_file) if conf_file else None, _release(prefix, conf_file))


def use_installed_slurm() -> None:
    """Lets this process find the Slurm that the hooks use, wherever its caller's PATH leads."""
    # The Prolog has that line if `install slurm` has not been run since an upgrade.
    found = re.search(r"(?m)^slurm_path=(.*)", script_text(DETACHED) + script_text(PROLOG))
    if found and not shutil.which("scontrol"):
        os.environ["PATH"] = ":".join([*shlex.split(found[1]), *os.get_exec_path()])
    # The timer may name a file that only the installing host has. Slurm would wait a minute for it.
    if not os.path.exists(os.environ.get("SLURM_CONF", "/")):
        del os.environ["SLURM_CONF"]


def local_cluster() -> str:
    """From slurm.conf where there is one, so that a timer on every node spares the controller."""
    file = _find_conf(Path("/"), _find_prefix())
    named = SlurmConf(file).last("ClusterName") if file else None
    return named.value.lower() if named else commands.cluster_name()


def _find_prefix() -> Path:
    program = shutil.which("scontrol") or shutil.which("slurmd") or "/usr/bin/scontrol"
    return Path(program).resolve().parent.parent


def _usual_confs(prefix: Path) -> list[Path]:
    return [Path(folder, "slurm.conf") for folder in (prefix / "etc", *_CONF_FOLDERS)]


def _find_conf(root: Path, prefix: Path) -> Path | None:
    usual = _usual_confs(prefix)
    named = [Path(name)] if (name := os.environ.get("SLURM_CONF")) else []
    candidates = [*named, *(staged(root, file) for file in usual), *usual]
    return next((file for file in candidates if file.is_file()), None)


def script_text(script: Path) -> str:
    """Without comment lines; empty if it cannot be read."""
    with suppress(OSError), script.open("rb") as file:
        return re.sub(r"(?m)^\s*#(?!!).*", "", os.fsdecode(file.read(_MAX_SCRIPT_BYTES)))
    return ""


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
