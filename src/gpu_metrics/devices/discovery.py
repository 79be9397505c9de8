"""The GPUs of all vendors that this process may use."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from gpu_metrics.base.waiting import NoAnswer, in_time
from gpu_metrics.devices import slow_start
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.meter import LiveMeter
from gpu_metrics.devices.registry import vendors
from gpu_metrics.devices.vendor import FoundGpu, FoundGpus, Vendor

T = TypeVar("T")


class Visible(NamedTuple):
    """The GPUs that a program with some environment would use."""

    uuids: list[str]
    # The same, should its runtime pass over the GPUs that do not answer when it counts.
    if_renumbered: list[str]
    among: dict[Vendor, list[FoundGpu | None]]


def gpus_of(vendor: Vendor, timeout_s: float | None) -> FoundGpus:
    """The time limit is for a driver that has started. The start has a longer one of its own."""
    if timeout_s is None:
        return vendor.list_gpus()
    whom, session = f"the {vendor.name} driver", vendor.started()

    def list_and_stop() -> FoundGpus:
        try:
            return vendor.list_gpus()
        finally:
            session.__exit__(None, None, None)

    try:
        in_time(session.__enter__, slow_start.TIMEOUT_S, whom)
        return in_time(list_and_stop, timeout_s, whom)
    except NoAnswer as error:
        raise DriverError(str(error)) from None


def gpus_by_vendor(timeout_s: float | None = None) -> dict[Vendor, list[FoundGpu | None]]:
    """Only the vendors that have some here."""
    return _from_each_vendor(
        lambda vendor: gpus_of(vendor, timeout_s), lambda gpu: bool(gpu and gpu.may_be_for_display)
    )


def visible_uuids(environ: Mapping[str, str], timeout_s: float) -> Visible:
    """DriverError if there are none."""
    found = gpus_by_vendor(timeout_s)
    visible = Visible([], [], found)
    for vendor, gpus in found.items():
        visible.uuids.extend(vendor.visible_uuids(gpus, environ))
        visible.if_renumbered.extend(vendor.visible_uuids(list(filter(None, gpus)), environ))
    if not visible.uuids:
        has_mute = not all(map(all, found.values()))
        raise DriverError("the GPU is not answering" if has_mute else "no GPU is visible here")
    return visible


def start_meters(timeout_s: float) -> list[LiveMeter]:
    """One a card. Each vendor's indexes go on from those of the one before."""
    by_vendor = _from_each_vendor(
        lambda vendor: vendor.start_meters(timeout_s),
        lambda meter: meter.identity.may_be_for_display,
    )
    meters = [meter for own in by_vendor.values() for meter in own]
    for index, meter in enumerate(meters):
        meter.identity = meter.identity._replace(card_index=index)
    return meters


def _from_each_vendor(
    ask: Callable[[Vendor], Sequence[T]], may_be_for_display: Callable[[T], bool]
) -> dict[Vendor, list[T]]:
    """A vendor's driver may be absent only where all the GPUs are others'."""
    answers, errors = {}, {}
    for vendor in vendors():
        try:
            answers[vendor] = list(ask(vendor))
        except DriverError as error:
            errors[vendor] = error
    for vendor, failure in errors.items():
        if vendor.card_files() or not any(answers.values()):
            raise failure
    computing = {
        vendor: [gpu for gpu in gpus if not may_be_for_display(gpu)]
        for vendor, gpus in answers.items()
    }
    for vendor in answers:
        if any(gpus for other, gpus in computing.items() if other is not vendor):
            answers[vendor] = computing[vendor]
    return {vendor: gpus for vendor, gpus in answers.items() if gpus}
