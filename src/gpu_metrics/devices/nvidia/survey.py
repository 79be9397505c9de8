"""Measures the driver itself: its sample buffers, and what each of a sampler's calls costs."""

import re
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from typing import Any

import pynvml

from gpu_metrics.base import clock, proc
from gpu_metrics.devices.gpu import DriverError
from gpu_metrics.devices.nvidia.card import NvidiaGpu
from gpu_metrics.devices.nvidia.driver import Probe, as_driver_error, session, stop_keeping
from gpu_metrics.devices.nvidia.inventory import list_cards
from gpu_metrics.devices.nvidia.opening import handle_of, session_for
from gpu_metrics.devices.survey import Call, DeviceSurvey, Ring

READINGS = 10
READING_EVERY_S = 0.2
_RINGS = {
    "utilization": pynvml.NVML_GPU_UTILIZATION_SAMPLES,
    "memory activity": pynvml.NVML_MEMORY_UTILIZATION_SAMPLES,
    "power": pynvml.NVML_TOTAL_POWER_SAMPLES,
}


def survey() -> DeviceSurvey:
    cards = list(filter(None, list_cards()))
    if not cards:
        raise DriverError("no GPU is answering")
    # Or the GPUs that were opened for that list would still be open.
    stop_keeping()
    with session_for([cards[-1].uuid]):
        NvidiaGpu(cards[-1].uuid).close()
        others = _open_device_files() - {f"/dev/nvidia{cards[-1].minor}"}
    with session():
        rings = [_ring(card.uuid, kind) for card in cards for kind in _RINGS]
    with _calls_timed() as costs_s:
        _act_as_sampler([uuid for card in cards for uuid in card.slice_uuids or [card.uuid]])
    calls = [
        Call(
            name=name,
            count=len(times_s),
            median_us=round(statistics.median(times_s) * 1e6, 1),
            longest_us=round(max(times_s) * 1e6, 1),
        )
        for name, times_s in costs_s.items()
    ]
    calls.sort(key=lambda call: -call["median_us"])
    return DeviceSurvey(rings=rings, calls=calls, other_devices_opened=sorted(others))


def _open_device_files() -> set[str]:
    targets = proc.own_open_files().values()
    return {target for target in targets if re.fullmatch(r"/dev/nvidia\d+", target)}


def _ring(uuid: str, kind: str) -> Ring:
    with as_driver_error():
        handle = handle_of(uuid)

    def stamps_us() -> list[int]:
        with suppress(pynvml.NVMLError_NotFound):
            _, samples = pynvml.nvmlDeviceGetSamples(handle, _RINGS[kind], 0)
            return sorted({sample.timeStamp for sample in samples} - {0})
        return []

    probe = Probe(stamps_us)
    stamps = probe.read() or []
    ring = Ring(
        uuid=uuid, kind=kind, samples=len(stamps), period_s=None, depth_s=None, problem=None
    )
    if len(stamps) < 2:
        ring["problem"] = probe.problem or "the driver has no samples"
    else:
        # By the median, which a garbled stamp or an idle gap does not move.
        period_s = statistics.median(b - a for a, b in pairwise(stamps)) / 1e6
        ring["period_s"], ring["depth_s"] = period_s, round(period_s * len(stamps), 3)
    return ring


def _act_as_sampler(uuids: list[str]) -> None:
    with session(), ExitStack() as stack:
        gpus = [NvidiaGpu(uuid) for uuid in uuids]
        for gpu in gpus:
            stack.callback(gpu.close)
        for _ in range(READINGS):
            for gpu in gpus:
                gpu.read(clock.monotonic_s(), is_full=True)
                gpu.processes()
                gpu.activity_by_pid()
            clock.sleep(READING_EVERY_S)


@contextmanager
def _calls_timed() -> Iterator[dict[str, list[float]]]:
    """The library's own functions, without what pynvml does around them."""
    costs_s: dict[str, list[float]] = defaultdict(list)
    look_up = pynvml._nvmlGetFunctionPointer

    def timed_function(name: str) -> Callable[..., Any]:
        function = look_up(name)

        def call(*arguments: Any) -> Any:
            began_s = time.perf_counter()
            result = function(*arguments)
            costs_s[name].append(time.perf_counter() - began_s)
            return result

        return call

    pynvml._nvmlGetFunctionPointer = timed_function
    try:
        yield costs_s
    finally:
        pynvml._nvmlGetFunctionPointer = look_up
