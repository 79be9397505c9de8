"""What the rest of the program asks of a vendor."""

from contextlib import AbstractContextManager
from typing import Protocol

from gpu_metrics.devices.gpu import GpuReader


class GpuOpener(Protocol):
    """All that a sampler needs. It imports at most the standard library and pynvml."""

    def session(self) -> AbstractContextManager[None]:
        """Around the life of its readers. DriverError without a driver."""
        ...

    def open_reader(self, uuid: str) -> GpuReader:
        """DriverError if there is no such GPU. The reader has then imported all that it needs."""
        ...
