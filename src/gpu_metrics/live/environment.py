"""Which job, pod or machine this process is in, and which GPUs are that one's."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base.text import readable
from gpu_metrics.devices.meter import GpuNow
from gpu_metrics.devices.registry import vendors
from gpu_metrics.devices.vendor import FoundGpu, Vendor

# In the order of detection, so Flux inside a Slurm job counts as Slurm.
_MARKS = {"slurm": "SLURM_JOB_ID", "flux": "FLUX_JOB_ID", "k8s": "KUBERNETES_SERVICE_HOST"}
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
    environment: Environment, environ: Mapping[str, str], cards: list[GpuNow]
) -> list[str] | None:
    """Those that a program started here would use. None for all that this process can open."""
    if environment.orchestrator == "standalone":
        return None
    environs = _runtime_environs(environment, environ, len(cards))
    if not any(map(_limits_gpus, environs.values())):
        return None
    uuids = []
    for vendor, its_environ in environs.items():
        own = [_as_found(card) for card in cards if card.identity.vendor == vendor.name]
        uuids += vendor.visible_uuids(own, its_environ)
    return uuids


def _runtime_environs(
    environment: Environment, environ: Mapping[str, str], card_count: int
) -> dict[Vendor, Mapping[str, str]]:
    """For each vendor, the environment in which its runtime would keep to what we were given."""
    if environment.orchestrator == "k8s":
        # A privileged container can open more than it was given.
        environ = {
            name: value
            for vendor in vendors()
            for name, value in vendor.variables_in_container(environ).items()
        }
    elif environment.orchestrator == "slurm" and not _limits_gpus(environ):
        given = next(filter(None, map(environ.get, _SLURM_LISTS)), "")
        # Slurm's ids count the whole node. Under a device cgroup, all that shows is the job's.
        if given and given.count(",") + 1 < card_count:
            return {vendor: vendor.variables_choosing(given) for vendor in vendors()}
    return dict.fromkeys(vendors(), environ)


def _limits_gpus(environ: Mapping[str, str]) -> bool:
    return any(name in environ for vendor in vendors() for name in vendor.visibility_variables)


def _as_found(card: GpuNow) -> FoundGpu | None:
    identity = card.identity
    slice_uuids = [piece.identity.uuid for piece in card.slices if piece.identity.uuid]
    if not identity.uuid:
        return None
    return FoundGpu(identity.uuid, identity.name, identity.bus_id, slice_uuids)
