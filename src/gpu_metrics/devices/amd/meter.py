"""An AMD GPU at this moment. A card's first partition also has the whole card's figures."""

import re
from pathlib import Path

from gpu_metrics.devices.amd import kfd, sysfs
from gpu_metrics.devices.amd.card import GONE
from gpu_metrics.devices.amd.draft import ReadingDraft, Source
from gpu_metrics.devices.amd.energy import TICKS_PER_J
from gpu_metrics.devices.amd.inventory import Device
from gpu_metrics.devices.amd.load import CardLoad, PartitionLoad
from gpu_metrics.devices.amd.memory import Memory
from gpu_metrics.devices.amd.package import find_power_reporter
from gpu_metrics.devices.amd.pcie import Pcie
from gpu_metrics.devices.amd.power import Power
from gpu_metrics.devices.amd.table import Table, TableFile, scalar
from gpu_metrics.devices.gpu import MAX_TEMP_C, MIB, Reading
from gpu_metrics.devices.meter import GpuIdentity, GpuNow, LiveFigures, ProcessNow, Rate, scaled


class AmdMeter:
    def __init__(self, index: int, device: Device) -> None:
        self._device = device
        self._render_node = sysfs.DRM / f"renderD{device.render_minor}"
        self.identity = _identify(index, device, self._render_node)
        self._table = TableFile(device)
        self._memory = Memory(device)
        self._sources: list[Source] = [self._memory]
        self._sources += [CardLoad(device) if device.partition is None else PartitionLoad()]
        if not device.partition:
            self._sources += [Power(device), Pcie(device)]
        self._link_tx, self._link_rx = Rate(), Rate()
        self._last_s: float | None = None

    def read(self, now_s: float, *, with_processes: bool) -> GpuNow:
        if not self._render_node.exists():
            return GpuNow(self.identity, fault=GONE)
        table = self._table.read()
        draft = ReadingDraft(
            self._last_s, now_s, table, self._table.problem, Reading({}, {}, {}), {}, {}
        )
        for source in self._sources:
            source.read(draft)
        self._last_s = now_s
        if draft.problems.get("util_pct") == sysfs.UNANSWERED:
            return GpuNow(self.identity, fault=sysfs.UNANSWERED)
        levels = {level: spans[-1].value for level, spans in draft.reading.levels.items() if spans}
        peaks, hwmon = draft.reading.peaks, sysfs.hwmon(self._device.card)
        card_figures = LiveFigures() if self._device.partition else self._of_card(table, now_s)
        figures = card_figures._replace(
            util_pct=levels.get("util_pct"),
            mem_activity_pct=levels.get("mem_activity_pct"),
            mem_used_bytes=scaled(peaks.get("mem_peak_mib"), MIB),
            mem_total_bytes=scaled(peaks.get("mem_total_mib"), MIB),
            temp_c=_celsius(hwmon / "temp2_input", hwmon / "temp1_input"),
            edge_temp_c=_celsius(hwmon / "temp1_input"),
            mem_temp_c=_celsius(hwmon / "temp3_input"),
            power_w=peaks.get("power_max_w"),
            power_limit_w=peaks.get("power_limit_w"),
            sm_clock_mhz=levels.get("sm_clock_mhz"),
            mem_clock_mhz=levels.get("mem_clock_mhz"),
            pcie_kib_per_s=scaled(levels.get("pcie_mib_per_s"), 1024),
            pcie_gt_per_s=peaks.get("pcie_gt_per_s"),
        )
        return GpuNow(self.identity, figures, self._processes() if with_processes else None)

    def _of_card(self, table: Table, now_s: float) -> LiveFigures:
        card = self._device.card
        tx_kib, rx_kib = (
            sum(links) if links else None
            for links in (table.get("xgmi_written_kib"), table.get("xgmi_read_kib"))
        )
        errors = "\n".join(map(sysfs.text, card.glob("ras/*_err_count")))
        return LiveFigures(
            # One figure serves both codecs, and an Instinct can only decode.
            decoder_pct=sysfs.Gauge(card / "vcn_busy_percent", most=100).read(),
            fan_pct=sysfs.Gauge(sysfs.hwmon(card) / "pwm1", per_unit=2.55, most=101).read(),
            energy_j=self._energy_j(table),
            pcie_max_gt_per_s=sysfs.Gauge(card / "max_link_speed", least=1, most=256).read(),
            pcie_replays=sysfs.number(card / "pcie_replay_count"),
            link_tx_kib=tx_kib,
            link_rx_kib=rx_kib,
            link_tx_kib_per_s=self._link_tx.of(tx_kib, now_s),
            link_rx_kib_per_s=self._link_rx.of(rx_kib, now_s),
            ecc_corrected=_sum_of("ce", errors),
            ecc_uncorrected=_sum_of("ue", errors),
        )

    def _energy_j(self, table: Table) -> float | None:
        reporter = find_power_reporter(self._device)
        if reporter is None:
            return None
        if reporter.device.card != self._device.card:
            table = TableFile(reporter.device).read()
        return scaled(scalar(table, "energy"), reporter.share / TICKS_PER_J)

    def _processes(self) -> tuple[ProcessNow, ...] | None:
        listed, node = self._memory.processes(), self._device.node
        if listed is None or node is None:
            return None
        return tuple(
            ProcessNow(pid, scaled(mem_mib, MIB), compute_units=kfd.compute_units(node, pid))
            for pid, mem_mib, _ in listed
        )


def _identify(index: int, device: Device, render_node: Path) -> GpuIdentity:
    def text(name: str) -> str | None:
        return sysfs.text(device.card / name) or None

    return GpuIdentity(
        index,
        "AMD",
        uuid=device.uuid,
        name=device.name,
        bus_id=device.card.name,
        device_file=render_node.name,
        serial=text("serial_number"),
        vbios_version=text("vbios_version"),
        # Only AMD's own build of the module has a version.
        driver_version=sysfs.text(sysfs.DRM.parents[1] / "module/amdgpu/version") or None,
        partition=device.partition,
        compute_partition_mode=text("current_compute_partition"),
        memory_partition_mode=text("current_memory_partition"),
        # The PCI address, or amdgpu_xcp_N for a later partition.
        plugin_ids=((render_node / "device").resolve().name.replace(".xcp.", "_xcp_").lower(),),
        may_be_for_display=device.may_be_for_display,
    )


def _celsius(*files: Path) -> float | None:
    return sysfs.Gauge(*files, per_unit=1000, least=1, most=MAX_TEMP_C).read()


def _sum_of(kind: str, errors: str) -> int | None:
    counts = re.findall(rf"(?m)^{kind}: ([0-9]{{1,20}})$", errors)
    return sum(map(int, counts)) if counts else None
