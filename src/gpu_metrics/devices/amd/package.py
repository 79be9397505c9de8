"""Where a GPU's power is read, and how much of it is that GPU's.

An MI250 is two GPUs in one package. One die reports the power of both, and the other none.
"""

from typing import NamedTuple

from gpu_metrics.devices.amd import inventory, sysfs
from gpu_metrics.devices.amd.inventory import MI250_MODELS, MI300A_MODEL, Device
from gpu_metrics.devices.amd.table import TableFile, scalar

UNPAIRED = "this die's power is reported by its package's other die, which was not found"


class PowerReporter(NamedTuple):
    device: Device
    share: float = 1.0
    method: str | None = None


def find_power_reporter(device: Device) -> PowerReporter | None:
    if device.model == MI300A_MODEL:
        return PowerReporter(device, method="includes the package's CPU cores")
    if device.model not in MI250_MODELS:
        return PowerReporter(device)
    reporter = device if _reports_power(device) else _other_die(device)
    return PowerReporter(reporter, 0.5, "half of the two-die package's") if reporter else None


def _other_die(device: Device) -> Device | None:
    """sysfs names no package. Its dies are neighbours in PCI order, if that fits the whole node."""
    cards = sorted(inventory.cards().values(), key=lambda card: card.name)
    dies = [
        device._replace(card=card, node=None)
        for card in cards
        if sysfs.text(card / "device") in MI250_MODELS
    ]
    if len(dies) % 2:
        return None
    found = None
    for pair in zip(dies[::2], dies[1::2], strict=True):
        reporters = list(filter(_reports_power, pair))
        if len(reporters) != 1:
            return None
        if device.card in (die.card for die in pair):
            found = reporters[0]
    return found


def _reports_power(die: Device) -> bool:
    hwmon = sysfs.hwmon(die.card)
    return bool(
        sysfs.number(hwmon / "power1_average")
        or sysfs.number(hwmon / "power1_input")
        or scalar(TableFile(die).read(), "energy")
    )
