"""Saves the node's part as it grows: in the sampler's folder, and now and then further away.

The copy on the node's disk outlasts a reboot. The one in the store serves `show`, and stands in
for a node that never comes back.
"""

from functools import partial
from pathlib import Path

from gpu_metrics.base import log
from gpu_metrics.base.errors import describe
from gpu_metrics.base.files import make_folder, to_json
from gpu_metrics.model import hostlist
from gpu_metrics.model.allocation import Allocation
from gpu_metrics.model.checkpoint_rate import PERIOD_S, period_s
from gpu_metrics.sampler.copier import BackgroundCopier
from gpu_metrics.sampler.folder import SamplerFolder
from gpu_metrics.sampler.node import NodeRecorder
from gpu_metrics.store.open_runs import CHECKPOINT, OpenRun

LAST_COPY_TIMEOUT_S = 0.5


class Checkpoints:
    def __init__(self, allocation: Allocation, folder: SamplerFolder) -> None:
        job = allocation["job"]
        self._folder, self._label = folder, f"job {job['id']}"
        self._to_store = self._to_disk = None
        if store := allocation["store"]:
            self._to_store = BackgroundCopier(
                partial(OpenRun.of(job, store).put, allocation["node"], CHECKPOINT),
                period_s(hostlist.count(job["nodes"])),
                f"{self._label}: no checkpoint in the store",
            )
        if disk_folder := allocation["spare_folder"]:
            self._to_disk = BackgroundCopier(
                partial(_write_to_disk, SamplerFolder(Path(disk_folder)), allocation),
                PERIOD_S,
                f"{self._label}: its figures would not outlast a reboot",
            )
        self._copiers = [one for one in (self._to_store, self._to_disk) if one]
        self._due_s = 0.0
        self._has_warned = False

    def save_if_due(self, node: NodeRecorder, now_s: float, *, is_requested: bool = False) -> None:
        due = [copier for copier in self._copiers if copier.is_due(now_s)]
        if due and self._to_disk and not self._to_disk.is_busy():
            # Out of step, each would need a checkpoint of its own.
            due = list({*due, self._to_disk})
        if is_requested or now_s >= self._due_s or due:
            # A young job is saved at each wake, and an old one pays little.
            self._due_s = now_s + min(now_s / 20, PERIOD_S)
            part_json = to_json(node.part(final=False))
            self._write(part_json)
            for copier in due:
                copier.start_copy(part_json, now_s)

    def save_last(self, node: NodeRecorder, *, final: bool) -> None:
        part_json = to_json(node.part(final=final))
        self._write(part_json)
        if self._to_disk and self._to_disk.finish(LAST_COPY_TIMEOUT_S):
            self._to_disk.start_copy(part_json, node.age_s())

    def close(self) -> bool:
        """False if a copy is stuck."""
        for copier in self._copiers:
            copier.finish(LAST_COPY_TIMEOUT_S)
        return not any(copier.is_busy() for copier in self._copiers)

    def _write(self, part_json: bytes) -> None:
        try:
            self._folder.write_checkpoint(part_json)
        except OSError as error:
            if not self._has_warned:
                log.warn(f"{self._label}: no checkpoint: {describe(error)}")
            self._has_warned = True


def _write_to_disk(folder: SamplerFolder, allocation: Allocation, part_json: bytes) -> None:
    if not folder.allocation_file.exists():
        make_folder(folder.path.parent.parent, 0o700)
        make_folder(folder.path, 0o700)
        folder.write_allocation(allocation)
    folder.write_checkpoint(part_json)
