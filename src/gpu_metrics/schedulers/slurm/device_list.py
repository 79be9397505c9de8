"""Slurm's own list of this node's GPUs. SLURM_JOB_GPUS holds positions in it, and nothing else."""

import os
import re
import zlib
from contextlib import suppress
from typing import NamedTuple, TypedDict

from gpu_metrics import __version__
from gpu_metrics.base import proc
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.base.locks import locked
from gpu_metrics.devices.registry import vendors
from gpu_metrics.model import formats, hostlist
from gpu_metrics.model.allocation import Sharing
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.node_gres import configured_gres, counts_in, registered_gres
from gpu_metrics.schedulers.slurm.node_state import NODE_FOLDER
from gpu_metrics.schedulers.slurm.slurmd_g import print_gres

SHARE_KINDS: tuple[Sharing, ...] = ("shard", "mps")
_ROW = re.compile(r"Gres Name=(\w+) Type=(\S+) Count=(\d+) .*?File=(\S+)")


class SlurmGpu(TypedDict):
    type: str
    files: list[str]  # several under MultipleFiles, or for a MIG slice


class SharedGpu(TypedDict):
    files: list[str]
    units: int  # how many shards or MPS units it is split into


class DeviceList(NamedTuple):
    gpus: list[SlurmGpu]
    # By kind of share. The positions of a job that holds shares are in this list instead.
    shared: dict[str, list[SharedGpu]]


def device_list(conf: SlurmConf, node: str, *, keep: bool) -> DeviceList:
    """Kept until a reboot, an upgrade, or a change of config or devices: it can take seconds."""
    cache_file, gres = NODE_FOLDER / f"devices.{node}.list.json", configured_gres(conf, node)
    # Jobs that start together wait for one answer, and do not each ask.
    with locked(NODE_FOLDER, wait=True):
        fingerprint = _fingerprint(conf, is_dynamic=gres is None)
        with suppress(OSError, Failure):
            cached = formats.DEVICE_LIST.read(cache_file)
            if cached["fingerprint"] == fingerprint:
                return DeviceList(cached["gpus"], cached["shared"])
        listed = _ask_slurmd(conf, node, gres)
        if keep:
            record = {
                "schema": formats.DEVICE_LIST.version,
                "fingerprint": fingerprint,
                **listed._asdict(),
            }
            write_atomically(cache_file, to_json(record), 0o600, sync=False)
    return listed


def _ask_slurmd(conf: SlurmConf, node: str, gres: str | None) -> DeviceList:
    node_line = ""
    if gres is None:
        gres = registered_gres(node)
        node_line = f"NodeName={node} CPUs={os.cpu_count()} Gres={gres}"
    counts = counts_in(gres)
    # Apart, because in older releases the plugins for shares split a GPU's row by its files.
    gpus = parse_gpus(print_gres(conf, node, ["gpu"], node_line))
    if not gpus:
        raise Failure(f"slurmd -G lists no GPU with a device file on {node}")
    if len(gpus) != counts["gpu"]:
        raise Failure(
            f"Slurm counts {counts['gpu']} GPUs on {node} and slurmd -G lists {len(gpus)}, "
            "so their numbers are in doubt"
        )
    shared: dict[str, list[SharedGpu]] = {
        kind: parse_shared(print_gres(conf, node, ["gpu", kind], node_line), kind)
        for kind in SHARE_KINDS
        if counts[kind]
    }
    return DeviceList(gpus, shared)


def parse_gpus(printed: str) -> list[SlurmGpu]:
    """As Slurm numbers them: each file of a File= in turn, and a MultipleFiles= as one."""
    gpus = []
    for kind, gpu_type, count, file_list in _ROW.findall(printed):
        if kind != "gpu":
            continue
        files = hostlist.expand(file_list)
        if int(count) == 1:
            gpus.append(SlurmGpu(type=gpu_type, files=files))
        elif int(count) == len(files):
            gpus += (SlurmGpu(type=gpu_type, files=[file]) for file in files)
        else:
            raise Failure(f"slurmd -G counts {count} GPUs in {file_list}")
    return gpus


def parse_shared(printed: str, kind: str) -> list[SharedGpu]:
    """A GPU that is not shared has a row too, of no units."""
    return [
        SharedGpu(files=hostlist.expand(file_list), units=int(count))
        for name, _, count, file_list in _ROW.findall(printed)
        if name == kind
    ]


def _fingerprint(conf: SlurmConf, *, is_dynamic: bool) -> int:
    facts = [
        __version__,
        *conf.lines,
        *conf.sibling_lines("gres.conf"),
        *sorted(str(file) for vendor in vendors() for file in vendor.layout_files()),
        # A dynamic node's Gres= is among slurmd's arguments.
        *(_slurmd_pids() if is_dynamic else ()),
    ]
    return zlib.crc32(os.fsencode("\n".join(facts)))


def _slurmd_pids() -> list[str]:
    return [
        str(pid) for pid in proc.pids() if (stat := proc.stat_of(pid)) and stat.name == "slurmd"
    ]
