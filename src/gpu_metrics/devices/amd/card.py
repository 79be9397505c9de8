"""One AMD GPU: a card, a die of an MI250, or a partition of an MI300."""

import os

from gpu_metrics.devices.amd import inventory, sysfs
from gpu_metrics.devices.amd.draft import ReadingDraft, Source
from gpu_metrics.devices.amd.load import CardLoad, PartitionLoad
from gpu_metrics.devices.amd.memory import HIDDEN, Memory
from gpu_metrics.devices.amd.pcie import Pcie
from gpu_metrics.devices.amd.power import Power
from gpu_metrics.devices.amd.table import TableFile
from gpu_metrics.devices.gpu import QUANTITIES, GpuProcess, Peak, Quantity, Reading, Stepper

GONE = "the GPU vanished from the driver"
_OF_ANY_GPU: tuple[Quantity, ...] = (
    *("util_pct", "sm_clock_mhz", "processes"),
    *("mem_used_mib", "mem_peak_mib", "mem_total_mib"),
)
_OF_WHOLE_CARDS: tuple[Quantity, ...] = (
    *("mem_activity_pct", "mem_clock_mhz", "temp_max_c", "decoder_pct"),
    *("power_w", "power_max_w", "power_limit_w"),
    *("pcie_mib_per_s", "pcie_lanes", "pcie_gt_per_s"),
)


class AmdGpu:
    def __init__(self, uuid: str) -> None:
        device = inventory.find(uuid)
        self.name: str | None = device.name
        self.mig_fraction: float | None = None
        self.caveats: dict[Peak, str] = {}
        self.rejected_readings = 0
        self.fault: str | None = None
        self.needs_polling = self.is_memory_the_hosts = self.may_show_false_load = False
        self._last_s: float | None = None
        self._render_node = sysfs.DRM / f"renderD{device.render_minor}"
        self._table = TableFile(device)
        self._memory = Memory(device)

        self._sources: tuple[Source, ...]
        if device.partition is None:
            self._sources = (self._memory, CardLoad(device), Power(device), Pcie(device))
            self._reported = _OF_ANY_GPU + _OF_WHOLE_CARDS
        else:
            self._sources = (self._memory, PartitionLoad())
            self._reported = _OF_ANY_GPU
        self.problems: dict[Quantity, str] = {
            quantity: _why_unread(quantity)
            for quantity in QUANTITIES
            if quantity not in self._reported
        }

    def read(self, now_s: float, *, is_full: bool) -> Reading:
        reading = Reading({}, {}, {})
        if self._is_gone():
            return reading
        table = self._table.read()
        draft = ReadingDraft(
            self._last_s, now_s, table, self._table.problem, reading, self.problems, self.caveats
        )
        for source in self._sources:
            source.read(draft)
        self._last_s = now_s
        self.needs_polling = any(source.is_polling for source in self._sources)
        self.rejected_readings = self._table.rejected + sum(s.rejected for s in self._sources)
        return reading

    def steppers(self) -> list[Stepper]:
        # The firmware's steps of a millisecond are not worth waiting for.
        return []

    def processes(self) -> list[GpuProcess] | None:
        if self._is_gone():
            return None
        processes = self._memory.processes()
        if processes is None:
            self.problems["processes"] = HIDDEN
        return processes

    def activity_by_pid(self) -> dict[int, float] | None:
        return None

    def close(self) -> None:
        pass

    def _is_gone(self) -> bool:
        # For good: another GPU may get its minor.
        if self.fault is None and not os.path.exists(self._render_node):
            self.fault, self.needs_polling = GONE, False
            self.problems.update(dict.fromkeys(self._reported, GONE))
        return self.fault is not None


def _why_unread(quantity: Quantity) -> str:
    if quantity in _OF_WHOLE_CARDS:
        return "known only for the whole card, of which this is a partition"
    if quantity.startswith(("nvlink", "xid")):
        return "only NVIDIA GPUs have it"
    return "not read on AMD GPUs"
