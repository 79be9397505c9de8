"""Which job, pod or machine this process is in, and which GPUs are that one's."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base.text import readable
from gpu_metrics.devices.amd.inventory import Device
from gpu_metrics.devices.amd.visibility import visible
from gpu_metrics.devices.meter import GpuNow
from gpu_metrics.devices.nvidia.inventory import Card, visible_uuids

# In the order of detection, so Flux inside a Slurm job counts as Slurm.
_MARKS = {"slurm": "SLURM_JOB_ID", "flux": "FLUX_JOB_ID", "k8s": "KUBERNETES_SERVICE_HOST"}
_RUNTIME_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")
_SLURM_LISTS = ("SLURM_STEP_GPUS", "SLURM_JOB_GPUS", "GPU_DEVICE_ORDINAL")


class Environment(NamedTuple):
    orchestrator: str
    node: str
    job_id: str = ""
    task_rank: int = 0
    pod_name: str = ""
    namespace: str = ""
    partition: str = ""
    flux_uri: str = ""


def detect(name: str, environ: Mapping[str, str]) -> Environment:
    def text(*variables: str) -> str:
        return readable(next(filter(None, map(environ.get, variables)), ""))

    def rank(variable: str) -> int:
        return int(text(variable)) if re.fullmatch("[0-9]{1,9}", text(variable)) else 0

    host = readable(os.uname().nodename)
    if name == "auto":
        name = next((name for name, mark in _MARKS.items() if mark in environ), "standalone")
    if name == "slurm":
        node = text("SLURMD_NODENAME", "SLURM_NODENAME") or host
        job = Environment(name, node, text("SLURM_JOB_ID"), rank("SLURM_PROCID"))
        return job._replace(partition=text("SLURM_JOB_PARTITION"))
    if name == "flux":
        job = Environment(name, host, text("FLUX_JOB_ID"), rank("FLUX_TASK_RANK"))
        return job._replace(flux_uri=text("FLUX_URI"))
    if name == "standalone":
        return Environment(name, host)
    node = text("NODE_NAME") or host
    return Environment("k8s", node, pod_name=text("POD_NAME"), namespace=text("POD_NAMESPACE"))


def own_uuids(
    environment: Environment,
    environ: Mapping[str, str],
    cards: list[GpuNow],
    amd_devices: list[Device],
) -> list[str] | None:
    """Those that a program started here would use. None for all that this process can open."""
    if environment.orchestrator == "k8s":
        # A privileged container can open more than it was given.
        given = environ.get("NVIDIA_VISIBLE_DEVICES", "")
        environ = {"CUDA_VISIBLE_DEVICES": given} if given.startswith(("GPU-", "MIG-")) else {}
    elif environment.orchestrator == "slurm" and not environ.keys() & _RUNTIME_LISTS:
        given = next(filter(None, map(environ.get, _SLURM_LISTS)), "")
        # Slurm's ids count the whole node. Under a device cgroup, all that shows is the job's.
        if given and given.count(",") + 1 < len(cards):
            environ = {"CUDA_VISIBLE_DEVICES": given, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
    if environment.orchestrator == "standalone" or not environ.keys() & _RUNTIME_LISTS:
        return None
    uuids = visible_uuids(_as_cuda_lists(cards), environ)
    return uuids + [device.uuid for device in visible(amd_devices, environ)]


def _as_cuda_lists(cards: list[GpuNow]) -> list[Card | None]:
    nvidia = [card for card in cards if card.identity.vendor == "NVIDIA"]
    return [
        Card((0, 0, 0), uuid, None, card.identity.name, _slice_uuids(card), [])
        if (uuid := card.identity.uuid)
        else None
        for card in sorted(nvidia, key=lambda card: card.identity.bus_id or "")
    ]


def _slice_uuids(card: GpuNow) -> list[str]:
    return [piece.identity.uuid for piece in card.slices if piece.identity.uuid]
