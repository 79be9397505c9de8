"""Runs `slurmd -G`, which prints the node's GRES, where it can affect nothing.

Before it prints, it starts up as the daemon would. It rearranges cgroups, opens the log, writes in
the spool, tells every running step to reconfigure, and deletes auth/slurm's socket. So it gets a
/run of its own, with all else read-only, and a copy of the config in which those lead nowhere.
"""

import os
import re
import shutil
import tempfile
from pathlib import Path

from gpu_metrics.base import sealed
from gpu_metrics.base.child import in_child
from gpu_metrics.base.errors import Failure
from gpu_metrics.schedulers.slurm.client import commands
from gpu_metrics.schedulers.slurm.client.commands import SlurmError
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.node_state import NODE_FOLDER

TIMEOUT_S = 20
_OVERRIDDEN = re.compile(
    r'\b(Slurmd(SpoolDir|LogFile|Debug)|SlurmUser|GresTypes)\s*=\s*("[^"]*"|\S+)', re.IGNORECASE
)
_RUN = Path("/run")


def print_gres(conf: SlurmConf, node: str, kinds: list[str], node_line: str = "") -> str:
    """Only the plugins of `kinds` are loaded. `node_line` is for a node that slurm.conf lacks."""
    # Before 24.05 the plugin cannot be turned off, but the v1 one touches nothing as it loads.
    cgroup_plugin = "disabled" if commands.release("slurmd") >= (24, 5) else "cgroup/v1"
    lines = [_OVERRIDDEN.sub("", line) for line in conf.lines]
    # Root, because the site's directory service may be reached through the real /run.
    lines += [node_line, f"GresTypes={','.join(kinds)}", "SlurmUser=root", "SlurmdDebug=info"]

    def run_sealed(folder: Path) -> str:
        if sealed.leave_mount_namespace():
            sealed.seal(folder, _munge_sockets(conf))
            folder = _RUN
        private_conf = folder / "etc/slurm.conf"
        places = [f"SlurmdSpoolDir={folder}/spool", f"SlurmdLogFile={folder}/spool/log", ""]
        private_conf.write_bytes(os.fsencode("\n".join(lines + places)))
        environ = {
            "PATH": os.environ.get("PATH", os.defpath),
            "SLURM_CONF": str(private_conf),
            # With this, auth/slurm sets up no socket.
            "SLURM_CONFIG_FETCH": "1",
        }
        command = ("slurmd", "-G", "-N", node, "-f", str(private_conf))
        try:
            done = commands.run(*command, environ=environ, timeout_s=TIMEOUT_S)
        except SlurmError as error:
            # Its last line says only that it could not start.
            causes = re.findall(r"(?:error|fatal): (.*)", error.printed)[-4:]
            raise Failure(f"slurmd -G failed: {'; '.join(causes) or error}") from None
        return os.fsdecode(done.stderr + done.stdout)

    with tempfile.TemporaryDirectory(prefix="slurmd-G.", dir=NODE_FOLDER) as name:
        folder = Path(name)
        (folder / "spool").mkdir()
        _gather_siblings(conf, folder / "etc")
        (folder / "etc/cgroup.conf").write_text(f"CgroupPlugin={cgroup_plugin}\n")
        return str(in_child(lambda: run_sealed(folder), TIMEOUT_S + 1, "slurmd -G"))


def _munge_sockets(conf: SlurmConf) -> list[Path]:
    """Newer releases do not start until they have made a credential."""
    info = conf.last("AuthInfo")
    named = re.findall(r"/[^,]+", info.value) if info else []
    paths = {path.resolve() for path in (*map(Path, named), *_RUN.glob("munge/*"))}
    return [path for path in paths if path.is_relative_to(_RUN) and path.is_socket()]


def _gather_siblings(conf: SlurmConf, private: Path) -> None:
    """Slurm looks for its other files beside slurm.conf."""
    private.mkdir()
    if gres_lines := conf.sibling_lines("gres.conf"):
        (private / "gres.conf").write_bytes(os.fsencode("\n".join([*gres_lines, ""])))
    for sibling in conf.file.parent.iterdir():
        if sibling.name in ("slurm.conf", "cgroup.conf", "gres.conf"):
            continue
        target = sibling.resolve()
        if not target.is_relative_to(_RUN):
            (private / sibling.name).symlink_to(target)
        elif target.is_file():
            shutil.copy(target, private / sibling.name)
