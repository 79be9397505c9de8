"""Slurm's own list of this node's GPUs. SLURM_JOB_GPUS holds positions in it, and nothing else.

`slurmd -G` prints the list, but first starts up as a daemon would: it loads the cgroup plugin,
opens the log, writes in the spool and tells every running step to reconfigure. So it gets a
private copy of the config in which all of those lead nowhere.
"""

import os
import re
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

from gpu_metrics import __version__
from gpu_metrics.devices.nvidia import procfs
from gpu_metrics.errors import Failure
from gpu_metrics.files import SCHEMA, read_json, to_json, write_atomically
from gpu_metrics.schedulers.slurm import commands
from gpu_metrics.schedulers.slurm.conf import SlurmConf
from gpu_metrics.schedulers.slurm.node_state import NODE_FOLDER, locked

TIMEOUT_S = 20
_OVERRIDDEN = re.compile(r"\bSlurmd(SpoolDir|LogFile|Debug)\s*=\s*\S+", re.IGNORECASE)
_ROW = re.compile(r"Gres Name=(\w+) Type=(\S+) Count=(\d+) .*?File=(\S+)")


class SlurmGpu(TypedDict):
    type: str
    files: list[str]  # a MIG slice has several
    shares: dict[str, int]  # how many shards or MPS units it is split into


def device_list(conf_file: Path, node: str, *, keep: bool) -> list[SlurmGpu]:
    """Kept until a reboot, an upgrade, or a change of config or devices: it can take seconds."""
    conf = SlurmConf(conf_file)
    cache_file, fingerprint = NODE_FOLDER / f"devices.{node}.json", _fingerprint(conf)
    # Jobs that start together wait for one answer, and do not each ask.
    with locked(NODE_FOLDER, wait=True):
        with suppress(OSError, Failure):
            cached = read_json(cache_file)
            if cached["fingerprint"] == fingerprint:
                return list(cached["gpus"])
        gpus = parse_rows(_ask_slurmd(conf, node))
        if gpus and keep:
            record = {"schema": SCHEMA, "fingerprint": fingerprint, "gpus": gpus}
            write_atomically(cache_file, to_json(record), 0o600, sync=False)
    if not gpus:
        raise Failure(f"slurmd -G lists no GPU with a device file on {node}")
    return gpus


def parse_rows(printed: str) -> list[SlurmGpu]:
    rows = _ROW.findall(printed)
    gpus: list[SlurmGpu] = []
    for name, gpu_type, _, files in rows:
        if name == "gpu" and gpus and _continues(gpus[-1]["files"], files):
            gpus[-1]["files"].append(files)
        elif name == "gpu":
            shares = {
                kind: int(count)
                for kind, _, count, shared_files in rows
                if kind in ("shard", "mps") and shared_files == files and int(count)
            }
            gpus.append(SlurmGpu(type=gpu_type, files=files.split(","), shares=shares))
    return gpus


def _continues(files_so_far: list[str], file: str) -> bool:
    """Without AutoDetect, a GPU with MultipleFiles may get a row for each of them."""
    kinds = sorted(Path(name).name.rstrip("0123456789") for name in (*files_so_far, file))
    return "," not in file and ("/nvidia-caps/" in file or kinds == ["card", "renderD"])


def _fingerprint(conf: SlurmConf) -> int:
    gres_file = conf.file.with_name("gres.conf")
    devices = [*procfs.device_files(), *Path("/dev").glob("nvidia-caps/*")]
    devices += Path("/dev/dri").glob("renderD*")
    slices = Path("/proc/driver/nvidia/capabilities").glob("gpu*/mig/gi*/ci*")
    facts = [
        __version__,
        *conf.lines,
        *(SlurmConf(gres_file).lines if gres_file.exists() else ()),
        *sorted(map(str, (*devices, *slices))),
    ]
    return zlib.crc32(os.fsencode("\n".join(facts)))


def _ask_slurmd(conf: SlurmConf, node: str) -> str:
    # Before 24.05 the plugin cannot be turned off, but the v1 one touches nothing as it loads.
    plugin = "disabled" if commands.release("slurmd") >= (24, 5) else "cgroup/v1"
    with tempfile.TemporaryDirectory(prefix="slurmd-G.", dir=NODE_FOLDER) as folder:
        private, spool = Path(folder, "etc"), Path(folder, "spool")
        private.mkdir()
        spool.mkdir()
        lines = [_OVERRIDDEN.sub("", line) for line in conf.lines]
        lines += [f"SlurmdSpoolDir={spool}", f"SlurmdLogFile={spool}/log", "SlurmdDebug=info", ""]
        (private / "slurm.conf").write_bytes(os.fsencode("\n".join(lines)))
        (private / "cgroup.conf").write_text(f"CgroupPlugin={plugin}\n")
        for sibling in conf.file.parent.iterdir():
            with suppress(FileExistsError):
                (private / sibling.name).symlink_to(sibling)
        private_conf = str(private / "slurm.conf")
        environ = {"PATH": os.environ.get("PATH", os.defpath), "SLURM_CONF": private_conf}
        command = ("slurmd", "-G", "-N", node, "-f", private_conf)
        done = commands.run(*command, environ=environ, timeout_s=TIMEOUT_S)
    return os.fsdecode(done.stderr + done.stdout)
