"""From what a Prolog is told to the UUIDs of the job's GPUs: the right ones, or none."""

import os
import re
import stat
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.devices.amd.inventory import uuid_of_render_minor
from gpu_metrics.devices.nvidia import procfs
from gpu_metrics.errors import Failure, describe
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import HeldGpu, JobRun, Sharing, unidentified_gpu, whole_gpu
from gpu_metrics.schedulers.slurm.device_list import SlurmGpu, device_list
from gpu_metrics.schedulers.slurm.gres import JobGres, job_gres

_NVIDIA_UUID = re.compile(r"(GPU|MIG)-[\w/-]+")
_DRM_MAJOR = 226


class Binding(NamedTuple):
    gpus: list[HeldGpu]
    notes: list[str]


def bind(job: JobRun, node: str, environ: Mapping[str, str]) -> Binding:
    visible = environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    uuids = visible if all(map(_NVIDIA_UUID.fullmatch, visible)) else []
    positions = _positions(environ.get("SLURM_JOB_GPUS", ""))
    if not positions:
        if uuids:
            return Binding([whole_gpu(uuid) for uuid in uuids], [])
        return Binding([], ["Slurm did not tell the Prolog which GPUs the job has."])

    # Beside a slice's UUID, a whole card may have only its number.
    named = zip(positions, visible, strict=True) if len(visible) == len(positions) else ()
    uuid_at = {position: name for position, name in named if _NVIDIA_UUID.fullmatch(name)}
    # access() obeys the device cgroup, in which PrologFlags=RunInJob puts us, and wakes no GPU.
    files = list(map(str, procfs.device_files()))
    denied = {file for file in files if not os.access(file, os.R_OK)}
    try:
        listed = device_list(Path(environ["SLURM_CONF"]), node, keep=not denied)
        if not denied <= {file for gpu in listed for file in gpu["files"]}:
            raise Failure("inside the job's device cgroup, slurmd -G lists only some GPUs")
    except (Failure, OSError) as error:
        permitted = [file for file in files if file not in denied]
        if len(uuid_at) == len(positions):
            return Binding([whole_gpu(uuid) for uuid in uuids], [])
        if denied and len(permitted) == len(positions):
            return Binding([gpu_behind([file]) for file in permitted], [])
        return Binding([unidentified_gpu(describe(error)) for _ in positions], [])
    return _bind_listed(job, node, positions, uuid_at, listed)


def _positions(text: str) -> list[int]:
    return [int(word) for word in text.split(",")] if re.fullmatch(r"\d+(,\d+)*", text) else []


def _bind_listed(
    job: JobRun, node: str, positions: list[int], uuid_at: dict[int, str], listed: list[SlurmGpu]
) -> Binding:
    # The Prolog's variables omit all GPU Types but one, and don't tell a shard from a card.
    # Elsewhere the controller is left alone.
    has_types = len({gpu["type"] for gpu in listed}) > 1
    has_shares = any(gpu["shares"] for gpu in listed)
    gres = job_gres(job["id"]) if has_types or has_shares else None
    notes = []
    if gres and node in gres.by_node:
        positions = sorted({*positions, *gres.by_node[node].gpu_positions})
    elif has_types and not (gres and _could_be_all(gres, job, len(positions))):
        notes.append("If the job held GPUs of several Types here, only one Type was measured.")

    gpus = []
    for position in positions:
        if position in uuid_at:
            gpus.append(whole_gpu(uuid_at[position]))
        elif position < len(listed):
            gpus.append(gpu_behind(listed[position]["files"]))
        else:
            gpus.append(unidentified_gpu(f"slurmd -G lists no GPU at position {position}"))

    held = [listed[position] for position in positions if position < len(listed)]
    if gres is None and any(gpu["shares"] for gpu in held):
        doubt = "Slurm did not say whether the job had this GPU or a share of it"
        return Binding([unidentified_gpu(doubt) for _ in gpus], notes)
    if gres and (share := _share(gres, job, node, held)):
        for gpu in gpus:
            gpu["sharing"], gpu["fraction"] = share
    return Binding(gpus, notes)


def _could_be_all(gres: JobGres, job: JobRun, count_here: int) -> bool:
    """For a job that ended before we asked, when only its total is left."""
    return gres.whole_job.counts["gpu"] <= count_here * hostlist.count(job["nodes"])


def _share(
    gres: JobGres, job: JobRun, node: str, held: list[SlurmGpu]
) -> tuple[Sharing, float] | None:
    """How the job shares its GPUs, and its mean fraction of each."""
    kinds: tuple[Sharing, ...] = ("shard", "mps")
    for kind in kinds:
        if node in gres.by_node:
            units: float = gres.by_node[node].counts[kind]
        else:
            units = gres.whole_job.counts[kind] / hostlist.count(job["nodes"])
        all_units = sum(gpu["shares"].get(kind, 0) for gpu in held)
        if units and all_units:
            return kind, min(units / all_units, 1)
    return None


def gpu_behind(files: list[str]) -> HeldGpu:
    try:
        numbers = list(map(_device_numbers, files))
        if minors := [minor for major, minor in numbers if major == _DRM_MAJOR]:
            # Render nodes are numbered after the cards, which a site may list beside them.
            uuid = uuid_of_render_minor(max(minors))
        elif all(major != procfs.DEVICE_MAJOR for major, _ in numbers):
            raise Failure(f"{files[0]} is neither an NVIDIA nor an AMD GPU")
        elif len(files) > 1:
            uuid = _slice_behind(
                [minor for major, minor in numbers if major != procfs.DEVICE_MAJOR]
            )
        else:
            minor = numbers[0][1]
            uuid = _uuids_from_procfs().get(minor) or _uuids_from_nvml().get(minor)
    except (Failure, OSError) as error:
        return unidentified_gpu(describe(error))
    place = ",".join(files)
    return whole_gpu(uuid) if uuid else unidentified_gpu(f"the driver has no GPU at {place}")


def _device_numbers(file: str) -> tuple[int, int]:
    status = os.stat(file)
    if not stat.S_ISCHR(status.st_mode):
        raise Failure(f"{file} is not a device file")
    return os.major(status.st_rdev), os.minor(status.st_rdev)


def _slice_behind(capability_minors: list[int]) -> str | None:
    """Of a slice's two capability files, one names its compute instance."""
    slices = map(procfs.slice_of_capability, capability_minors)
    return _uuids_from_nvml().get(next(filter(None, slices), None))


_uuids_from_procfs = cache(procfs.uuids_by_minor)


@cache
def _uuids_from_nvml() -> dict[object, str]:
    """Cards by minor, and slices as `slice_of_capability` names them."""
    # Imported only now: it is slow to load, and the first reading is waiting.
    from gpu_metrics.devices.nvidia.inventory import list_cards

    uuids: dict[object, str] = {}
    for card in list_cards():
        if card and card.minor is not None:
            uuids[card.minor] = card.uuid
            for ids, uuid in zip(card.slice_ids, card.slice_uuids, strict=True):
                uuids[card.minor, ids[0], ids[1]] = uuid
    return uuids
