"""The vendors. Each is imported only when it is asked for."""

import importlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from gpu_metrics.devices.gpu import DriverError, GpuReader
from gpu_metrics.devices.vendor import GpuOpener, Vendor

# The module that holds each VENDOR, and how the UUIDs of its GPUs begin.
VENDORS = {
    "gpu_metrics.devices.nvidia.vendor": ("GPU-", "MIG-"),
    "gpu_metrics.devices.amd.vendor": ("AMD-",),
}
# These can be opened, but are never discovered.
_SIMULATED = {"gpu_metrics.devices.simulated": ("SIM-",)}


def vendors() -> list[Vendor]:
    return [importlib.import_module(module).VENDOR for module in VENDORS]


def vendor_of(uuid: str) -> Vendor | None:
    modules = (module for module, prefixes in VENDORS.items() if uuid.startswith(prefixes))
    return next((importlib.import_module(module).VENDOR for module in modules), None)


def is_unknown_to_runtime(uuid: str) -> bool:
    """Whether it is only our own name for the GPU, which a job could not choose it by."""
    vendor = vendor_of(uuid)
    return vendor is not None and not vendor.runtime_takes_uuids


def is_slice(uuid: str) -> bool:
    vendor = vendor_of(uuid)
    return vendor is not None and vendor.is_slice(uuid)


class OpenedGpus(NamedTuple):
    """Each UUID is in one of the two."""

    readers: dict[str, GpuReader]
    problems: dict[str, str]


@contextmanager
def opened_gpus(uuids: Iterable[str]) -> Iterator[OpenedGpus]:
    """Opens what can be opened, and says why not of the rest. Nothing is imported afterwards."""
    wanted = list(dict.fromkeys(uuids))
    readers: dict[str, GpuReader] = {}
    problems = dict.fromkeys(wanted, "no vendor has a GPU of this UUID")
    with ExitStack() as stack:
        for module, prefixes in (VENDORS | _SIMULATED).items():
            if not (own := [uuid for uuid in wanted if uuid.startswith(prefixes)]):
                continue
            opener: GpuOpener = importlib.import_module(module).VENDOR
            try:
                stack.enter_context(opener.session(own))
            except DriverError as error:
                problems |= dict.fromkeys(own, str(error))
                continue
            for uuid in own:
                try:
                    readers[uuid] = opener.open_reader(uuid)
                except DriverError as error:
                    problems[uuid] = str(error)
                else:
                    stack.callback(readers[uuid].close)
                    del problems[uuid]
        yield OpenedGpus(readers, problems)
