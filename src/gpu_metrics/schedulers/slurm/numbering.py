"""Where the numbers in a job's CUDA_VISIBLE_DEVICES lead, when no device cgroup holds the job.

Slurm puts its own positions there. A GPU runtime counts the GPUs that it can open, in an order of
its own. So a number can lead to another GPU than the one that Slurm gave.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.files import to_json, write_atomically
from gpu_metrics.base.waiting import wait_until
from gpu_metrics.devices.registry import vendor_of, vendors
from gpu_metrics.model import formats
from gpu_metrics.model.allocation import HeldGpu
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf, pairs_in
from gpu_metrics.schedulers.slurm.device_files import gpus_behind
from gpu_metrics.schedulers.slurm.device_list import DeviceList

# The first job since the node booted can begin before its launcher has bound it.
LAUNCHER_WAIT_S = 3


def constrains_devices(conf: SlurmConf) -> bool:
    plugins = conf.last("TaskPlugin")
    values = {
        key.lower(): value.lower()
        for line in conf.sibling_lines("cgroup.conf")
        for key, value in pairs_in(line)
    }
    is_asked = values.get("constraindevices") in ("yes", "true", "on", "up", "1")
    return is_asked and plugins is not None and "cgroup" in plugins.value


def numbers_in(environ: Mapping[str, str]) -> str:
    """Slurm may set the first vendor's variable for any GPU, so another vendor's own goes first."""
    values = (environ.get(vendor.visibility_variables[0]) for vendor in reversed(vendors()))
    return next(filter(None, values), "")


def misnumbered(listed: DeviceList) -> dict[str, str]:
    """By the UUID of each of Slurm's GPUs, the other one that its number leads to."""
    given = [gpu["uuid"] or "" for entry in listed.gpus for gpu in gpus_behind(entry["files"])]
    makers = set(map(vendor_of, given))
    if len(makers) != 1 or not (vendor := makers.pop()):
        return {}
    numbered = vendor.runtime_order(given)
    return {ours: theirs for ours, theirs in zip(given, numbered, strict=False) if ours != theirs}


def note_numbering(
    conf: SlurmConf, node: str, listed: DeviceList, gpus: list[HeldGpu]
) -> list[HeldGpu] | None:
    """The GPUs that the job's numbers lead to, if those are others. `run` gets to know too."""
    with suppress(Failure, OSError):
        if constrains_devices(conf):
            return None
        leads_to = misnumbered(listed)
        with suppress(OSError):
            record = {"schema": formats.GPU_NUMBERING.version, "leads_to": leads_to}
            write_atomically(_public_file(node), to_json(record), sync=False)
        numbered: list[HeldGpu] = [
            {**gpu, "uuid": leads_to.get(gpu["uuid"] or "", gpu["uuid"])} for gpu in gpus
        ]
        if {gpu["uuid"] for gpu in numbered} != {gpu["uuid"] for gpu in gpus}:
            return numbered
    return None


def given_by_slurm(numbered_uuids: list[str], environ: Mapping[str, str], hook: Path) -> list[str]:
    """For a command inside a job: the GPUs that Slurm meant by the numbers that lead to these."""
    numbers = numbers_in(environ)
    node, conf_file = environ.get("SLURMD_NODENAME"), environ.get("SLURM_CONF")
    if not (node and conf_file and re.fullmatch(r"[\d,]+", numbers) and hook.exists()):
        return numbered_uuids
    with suppress(Failure, OSError):
        if not constrains_devices(SlurmConf(Path(conf_file))):
            wait_until(_public_file(node).exists, clock.monotonic_s() + LAUNCHER_WAIT_S)
            leads_to = formats.GPU_NUMBERING.read(_public_file(node))["leads_to"]
            given = {theirs: ours for ours, theirs in leads_to.items()}
            return [given.get(uuid, uuid) for uuid in numbered_uuids]
    return numbered_uuids


def _public_file(node: str) -> Path:
    """Beside our own folder, which users cannot enter."""
    return Path(f"/run/gpu-metrics.{node}.json")
