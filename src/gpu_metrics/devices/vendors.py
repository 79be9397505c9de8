"""The GPUs of either vendor that this process may use."""

from collections.abc import Callable
from typing import TypeVar

from gpu_metrics.devices.amd.inventory import Device, usable_devices
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia import procfs

T = TypeVar("T")


def nvidia_and_amd(
    list_nvidia: Callable[[], list[T]],
) -> tuple[list[T], list[Device]]:
    """NVIDIA's driver may be absent only where all the GPUs are AMD's."""
    amd_devices = usable_devices()
    try:
        return list_nvidia(), amd_devices
    except DriverError:
        if not amd_devices or procfs.device_files():
            raise
        return [], amd_devices
