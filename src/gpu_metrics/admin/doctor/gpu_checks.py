"""Doctor's checks of the driver and the GPUs."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from gpu_metrics.admin.doctor.result import CheckResult, failed, noted, passed
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.base.files import to_json
from gpu_metrics.base.waiting import in_time
from gpu_metrics.devices import slow_start
from gpu_metrics.devices.discovery import gpus_of
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.registry import vendors
from gpu_metrics.devices.survey import DeviceSurvey, Ring
from gpu_metrics.devices.vendor import FoundGpu, Vendor
from gpu_metrics.model.part import GpuFigures
from gpu_metrics.sampler.loop import open_gpus
from gpu_metrics.sampler.node import NodeRecorder
from gpu_metrics.schedulers.standalone.sampling import DRIVER_TIMEOUT_S, local_allocation

# Some products give one sample a second.
TRIAL_S = 1.2
RECORDING_S = 10
# For work that may have to start the driver again, and open each GPU.
_LONG_TIMEOUT_S = 3 * slow_start.TIMEOUT_S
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


class GpuChecks:
    """This host's GPUs. One without any, such as a login node, passes."""

    def __init__(self) -> None:
        self.cards: dict[Vendor, list[FoundGpu]] = {}  # of the vendors that have some here
        self.surveyed: DeviceSurvey | None = None

    def check_driver(self) -> Iterator[CheckResult]:
        absent, has_remarks = [], False
        for vendor in vendors():
            try:
                listed = gpus_of(vendor, DRIVER_TIMEOUT_S)
            except DriverError as error:
                if vendor.card_files():
                    yield failed("driver", str(error), vendor.driver_remedy)
                else:
                    absent.append(str(error))
                continue
            if cards := list(filter(None, listed)):
                self.cards[vendor] = cards
            for remark in vendor.remarks_on(listed):
                has_remarks = True
                yield CheckResult(*remark)
        if not has_remarks:
            for reason in absent:
                yield noted("driver", reason, "That is no fault on a host without GPUs.")

    def check_figures(self) -> Iterator[CheckResult]:
        """Reads each GPU as a sampler would."""
        remedies = {
            uuid: vendor.driver_remedy
            for vendor, cards in self.cards.items()
            for card in cards
            for uuid in card.workable_uuids
        }
        if not remedies:
            return
        try:
            trial = in_time(lambda: _trial(list(remedies)), DRIVER_TIMEOUT_S, "the driver")
        except Failure as error:
            yield failed("figures", str(error), " ".join(dict.fromkeys(remedies.values())))
            return
        alike: dict[CheckResult, list[str]] = defaultdict(list)
        for figures in trial:
            uuid = str(figures["uuid"])
            for result in _judge(figures, remedies[uuid]):
                alike[result].append(uuid)
        for result, named in alike.items():
            whom = "every GPU" if len(named) == len(trial) > 1 else ", ".join(named)
            yield result._replace(text=f"{whom}: {result.text}")

    def check_hardware(self, interval_s: float) -> Iterator[CheckResult]:
        able = [vendor for vendor in vendors() if vendor.can_survey]
        present = [vendor for vendor in able if vendor in self.cards]
        if not present:
            names = " or ".join(vendor.name for vendor in able)
            yield noted("hardware", f"there is no {names} GPU to measure", None)
        for vendor in present:
            yield from self._check_survey(vendor, interval_s)

    def record(self, file: Path) -> CheckResult:
        """Even a driver whose GPUs have all failed, since that is what a report would be about."""
        able = [vendor for vendor in vendors() if vendor.can_survey]
        vendor = next((vendor for vendor in able if vendor in self.cards), able[0])
        try:
            recording = in_time(lambda: vendor.record(RECORDING_S), _LONG_TIMEOUT_S, "the driver")
        except Failure as error:
            return failed("record", f"nothing was recorded: {error}", vendor.driver_remedy)
        try:
            file.write_bytes(to_json(recording))
        except OSError as error:
            return failed("record", describe(error), "Name a file that you may write.")
        count = sum(len(device["calls"]) for device in recording["devices"])
        return passed("record", f"{count:,} answers of the {vendor.name} driver are in {file}")

    def _check_survey(self, vendor: Vendor, interval_s: float) -> Iterator[CheckResult]:
        try:
            found = in_time(vendor.survey, _LONG_TIMEOUT_S, "the driver")
        except Failure as error:
            yield failed("hardware", str(error), vendor.driver_remedy)
            return
        self.surveyed = self.surveyed or DeviceSurvey(rings=[], calls=[], other_devices_opened=[])
        self.surveyed["rings"] += found["rings"]
        self.surveyed["calls"] += found["calls"]
        self.surveyed["other_devices_opened"] += found["other_devices_opened"]
        for ring in found["rings"]:
            yield _judge_ring(ring, interval_s)
        for call in found["calls"]:
            cost = f"median {call['median_us']:,.0f} us, longest {call['longest_us']:,.0f} us"
            yield passed("call", f"{call['name']}: {cost}, in {call['count']} calls")
        if others := found["other_devices_opened"]:
            last = self.cards[vendor][-1]
            yield noted(
                "hardware",
                f"measuring {last.uuid} alone also holds {', '.join(others)} open",
                "So measuring one job may block the reset of another job's GPU on this node.",
            )


def _trial(uuids: list[str]) -> list[GpuFigures]:
    allocation = local_allocation(uuids, TRIAL_S, None)
    with ExitStack() as stack:
        recorder = NodeRecorder(allocation, open_gpus(allocation, stack))
        recorder.read()
        time.sleep(TRIAL_S)
        recorder.read(is_last=True)
        return [gpu["figures"] for gpu in recorder.part(final=True)["gpus"]]


def _judge(figures: GpuFigures, remedy: str) -> Iterator[CheckResult]:
    readable = [name for field, name in _FIGURES.items() if field not in figures["unavailable"]]
    if figures["faults"]:
        yield failed("figures", figures["faults"][0], remedy)
        return
    if not readable:
        reason = figures["unavailable"]["util_mean_pct"]
        yield failed("figures", f"nothing can be read: {reason}", remedy)
        return
    yield passed("figures", f"can read {', '.join(readable)}")
    gaps = defaultdict(list)
    for field, name in _FIGURES.items():
        if reason := figures["unavailable"].get(field, ""):
            gaps[reason].append(name)
        elif method := figures["estimated"].get(field):
            yield noted("figures", f"{name} is an estimate: {method}", None)
    for reason, names in gaps.items():
        yield noted("figures", f"no {', '.join(names)}: {reason}", None)


def _judge_ring(ring: Ring, interval_s: float) -> CheckResult:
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
