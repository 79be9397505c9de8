"""A card's or die's power, energy and power limit."""

from gpu_metrics.devices.amd import sysfs
from gpu_metrics.devices.amd.draft import ReadingDraft
from gpu_metrics.devices.amd.energy import AmdEnergy
from gpu_metrics.devices.amd.inventory import Device
from gpu_metrics.devices.amd.package import UNPAIRED, PowerReporter, find_power_reporter
from gpu_metrics.devices.amd.table import TableFile, scalar
from gpu_metrics.devices.gpu import MAX_POWER_W


class Power:
    def __init__(self, device: Device) -> None:
        self._device = device
        self._metered: _Metered | None = None

    @property
    def rejected(self) -> int:
        return self._metered.rejected if self._metered else 0

    @property
    def is_polling(self) -> bool:
        return bool(self._metered and self._metered.energy.is_polling)

    def read(self, draft: ReadingDraft) -> None:
        # Sought until found, because a die that is being reset does not tell which one it is.
        if self._metered is None and (reporter := find_power_reporter(self._device)):
            self._metered = _Metered(reporter, is_own=reporter.device.card == self._device.card)
        if self._metered:
            self._metered.read(draft)
        else:
            draft.explain(UNPAIRED, "power_w", "power_max_w", "power_limit_w")


class _Metered:
    def __init__(self, reporter: PowerReporter, *, is_own: bool) -> None:
        self._reporter = reporter
        self._other_table = None if is_own else TableFile(reporter.device)
        hwmon = sysfs.hwmon(reporter.device.card)
        self._power, self._limit = (
            sysfs.Gauge(*(hwmon / name for name in names), per_unit=1e6, least=1, most=MAX_POWER_W)
            for names in (("power1_input", "power1_average"), ("power1_cap",))
        )
        self.energy = AmdEnergy()

    @property
    def rejected(self) -> int:
        return self._power.rejected + self._limit.rejected + self.energy.rejected

    def read(self, draft: ReadingDraft) -> None:
        _, share, method = self._reporter
        table = self._other_table.read() if self._other_table else draft.table
        power_w, limit_w = self._power.read(), self._limit.read()
        draft.set_peak("power_max_w", power_w and power_w * share, method)
        draft.set_peak("power_limit_w", limit_w and limit_w * share, method)
        draft.explain(self._power.problem, "power_w", "power_max_w")
        draft.explain(self._limit.problem, "power_limit_w")
        draft.reading.levels["power_w"] = [
            span._replace(
                value=span.value * share,
                estimated_by=", ".join(filter(None, (method, span.estimated_by))) or None,
            )
            for span in self.energy.read(draft.now_s, scalar(table, "energy"), power_w)
        ]
