"""Doctor's checks of the driver and the GPUs."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack

from gpu_metrics.admin.doctor.finding import Finding, failed, noted, passed
from gpu_metrics.base.errors import Failure
from gpu_metrics.base.waiting import in_time
from gpu_metrics.devices.amd import inventory as amd
from gpu_metrics.devices.amd.table import TableFile
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia import procfs, survey
from gpu_metrics.devices.nvidia.inventory import Card
from gpu_metrics.model.part import GpuFigures
from gpu_metrics.sampler.loop import open_gpus
from gpu_metrics.sampler.node import NodeRecorder as Account
from gpu_metrics.schedulers.standalone import DRIVER_TIMEOUT_S, list_cards_in_time, local_allocation

# Some products give one sample a second.
TRIAL_S = 1.2
_MEND_DRIVER = "Mend the driver until `nvidia-smi` works."
_FIGURES = {
    "util_mean_pct": "utilization",
    "mem_peak_mib": "memory",
    "energy_j": "energy",
    "temp_max_c": "temperature",
    "throttled_s": "throttling",
    "sm_active_pct": "SM activity",
    "ecc_corrected": "ECC errors",
    "xid_errors": "Xid errors",
}


class Gpus:
    """This host's GPUs. One without any, such as a login node, passes."""

    def __init__(self) -> None:
        self.cards: list[Card] = []
        self.amd_uuids: list[str] = []
        self.surveyed: survey.Survey | None = None

    def check_driver(self) -> Iterator[Finding]:
        amd_findings = list(self._check_amd())
        yield from amd_findings
        try:
            listed = list_cards_in_time()
        except DriverError as error:
            if procfs.device_files():
                yield failed("driver", str(error), _MEND_DRIVER)
            elif not amd_findings:
                yield noted("driver", str(error), "That is no fault on a host without GPUs.")
            return
        self.cards = [card for card in listed if card]
        for position, card in enumerate(listed):
            if card:
                yield passed("gpu", f"{position} in PCI order: {card.uuid}, {card.name}")
            else:
                remedy = "See `nvidia-smi` and the kernel's log."
                yield failed("gpu", "a GPU is not answering", remedy)

    def check_figures(self) -> Iterator[Finding]:
        """Reads each GPU as a sampler would."""
        uuids = [uuid for card in self.cards for uuid in card.slice_uuids or [card.uuid]]
        uuids += self.amd_uuids
        try:
            trial = in_time(lambda: _trial(uuids), DRIVER_TIMEOUT_S, "the driver") if uuids else []
        except Failure as error:
            yield failed("figures", str(error), _MEND_DRIVER)
            return
        alike: dict[Finding, list[str]] = defaultdict(list)
        for figures in trial:
            for finding in _judge(figures):
                alike[finding].append(str(figures["uuid"]))
        for finding, named in alike.items():
            whom = "every GPU" if len(named) == len(trial) > 1 else ", ".join(named)
            yield finding._replace(text=f"{whom}: {finding.text}")

    def check_hardware(self, interval_s: float) -> Iterator[Finding]:
        if not self.cards:
            yield noted("hardware", "there is no NVIDIA GPU to measure", None)
            return
        try:
            found = in_time(lambda: survey.survey(self.cards), 4 * DRIVER_TIMEOUT_S, "the driver")
        except Failure as error:
            yield failed("hardware", str(error), _MEND_DRIVER)
            return
        self.surveyed = found
        for ring in found["rings"]:
            yield _judge_ring(ring, interval_s)
        for call in found["calls"]:
            cost = f"median {call['median_us']:,.0f} us, longest {call['longest_us']:,.0f} us"
            yield passed("call", f"{call['name']}: {cost}, in {call['count']} calls")
        if others := found["other_devices_opened"]:
            yield noted(
                "hardware",
                f"a sampler of {self.cards[-1].uuid} alone also holds {', '.join(others)} open",
                "So one job's sampler may block the reset of another job's GPU on this node.",
            )

    def _check_amd(self) -> Iterator[Finding]:
        devices, usable = amd.list_devices(), amd.usable_devices()
        self.amd_uuids = [device.uuid for device in usable]
        if amd.cards() and not devices:
            remedy = "That is no fault inside a job without GPUs. Otherwise see the kernel's log."
            yield noted("driver", "amdgpu has GPUs, but KFD shows none for computing", remedy)
        for device in devices:
            if device in usable:
                position = usable.index(device)
                yield passed("gpu", f"{position} in ROCm's order: {device.uuid}, {device.name}")
            else:
                text = f"{device.uuid}, {device.name}: you cannot open {amd.device_file(device)}"
                remedy = "Its users need that file's group, which is often `render`."
                yield noted("gpu", text, remedy)
            table = TableFile(device)
            if not table.read():
                remedy = "Its figures will be polled estimates, or absent for a partition."
                yield noted("gpu", f"{device.uuid} has no accumulators: {table.problem}", remedy)


def _trial(uuids: list[str]) -> list[GpuFigures]:
    allocation = local_allocation(uuids, TRIAL_S, None)
    with ExitStack() as stack:
        account = Account(allocation, open_gpus(allocation, stack))
        account.read()
        time.sleep(TRIAL_S)
        account.read(is_last=True)
        return [gpu["figures"] for gpu in account.part(final=True)["gpus"]]


def _judge(figures: GpuFigures) -> Iterator[Finding]:
    readable = [name for field, name in _FIGURES.items() if field not in figures["unavailable"]]
    if not readable:
        reason = figures["unavailable"]["util_mean_pct"]
        yield failed("figures", f"nothing can be read: {reason}", _MEND_DRIVER)
        return
    yield passed("figures", ", ".join(readable))
    gaps = defaultdict(list)
    for field, name in _FIGURES.items():
        if reason := figures["unavailable"].get(field, ""):
            gaps[reason].append(name)
        elif method := figures["estimated"].get(field):
            yield noted("figures", f"{name} is an estimate: {method}", None)
    for reason, names in gaps.items():
        yield noted("figures", f"no {', '.join(names)}: {reason}", None)


def _judge_ring(ring: survey.Ring, interval_s: float) -> Finding:
    label = f"{ring['uuid']}: {ring['kind']}"
    if ring["period_s"] is None or ring["depth_s"] is None:
        remedy = "Try again while the GPU is busy. Without samples, utilization is polled."
        is_used = ring["kind"] != "power"
        return noted("buffer", f"{label}: {ring['problem']}", remedy if is_used else None)
    text = (
        f"{label}: {ring['samples']} samples, {ring['period_s'] * 1000:.0f} ms apart, "
        f"cover {ring['depth_s']:.1f} s"
    )
    if ring["kind"] == "utilization" and ring["depth_s"] < interval_s:
        remedy = f"Samples are lost between readings: set `interval` below {ring['depth_s']:.1f}s."
        return failed("buffer", text, remedy)
    return passed("buffer", text)
