"""The sampler's driver calls, as often, through pynvml, and nothing done with the answers."""

import itertools
import sys
import time
from contextlib import suppress

import pynvml

FIELDS = [3, 4, (138, 0xFFFFFFFF), (139, 0xFFFFFFFF), 74, 271, 75, 269, 270]
METRICS = (1, 2, 3, 5, 10, 20, 21, 60, 61)
RINGS = (pynvml.NVML_GPU_UTILIZATION_SAMPLES, pynvml.NVML_MEMORY_UTILIZATION_SAMPLES)
WAKES_PER_PROCESS_LIST = 12


class Gpu:
    def __init__(self, uuid):
        self.handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        self.cursors = dict.fromkeys(RINGS, 0)
        self.events = pynvml.nvmlEventSetCreate()
        pynvml.nvmlDeviceRegisterEvents(
            self.handle, pynvml.nvmlEventTypeXidCriticalError, self.events
        )
        self.gpm = None
        with suppress(pynvml.NVMLError):
            self.snapshots = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
            pynvml.nvmlGpmSampleGet(self.handle, self.snapshots[1])
            self.gpm = pynvml.c_nvmlGpmMetricsGet_t(
                pynvml.NVML_GPM_METRICS_GET_VERSION, len(METRICS)
            )
            for metric, metric_id in zip(self.gpm.metrics, METRICS, strict=False):
                metric.metricId = metric_id

    def read(self, lists_processes):
        handle = self.handle
        with suppress(pynvml.NVMLError_Timeout):
            pynvml.nvmlEventSetWait_v2(self.events, 0)
        for ring, cursor in self.cursors.items():
            with suppress(pynvml.NVMLError_NotFound):
                _, samples = pynvml.nvmlDeviceGetSamples(handle, ring, cursor)
                self.cursors[ring] = max(sample.timeStamp for sample in samples)
        if self.gpm:
            pynvml.nvmlGpmSampleGet(handle, self.snapshots[0])
            self.snapshots.reverse()
            self.gpm.sample1, self.gpm.sample2 = self.snapshots
            pynvml.nvmlGpmMetricsGet(self.gpm)
        pynvml.nvmlDeviceGetPowerUsage(handle)
        pynvml.nvmlDeviceGetEnforcedPowerLimit(handle)
        pynvml.nvmlDeviceGetTemperatureV(handle, pynvml.NVML_TEMPERATURE_GPU)
        pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_MEM)
        pynvml.nvmlDeviceGetTotalEnergyConsumption(handle)
        pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2)
        pynvml.nvmlDeviceGetFieldValues(handle, FIELDS)
        if lists_processes:
            pynvml.nvmlDeviceGetComputeRunningProcesses_v3(handle)
            pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3(handle)
            pynvml.nvmlDeviceGetMPSComputeRunningProcesses_v3(handle)


pynvml.nvmlInit()
gpus = list(map(Gpu, sys.argv[1:]))
for wakes in itertools.count():
    time.sleep(5)
    for gpu in gpus:
        gpu.read(wakes % WAKES_PER_PROCESS_LIST == 0)
