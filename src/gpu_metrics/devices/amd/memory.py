"""A GPU's memory in use: the card's own figure, or else the sum over its processes."""

from gpu_metrics.devices.amd import kfd, sysfs
from gpu_metrics.devices.amd.draft import ReadingDraft
from gpu_metrics.devices.amd.inventory import MI300A_MODEL, Device
from gpu_metrics.devices.gpu import MIB, GpuProcess

MAX_MEMORY_MIB = 1 << 24
HIDDEN = "KFD does not show this GPU's processes here"
_FROM_PROCESSES = "the sum of its processes' allocations"


class Memory:
    is_polling = False

    def __init__(self, device: Device) -> None:
        self._node = device.node
        # An MI300A has no VRAM apart from the host's memory, and a partition has no file.
        self._is_summed = device.partition is not None or device.model == MI300A_MODEL
        self._used, self._total = (
            sysfs.Gauge(device.card / name, per_unit=MIB, least=least, most=MAX_MEMORY_MIB)
            for name, least in (("mem_info_vram_used", 0), ("mem_info_vram_total", 1))
        )
        self._rejected_sizes = 0

    @property
    def rejected(self) -> int:
        return self._used.rejected + self._total.rejected + self._rejected_sizes

    def read(self, draft: ReadingDraft) -> None:
        used_mib = self._read_sum(draft) if self._is_summed else self._read_card(draft)
        method = _FROM_PROCESSES if self._is_summed else None
        draft.set_peak("mem_peak_mib", used_mib, method)
        draft.set_level("mem_used_mib", used_mib)

    def processes(self) -> list[GpuProcess] | None:
        bytes_by_pid = kfd.vram_bytes_by_pid(self._node) if self._node else None
        if bytes_by_pid is None:
            return None
        return [GpuProcess(pid, self._checked_mib(size)) for pid, size in bytes_by_pid.items()]

    def _checked_mib(self, size_bytes: int) -> float | None:
        if size_bytes > MAX_MEMORY_MIB * MIB:
            self._rejected_sizes += 1
            return None
        return size_bytes / MIB

    def _read_card(self, draft: ReadingDraft) -> float | None:
        used_mib, total_mib = self._used.read(), self._total.read()
        draft.set_peak("mem_total_mib", total_mib)
        draft.explain(self._total.problem, "mem_total_mib")
        draft.explain(self._used.problem, "mem_peak_mib", "mem_used_mib")
        if used_mib and total_mib and used_mib > total_mib:
            self._rejected_sizes += 1
            draft.explain(sysfs.GARBAGE, "mem_peak_mib", "mem_used_mib")
            return None
        return used_mib

    def _read_sum(self, draft: ReadingDraft) -> float | None:
        total_bytes = kfd.memory_bytes(self._node) if self._node else None
        total_mib = self._checked_mib(total_bytes) if total_bytes else None
        draft.set_peak("mem_total_mib", total_mib)
        if total_mib is None:
            draft.explain("KFD does not show this GPU's memory here", "mem_total_mib")
        processes = self.processes()
        if processes is None or any(process.mem_mib is None for process in processes):
            problem = HIDDEN if processes is None else sysfs.GARBAGE
            draft.explain(problem, "mem_peak_mib", "mem_used_mib")
            return None
        return sum(process.mem_mib or 0.0 for process in processes)
