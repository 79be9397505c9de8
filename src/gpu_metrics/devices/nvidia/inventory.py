"""The GPUs that NVML shows this process, and which of them CUDA would use."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia.driver import Probe, as_driver_error, session


class Card(NamedTuple):
    bus_address: tuple[int, int, int]
    uuid: str
    minor: int | None
    name: str | None
    slice_uuids: list[str]
    slice_ids: list[tuple[int, int]]  # of each: its GPU instance and compute instance

    def slices_by_name(self) -> dict[str, str]:
        """Each slice's UUID, by itself and by the name that drivers before 470 gave it."""
        names = [f"MIG-{self.uuid}/{instance}/{compute}" for instance, compute in self.slice_ids]
        return dict(zip([*names, *self.slice_uuids], self.slice_uuids * 2, strict=True))


def list_cards() -> list[Card | None]:
    """The cards in PCI order, then a None for each that the driver counts but cannot open."""
    cards: list[Card] = []
    with session(), as_driver_error():
        count = pynvml.nvmlDeviceGetCount()
        for index in range(count):
            with suppress(DriverError), as_driver_error():
                cards.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
    return [*sorted(cards), *[None] * (count - len(cards))]


def slice_handles(card: Any) -> dict[int, Any]:
    """By their indexes, which have gaps."""
    handles = {}
    for index in range(Probe(lambda: pynvml.nvmlDeviceGetMaxMigDeviceCount(card)).read() or 0):
        with suppress(pynvml.NVMLError):
            handles[index] = pynvml.nvmlDeviceGetMigDeviceHandleByIndex(card, index)
    return handles


def _describe(handle: Any) -> Card:
    pci = pynvml.nvmlDeviceGetPciInfo(handle)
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
    )


def visible_uuids(listed: list[Card | None], environ: Mapping[str, str]) -> list[str]:
    """Follow CUDA: no variable means all, and the first entry that names no GPU ends the list."""
    cards = [card for card in listed if card]
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return [uuid for card in cards for uuid in card.slice_uuids or [card.uuid]]

    by_uuid = {card.uuid: card.slice_uuids or [card.uuid] for card in cards}
    by_uuid |= {uuid: [uuid] for card in cards for uuid in card.slice_uuids}
    slices = {name: uuid for card in cards for name, uuid in card.slices_by_name().items()}
    chosen: dict[str, None] = {}
    by_index = False
    for entry in map(str.strip, environ["CUDA_VISIBLE_DEVICES"].split(",")):
        if re.fullmatch("[0-9]{1,9}", entry):
            matches = [card.uuid for card in cards[int(entry) : int(entry) + 1]]
            by_index |= bool(matches)
        elif entry in slices:
            matches = [slices[entry]]
        else:
            matches = [uuid for uuid in by_uuid if entry[4:] and uuid.startswith(entry)]
        if len(matches) != 1:
            break
        chosen[matches[0]] = None

    if by_index and len(cards) < len(listed):
        raise DriverError("a GPU is not answering, so CUDA's numbers are in doubt; use UUIDs")
    # CUDA numbers the fastest GPU first, which is PCI order only among equals.
    is_mixed = len({card.name for card in cards}) > 1
    in_pci_order = environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or not is_mixed
    if by_index and not in_pci_order and len(chosen) < len(cards):
        raise DriverError(
            "this machine mixes GPU models, so CUDA's numbers are in doubt; "
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID or use UUIDs"
        )
    return list(dict.fromkeys(uuid for key in chosen for uuid in by_uuid[key]))
