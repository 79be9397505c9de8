"""Opens a sampler's own GPUs, and where it can no others.

An open GPU cannot be reset. NVML's lookup by UUID may open every GPU, and fails if any is lost.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pynvml

from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia import driver, gauges, procfs
from gpu_metrics.devices.nvidia.inventory import list_cards, slice_handles

_NO_ATTACH = 2
# By the UUID of a card or of one of its slices. The session fills it.
_bus_ids: dict[str, str] = {}


class GpuFailed(DriverError):
    """The GPU is there, and broken."""


@contextmanager
def session_for(uuids: Sequence[str]) -> Iterator[None]:
    _bus_ids.clear()
    _bus_ids.update(procfs.bus_ids_by_uuid())
    if not _bus_ids.keys() >= set(uuids):
        # As for a slice. That opens every GPU, but only for a moment.
        for card in filter(None, list_cards()):
            _bus_ids.update(dict.fromkeys([card.uuid, *card.slice_uuids], card.bus_id))
    if not _started_without_others(uuids):
        driver.start()
    # A site's Epilog may reset the GPUs next, so this session does end.
    driver.stop_keeping()
    try:
        yield
    finally:
        driver.stop()


def _started_without_others(uuids: Sequence[str]) -> bool:
    if driver.is_started() or not _bus_ids.keys() >= set(uuids):
        return False
    try:
        driver.start(_NO_ATTACH)
    except DriverError:
        return False
    # nvml.h does not promise that a GPU can be read in such a session.
    for uuid in uuids:
        with suppress(pynvml.NVMLError):
            card = pynvml.nvmlDeviceGetHandleByPciBusId(_bus_ids[uuid])
            if gauges.temperature_c(card).read() or gauges.power_w(card).read():
                return True
    driver.stop_keeping()
    driver.stop()
    return False


def handle_of(uuid: str) -> Any:
    """Of a card or a slice. GpuFailed or DriverError if it cannot be had."""
    if handle := _by_bus(uuid):
        return handle
    try:
        return pynvml.nvmlDeviceGetHandleByUUID(uuid)
    except pynvml.NVMLError as error:
        if error.value not in driver.FAILURES_TO_OPEN:
            raise DriverError(driver.reason(error.value)) from error
    return _by_index(uuid)


def _by_bus(uuid: str) -> Any:
    if uuid not in _bus_ids:
        return None
    try:
        return _on_card(pynvml.nvmlDeviceGetHandleByPciBusId(_bus_ids[uuid]), uuid)
    except pynvml.NVMLError as error:
        if error.value in driver.FAILURES_TO_OPEN:
            raise GpuFailed(driver.reason(error.value)) from error
        return None


def _by_index(uuid: str) -> Any:
    failure = None
    for index in range(pynvml.nvmlDeviceGetCount()):
        try:
            if handle := _on_card(pynvml.nvmlDeviceGetHandleByIndex(index), uuid):
                return handle
        except pynvml.NVMLError as error:
            if error.value in driver.FAILURES_TO_OPEN:
                failure = driver.reason(error.value)
    # It is not among those that answer, so it is one that does not.
    if failure:
        raise GpuFailed(failure)
    raise DriverError(driver.reason(pynvml.NVML_ERROR_NOT_FOUND))


def _on_card(card: Any, uuid: str) -> Any:
    handles = slice_handles(card).values() if uuid.startswith("MIG-") else [card]
    return next((handle for handle in handles if pynvml.nvmlDeviceGetUUID(handle) == uuid), None)
