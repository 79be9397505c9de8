"""A card's PCIe link and its traffic."""

from gpu_metrics.devices.amd import sysfs
from gpu_metrics.devices.amd.draft import ReadingDraft
from gpu_metrics.devices.amd.inventory import Device
from gpu_metrics.devices.amd.table import scalar
from gpu_metrics.devices.gpu import MIB

_MAX_LANES = 32
_RATES_GT_PER_S = (2.5, 5, 8, 16, 32, 64)
# The kernel's header says GB/s, but AMD's own tools print this very number as Mb/s.
_TRAFFIC_METHOD = "polled, taking the firmware's unit to be Mb/s"
_BITS_PER_TRAFFIC_UNIT = 1e6
_INNER_LINK = "of the link next to the GPU, which may be inside the card"


class Pcie:
    is_polling = False

    def __init__(self, device: Device) -> None:
        self._lanes = sysfs.Gauge(device.card / "current_link_width", least=1, most=_MAX_LANES)
        self._rate = sysfs.Gauge(
            device.card / "current_link_speed", least=_RATES_GT_PER_S[0], most=_RATES_GT_PER_S[-1]
        )
        self._has_had_table = False
        self._rejected_fields = 0

    @property
    def rejected(self) -> int:
        return self._lanes.rejected + self._rate.rejected + self._rejected_fields

    def read(self, draft: ReadingDraft) -> None:
        self._has_had_table |= bool(draft.table)
        if draft.table:
            self._read_link(draft)
            self._read_traffic(draft)
        elif self._has_had_table or draft.table_problem == sysfs.UNANSWERED:
            draft.explain(draft.table_problem, "pcie_lanes", "pcie_gt_per_s", "pcie_mib_per_s")
        else:
            draft.set_peak("pcie_lanes", self._lanes.read(), _INNER_LINK)
            draft.explain(self._lanes.problem, "pcie_lanes")
            draft.set_peak("pcie_gt_per_s", self._rate.read(), _INNER_LINK)
            draft.explain(self._rate.problem, "pcie_gt_per_s")
            draft.explain(draft.table_problem or sysfs.UNSUPPORTED, "pcie_mib_per_s")

    def _read_link(self, draft: ReadingDraft) -> None:
        lanes, tenths = (
            scalar(draft.table, "pcie_lanes"),
            scalar(draft.table, "pcie_tenth_gt_per_s"),
        )
        if not lanes:
            draft.explain(sysfs.UNSUPPORTED, "pcie_lanes")
        elif lanes > _MAX_LANES:
            self._rejected_fields += 1
            draft.explain(sysfs.GARBAGE, "pcie_lanes")
        else:
            draft.set_peak("pcie_lanes", lanes)
        if not tenths:
            draft.explain(sysfs.UNSUPPORTED, "pcie_gt_per_s")
        elif tenths / 10 in _RATES_GT_PER_S:
            draft.set_peak("pcie_gt_per_s", tenths / 10)
        else:
            # The driver puts a code here for a link in extended speed mode.
            draft.explain("the link does not run at a standard PCIe rate", "pcie_gt_per_s")

    def _read_traffic(self, draft: ReadingDraft) -> None:
        traffic = scalar(draft.table, "pcie_traffic")
        if traffic is None:
            draft.explain(sysfs.UNSUPPORTED, "pcie_mib_per_s")
            return
        lanes = draft.reading.peaks.get("pcie_lanes", _MAX_LANES)
        rate_gt_per_s = draft.reading.peaks.get("pcie_gt_per_s", _RATES_GT_PER_S[-1])
        bits_per_s = traffic * _BITS_PER_TRAFFIC_UNIT
        if bits_per_s > 2 * lanes * rate_gt_per_s * 1e9:
            self._rejected_fields += 1
            draft.explain(sysfs.GARBAGE, "pcie_mib_per_s")
        else:
            draft.set_level("pcie_mib_per_s", bits_per_s / 8 / MIB, _TRAFFIC_METHOD)
