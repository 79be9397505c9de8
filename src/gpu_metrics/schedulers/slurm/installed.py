"""Where this host's Slurm lives, found with no daemon running."""

import os
import re
import shlex
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.paths import DETACHED, PROLOG

_CONF_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/run/slurm/conf")
_MAX_SCRIPT_BYTES = 1 << 20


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
    file = find_conf(find_prefix())
    named = SlurmConf(file).last("ClusterName") if file else None
    return named.value.lower() if named else commands.cluster_name()


def find_prefix() -> Path:
    program = shutil.which("scontrol") or shutil.which("slurmd") or "/usr/bin/scontrol"
    return Path(program).resolve().parent.parent


def usual_confs(prefix: Path) -> list[Path]:
    return [Path(folder, "slurm.conf") for folder in (prefix / "etc", *_CONF_FOLDERS)]


def find_conf(prefix: Path, preferred: Iterable[Path] = ()) -> Path | None:
    named = [Path(name)] if (name := os.environ.get("SLURM_CONF")) else []
    candidates = [*named, *preferred, *usual_confs(prefix)]
    return next((file for file in candidates if file.is_file()), None)


def script_text(script: Path) -> str:
    """Without comment lines; empty if it cannot be read."""
    with suppress(OSError), script.open("rb") as file:
        return re.sub(r"(?m)^\s*#(?!!).*", "", os.fsdecode(file.read(_MAX_SCRIPT_BYTES)))
    return ""
