"""Momentary readings that the sampler and the live views share.

A sensor that is absent can answer 0 without an error, which no GPU at work draws or measures.
"""

from typing import Any

import pynvml

from gpu_metrics.devices.gpu import MAX_CLOCK_MHZ, MAX_POWER_W, MAX_TEMP_C
from gpu_metrics.devices.nvidia.driver import Probe
from gpu_metrics.devices.nvidia.processes import MAX_MEMORY_BYTES


def memory(handle: Any) -> Probe[Any]:
    """An older driver counts its own reserve as used."""
    return Probe(
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2),
        lambda: pynvml.nvmlDeviceGetMemoryInfo(handle),
        plausible=lambda memory: max(memory.used, 1) <= memory.total <= MAX_MEMORY_BYTES,
    )


def power_w(handle: Any) -> Probe[float]:
    return Probe(
        lambda: pynvml.nvmlDeviceGetPowerUsage(handle) / 1000,
        plausible=lambda watts: 0 < watts <= MAX_POWER_W,
    )


def power_limit_w(handle: Any) -> Probe[float]:
    return Probe(
        lambda: pynvml.nvmlDeviceGetEnforcedPowerLimit(handle) / 1000,
        plausible=lambda watts: 0 < watts <= MAX_POWER_W,
    )


def temperature_c(handle: Any) -> Probe[float]:
    sensor = pynvml.NVML_TEMPERATURE_GPU
    return Probe(
        lambda: pynvml.nvmlDeviceGetTemperatureV(handle, sensor),
        lambda: pynvml.nvmlDeviceGetTemperature(handle, sensor),
        plausible=lambda celsius: 0 < celsius <= MAX_TEMP_C,
    )


def clock_mhz(handle: Any, domain: int) -> Probe[float]:
    return Probe(
        lambda: pynvml.nvmlDeviceGetClockInfo(handle, domain),
        plausible=lambda mhz: mhz <= MAX_CLOCK_MHZ,
    )


def clock_reasons(handle: Any) -> Probe[int]:
    return Probe(
        lambda: pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle),
        lambda: pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle),
    )
