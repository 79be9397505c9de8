"""How busy and how fast a card or a partition is."""

from gpu_metrics.devices.amd import sysfs
from gpu_metrics.devices.amd.activity import Activity
from gpu_metrics.devices.amd.draft import ReadingDraft
from gpu_metrics.devices.amd.inventory import Device
from gpu_metrics.devices.amd.table import Field
from gpu_metrics.devices.gpu import MAX_CLOCK_MHZ, MAX_TEMP_C, Level
from gpu_metrics.devices.polling import POLLED


class CardLoad:
    def __init__(self, device: Device) -> None:
        card, hwmon = device.card, sysfs.hwmon(device.card)
        self._busy = sysfs.Gauge(card / "gpu_busy_percent", most=100)
        self._mem_busy = sysfs.Gauge(card / "mem_busy_percent", most=100)
        # An Instinct's video engines only decode.
        self._video_busy = sysfs.Gauge(card / "vcn_busy_percent", most=100)
        self._utilization = Activity("busy_sum")
        self._mem_activity = Activity("mem_busy_sum")
        self._clocks: dict[Level, sysfs.Gauge] = {
            "sm_clock_mhz": sysfs.Gauge(hwmon / "freq1_input", per_unit=1e6, most=MAX_CLOCK_MHZ),
            "mem_clock_mhz": sysfs.Gauge(hwmon / "freq2_input", per_unit=1e6, most=MAX_CLOCK_MHZ),
        }
        # The hottest spot, or else the edge, which an MI300 does not have.
        self._temperature = sysfs.Gauge(
            hwmon / "temp2_input", hwmon / "temp1_input", per_unit=1000, least=1, most=MAX_TEMP_C
        )

    @property
    def rejected(self) -> int:
        gauges = (
            self._busy,
            self._mem_busy,
            self._video_busy,
            self._temperature,
            *self._clocks.values(),
        )
        activities = self._utilization.rejected + self._mem_activity.rejected
        return activities + sum(gauge.rejected for gauge in gauges)

    @property
    def is_polling(self) -> bool:
        return self._utilization.is_polling

    def read(self, draft: ReadingDraft) -> None:
        levels, now_s, table = draft.reading.levels, draft.now_s, draft.table
        levels["util_pct"] = self._utilization.read(now_s, table, self._busy.read())
        draft.explain(self._busy.problem, "util_pct")
        levels["mem_activity_pct"] = self._mem_activity.read(now_s, table, self._mem_busy.read())
        draft.explain(self._mem_busy.problem, "mem_activity_pct")
        draft.set_level("decoder_pct", self._video_busy.read(), POLLED)
        draft.explain(self._video_busy.problem, "decoder_pct")
        for level, gauge in self._clocks.items():
            draft.set_level(level, gauge.read())
            draft.explain(gauge.problem, level)
        draft.set_peak("temp_max_c", self._temperature.read())
        draft.explain(self._temperature.problem, "temp_max_c")


class PartitionLoad:
    """The mean over the partition's own compute dies."""

    def __init__(self) -> None:
        self._utilization = Activity("die_busy_sum")
        self._rejected_means = 0

    @property
    def rejected(self) -> int:
        return self._utilization.rejected + self._rejected_means

    @property
    def is_polling(self) -> bool:
        return self._utilization.is_polling

    def read(self, draft: ReadingDraft) -> None:
        busy_pct = self._mean(draft, "util_pct", "die_busy_pct", 100)
        draft.reading.levels["util_pct"] = self._utilization.read(
            draft.now_s, draft.table, busy_pct
        )
        clock_mhz = self._mean(draft, "sm_clock_mhz", "die_clock_mhz", MAX_CLOCK_MHZ)
        draft.set_level("sm_clock_mhz", clock_mhz)

    def _mean(self, draft: ReadingDraft, level: Level, field: Field, most: int) -> float | None:
        values = draft.table.get(field)
        if values is None:
            unreported = "this driver or firmware does not report it for a partition"
            draft.explain(draft.table_problem or unreported, level)
            return None
        if max(values) > most:
            self._rejected_means += 1
            draft.explain(sysfs.GARBAGE, level)
            return None
        return sum(values) / len(values)
