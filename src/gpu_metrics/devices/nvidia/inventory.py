"""The GPUs that NVML shows this process."""

from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia.driver import Probe, as_driver_error, keep, session
from gpu_metrics.devices.vendor import FoundGpu


class Card(NamedTuple):
    bus_address: tuple[int, int, int]
    uuid: str
    minor: int | None
    name: str | None
    slice_uuids: list[str]
    slice_ids: list[tuple[int, int]]  # of each: its GPU instance and compute instance
    is_persistent: bool | None

    def slices_by_name(self) -> dict[str, str]:
        """Each slice's UUID, by the name that drivers before 470 gave it."""
        names = [f"MIG-{self.uuid}/{instance}/{compute}" for instance, compute in self.slice_ids]
        return dict(zip(names, self.slice_uuids, strict=True))

    @property
    def bus_id(self) -> str:
        return "{:08X}:{:02X}:{:02X}.0".format(*self.bus_address)

    def as_found(self) -> FoundGpu:
        slices = self.slice_uuids, self.slices_by_name()
        return FoundGpu(
            self.uuid, self.name, self.bus_id, *slices, is_persistent=self.is_persistent
        )


def list_cards() -> list[Card | None]:
    """In PCI order, with a None in the place of each that the driver counts but cannot open."""
    cards, unopened = [], []
    with session(), as_driver_error():
        for index in range(pynvml.nvmlDeviceGetCount()):
            try:
                with as_driver_error():
                    cards.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
            except DriverError:
                unopened.append(index)
        if any(card.is_persistent is False for card in cards):
            keep()
    listed: list[Card | None] = [*sorted(cards)]
    # NVML too counts in PCI order.
    for index in unopened:
        listed.insert(index, None)
    return listed


def slice_handles(card: Any) -> dict[int, Any]:
    """By their indexes, which have gaps."""
    handles = {}
    for index in range(Probe(lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(card)).read() or 0):
        with suppress(pynvml.NVMLError):
            handles[index] = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
    return handles


def _describe(handle: Any) -> Card:
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
    persistence = Probe(lambda: pynvml.nvmlDeviceGetPersistenceMode(handle)).read()
    slice_uuids, slice_ids = [], []
    for mig_handle in slice_handles(handle).values():
        with suppress(pynvml.NVMLError):
            instance_id = pynvml.nvmlDeviceGetGpuInstanceId(mig_handle)
            compute_id = pynvml.nvmlDeviceGetComputeInstanceId(mig_handle)
            slice_uuids.append(pynvml.nvmlDeviceGetUUID(mig_handle))
            slice_ids.append((instance_id, compute_id))
    return Card(
        bus_address=(pci.domain, pci.bus, pci.device),
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        minor=Probe(lambda: pynvml.nvmlDeviceGetMinorNumber(handle)).read(),
        name=Probe(lambda: pynvml.nvmlDeviceGetName(handle)).read(),
        slice_uuids=slice_uuids,
        slice_ids=slice_ids,
        is_persistent=None if persistence is None else bool(persistence),
    )
