"""Which GPUs a CUDA program would use, and by which numbers."""

import itertools
import re
from collections.abc import Mapping

from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.vendor import FoundGpu, FoundGpus

_INDEX = re.compile("[0-9]{1,9}")


def is_in_pci_order(cards: list[FoundGpu], environ: Mapping[str, str]) -> bool:
    """CUDA numbers the fastest GPU first, which is PCI order only among equals."""
    is_mixed = len({card.name for card in cards}) > 1
    return environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" or not is_mixed


def visible_uuids(listed: FoundGpus, environ: Mapping[str, str]) -> list[str]:
    """Follow CUDA: no variable means all, and the first entry that names no GPU ends the list.

    A GPU that does not answer keeps its number.
    """
    cards = sorted(filter(None, listed), key=lambda card: card.bus_id or "")
    numbered = cards if all(listed) else listed
    if "CUDA_VISIBLE_DEVICES" not in environ:
        return [uuid for card in cards for uuid in card.workable_uuids]

    by_uuid = {card.uuid: card.workable_uuids for card in cards}
    by_uuid |= {uuid: [uuid] for card in cards for uuid in card.slice_uuids}
    slices = {name: uuid for card in cards for name, uuid in card.slices_by_old_name.items()}
    chosen: dict[str, None] = {}
    by_index = False
    for entry in map(str.strip, environ["CUDA_VISIBLE_DEVICES"].split(",")):
        if _INDEX.fullmatch(entry):
            named = numbered[int(entry) : int(entry) + 1]
            if not all(named):
                continue
            matches = [card.uuid for card in named if card]
            by_index |= bool(matches)
        elif entry in slices:
            matches = [slices[entry]]
        else:
            matches = [uuid for uuid in by_uuid if entry[4:] and uuid.startswith(entry)]
        if len(matches) != 1:
            break
        chosen[matches[0]] = None

    if by_index and not is_in_pci_order(cards, environ) and len(chosen) < len(cards):
        raise DriverError(
            "this machine mixes GPU models, so CUDA's numbers are in doubt; "
            "set CUDA_DEVICE_ORDER=PCI_BUS_ID or use UUIDs"
        )
    return list(dict.fromkeys(uuid for key in chosen for uuid in by_uuid[key]))


def numbers(listed: FoundGpus, environ: Mapping[str, str]) -> dict[str, int]:
    """By UUID. It leaves out a GPU whose number depends on one that does not answer."""
    cards = list(filter(None, listed))
    entries = environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")
    if any(_INDEX.fullmatch(entry.strip()) for entry in entries):
        if not is_in_pci_order(cards, environ):
            raise DriverError("CUDA numbers GPUs of different models by its own guess at speed")
        if len(cards) > 1 and any(card.slice_uuids for card in cards):
            raise DriverError("CUDA's numbers are in doubt beside a card that is split by MIG")
        cards = list(filter(None, itertools.takewhile(bool, listed)))
    return {uuid: number for number, uuid in enumerate(visible_uuids(cards, environ))}
