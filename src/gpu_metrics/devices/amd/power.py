"""A card's or die's power, energy and power limit."""

from gpu_metrics.devices.amd import sysfs
from gpu_metrics.devices.amd.energy import Energy
from gpu_metrics.devices.amd.inventory import Device
from gpu_metrics.devices.amd.look import Look
from gpu_metrics.devices.amd.package import UNPAIRED, Meter, find_meter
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

    def read(self, look: Look) -> None:
        # Sought until found, because a die that is being reset does not tell which one it is.
        if self._metered is None and (meter := find_meter(self._device)):
            self._metered = _Metered(meter, is_own=meter.device.card == self._device.card)
        if self._metered:
            self._metered.read(look)
        else:
            look.explain(UNPAIRED, "power_w", "power_max_w", "power_limit_w")


class _Metered:
    def __init__(self, meter: Meter, *, is_own: bool) -> None:
        self._meter = meter
        self._other_table = None if is_own else TableFile(meter.device)
        hwmon = sysfs.hwmon(meter.device.card)
        self._power, self._limit = (
            sysfs.Gauge(*(hwmon / name for name in names), per_unit=1e6, least=1, most=MAX_POWER_W)
            for names in (("power1_input", "power1_average"), ("power1_cap",))
        )
        self.energy = Energy()

    @property
    def rejected(self) -> int:
        return self._power.rejected + self._limit.rejected + self.energy.rejected

    def read(self, look: Look) -> None:
        _, share, method = self._meter
        table = self._other_table.read() if self._other_table else look.table
        power_w, limit_w = self._power.read(), self._limit.read()
        look.set_peak("power_max_w", power_w and power_w * share, method)
        look.set_peak("power_limit_w", limit_w and limit_w * share, method)
        look.explain(self._power.problem, "power_w", "power_max_w")
        look.explain(self._limit.problem, "power_limit_w")
        look.reading.levels["power_w"] = [
            span._replace(
                value=span.value * share,
                estimated_by=", ".join(filter(None, (method, span.estimated_by))) or None,
            )
            for span in self.energy.read(look.now_s, scalar(table, "energy"), power_w)
        ]
