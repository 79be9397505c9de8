"""From what a hook is told to the UUIDs of the job's GPUs: the right ones, or none."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.devices.numbering import numbered
from gpu_metrics.devices.registry import vendors
from gpu_metrics.devices.vendor import Vendor
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import HeldGpu, JobRun, Sharing, unidentified_gpu
from gpu_metrics.schedulers.slurm.client.conf import SlurmConf
from gpu_metrics.schedulers.slurm.client.gres import Gres, JobGres, job_gres
from gpu_metrics.schedulers.slurm.device_files import gpu_named, gpus_behind, is_gpu_name
from gpu_metrics.schedulers.slurm.device_list import SHARE_KINDS, DeviceList, device_list
from gpu_metrics.schedulers.slurm.numbering import constrains_devices, note_numbering, numbers_in
from gpu_metrics.schedulers.slurm.task_numbers import TaskView

_MAY_BE_A_SHARE = "Slurm did not say whether the job had this GPU or a share of it"
_ONE_TYPE_ONLY = "If the job held GPUs of several Types here, only one Type was measured."


class Binding(NamedTuple):
    gpus: list[HeldGpu]
    notes: list[str]
    numbered_gpus: list[HeldGpu] | None = None  # as in an Allocation
    positions: list[int] | None = None  # of each of `gpus`, unless the job shares them


class GivenGpus(NamedTuple):
    """What Slurm has said of the job's GPUs on this node."""

    positions: list[int]
    uuid_at: dict[int, str]  # by position
    gres: JobGres | None  # only if the controller has been asked


def is_told_of_gpus(environ: Mapping[str, str]) -> bool:
    return bool(environ.get("SLURM_JOB_GPUS") or environ.get("CUDA_VISIBLE_DEVICES"))


def bind(
    job: JobRun, node: str, environ: Mapping[str, str], gres: JobGres | None = None
) -> Binding:
    """`gres` is the controller's word, for a hook that was told of no GPUs."""
    visible = environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    positions = _positions(environ.get("SLURM_JOB_GPUS", ""))
    # Beside a slice's UUID, a whole card may have only its number.
    named = zip(positions, visible, strict=True) if len(visible) == len(positions) else ()
    uuid_at = {position: name for position, name in named if is_gpu_name(name)}
    given = GivenGpus(_with_controllers(positions, gres, node), uuid_at, gres)
    if not given.positions:
        if all(map(is_gpu_name, visible)):
            gpus = list(map(gpu_named, visible))
            return Binding(numbered(gpus, TaskView(gpus, [], None, environ).numbers), [])
        return Binding([], ["Slurm did not tell the Prolog which GPUs the job has."])

    # access() obeys the device cgroup, in which PrologFlags=RunInJob starts us, and wakes no GPU.
    files = [str(file) for vendor in vendors() for file in vendor.card_files()]
    denied = {file for file in files if not os.access(file, os.R_OK)}
    conf = None
    try:
        conf = SlurmConf(Path(environ["SLURM_CONF"]))
        listed = device_list(conf, node, keep=not denied)
        if not denied <= {file for gpu in listed.gpus for file in gpu["files"]}:
            raise Failure("inside the job's device cgroup, slurmd -G lists only some GPUs")
    except (Failure, OSError) as error:
        permitted = [file for file in files if file not in denied] if denied else []
        gpus = _bind_unlisted(job, given, permitted, conf, describe(error))
        view = TaskView(gpus, given.positions, sorted(denied) or None, environ)
        return Binding(numbered(gpus, view.numbers), [])
    binding, positions, own_files = _bind_listed(job, node, given, listed)
    others = None
    if not uuid_at and (gres or numbers_in(environ)):
        others = note_numbering(conf, node, listed, binding.gpus)

    def numbers(vendor: Vendor) -> dict[str, int]:
        if _ONE_TYPE_ONLY in binding.notes:
            raise Failure("the job may have held GPUs of other Types here too")
        # Slurm denies only the files that it knows, so a GPU that it does not list stays in view.
        rest = [file for gpu in listed.gpus for file in gpu["files"] if file not in own_files]
        view = TaskView(
            binding.gpus, positions, rest if constrains_devices(conf) else None, environ
        )
        return view.numbers(vendor)

    return binding._replace(
        gpus=numbered(binding.gpus, numbers), numbered_gpus=others and numbered(others, numbers)
    )


def _positions(text: str) -> list[int]:
    return [int(word) for word in text.split(",")] if re.fullmatch(r"\d+(,\d+)*", text) else []


def _with_controllers(positions: list[int], gres: JobGres | None, node: str) -> list[int]:
    if gres is None or node not in gres.by_node:
        return positions
    here = gres.by_node[node]
    if positions and not here.counts["gpu"]:
        return positions  # Of shares, the hook's own are the ones that slurmd acts on.
    return sorted({*positions, *here.positions})


def _bind_unlisted(
    job: JobRun, given: GivenGpus, permitted: list[str], conf: SlurmConf | None, problem: str
) -> list[HeldGpu]:
    """Without Slurm's list, only UUIDs or a device cgroup can tell."""
    unknown = [unidentified_gpu(problem) for _ in given.positions]
    if len(given.uuid_at) == len(given.positions):
        gpus = list(map(gpu_named, given.uuid_at.values()))
    elif len(permitted) == len(given.positions):
        gpus = [gpu for file in permitted for gpu in gpus_behind([file])]
    else:
        return unknown
    kinds = conf.last("GresTypes") if conf else None
    if kinds and set(SHARE_KINDS) & set(kinds.value.lower().split(",")):
        gres = given.gres or job_gres(job["id"])
        if not (gres and gres.whole_job.counts["gpu"]):
            return unknown
    return gpus


def _bind_listed(
    job: JobRun, node: str, given: GivenGpus, listed: DeviceList
) -> tuple[Binding, list[int], set[str]]:
    """With all the job's positions, and their device files."""
    # The hook's variables omit all GPU Types but one, and don't tell a shard from a card.
    # Elsewhere the controller is left alone.
    has_types = len({gpu["type"] for gpu in listed.gpus}) > 1
    gres = given.gres or (job_gres(job["id"]) if has_types or listed.shared else None)
    positions = _with_controllers(given.positions, gres, node)
    if gres is None and _may_be_shared(listed, positions):
        return Binding([unidentified_gpu(_MAY_BE_A_SHARE) for _ in positions], []), positions, set()

    notes = []
    if has_types and not (gres and _are_all_known(gres, job, node, len(positions))):
        notes.append(_ONE_TYPE_ONLY)
    files_at = [gpu["files"] for gpu in listed.gpus]
    share = _share(gres, job, node, positions, listed) if gres else None
    if share:
        files_at = [_all_files(gpu["files"], listed) for gpu in listed.shared[share[0]]]

    gpus: list[HeldGpu] = []
    position_of: list[int] = []
    for position in positions:
        if position in given.uuid_at:
            gpus.append(gpu_named(given.uuid_at[position]))
        elif position < len(files_at):
            gpus += gpus_behind(files_at[position])
        else:
            gpus.append(unidentified_gpu(f"slurmd -G lists no GPU at position {position}"))
        position_of += [position] * (len(gpus) - len(position_of))
    if share:
        for gpu in gpus:
            gpu["sharing"], gpu["fraction"] = share
    files = {file for n, its_files in enumerate(files_at) if n in positions for file in its_files}
    return Binding(gpus, notes, positions=None if share else position_of), positions, files


def _may_be_shared(listed: DeviceList, positions: list[int]) -> bool:
    return any(_units_at(listed, kind, positions) for kind in listed.shared)


def _units_at(listed: DeviceList, kind: str, positions: list[int]) -> int:
    shared = enumerate(listed.shared.get(kind, ()))
    return sum(gpu["units"] for position, gpu in shared if position in positions)


def _all_files(some_files: list[str], listed: DeviceList) -> list[str]:
    """Older releases share out each file of a GPU as if it were the GPU."""
    fitting = [gpu["files"] for gpu in listed.gpus if set(some_files) <= set(gpu["files"])]
    return fitting[0] if len(fitting) == 1 else some_files


def _are_all_known(gres: JobGres, job: JobRun, node: str, count_here: int) -> bool:
    """Of a job that ended before we asked, only its total is left."""
    count_if_alike = count_here * hostlist.count(job["nodes"])
    return node in gres.by_node or gres.whole_job.counts["gpu"] <= count_if_alike


def _share(
    gres: JobGres, job: JobRun, node: str, positions: list[int], listed: DeviceList
) -> tuple[Sharing, float] | None:
    """How the job shares its GPUs, and its mean fraction of each."""
    here: Gres | None = gres.by_node.get(node)
    for kind in SHARE_KINDS:
        if here:
            units: float = here.counts[kind]
        else:
            units = gres.whole_job.counts[kind] / hostlist.count(job["nodes"])
        if units and (all_units := _units_at(listed, kind, positions)):
            return kind, min(units / all_units, 1)
    return None
