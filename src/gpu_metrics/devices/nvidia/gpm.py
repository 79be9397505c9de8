"""What the SMs, memory and links did, from two GPM snapshots. Hopper and later have them."""

from contextlib import suppress
from typing import Any

import pynvml

from gpu_metrics.devices.gpu import Level, Span
from gpu_metrics.devices.nvidia.driver import GARBAGE, Probe, layout_of, reason

NEEDS_HOPPER = "it needs GPM, which Hopper and later GPUs have"
# The counters are refreshed every 100 ms.
MIN_GAP_S = 0.11
# Over a longer gap a counter may have wrapped.
MAX_GAP_S = 30.0
_MAX_MIB_PER_S = 1e7

# Ids are those of nvml.h.
_METRICS: dict[Level, int] = {
    "util_pct": 1,
    "sm_active_pct": 2,
    "sm_occupancy_pct": 3,
    "tensor_active_pct": 5,
    "dram_active_pct": 10,
    "pcie_tx_mib_per_s": 20,
    "pcie_rx_mib_per_s": 21,
    "nvlink_rx_mib_per_s": 60,
    "nvlink_tx_mib_per_s": 61,
}
# An id for each engine of the kind. Only a slice is asked, since it has no other source.
_ENGINES: dict[Level, range] = {
    "decoder_pct": range(30, 38),
    "jpeg_pct": range(40, 48),
    "optical_flow_pct": range(50, 52),
    "encoder_pct": range(166, 170),
}
LEVELS_OF_A_CARD: list[Level] = [*(n for n in _METRICS if n != "util_pct"), "pcie_mib_per_s"]
LEVELS_OF_A_SLICE: list[Level] = ["util_pct", *LEVELS_OF_A_CARD, *_ENGINES]
_ANSWER = layout_of(pynvml.c_nvmlGpmMetric_t, nvmlReturn="I", value="d")


class Gpm:
    def __init__(self, card: Any, mig_slice: Any = None) -> None:
        self._card, self._slice = card, mig_slice
        self._asked = list(_METRICS.items())
        if mig_slice:
            self._asked += [(level, number) for level, ids in _ENGINES.items() for number in ids]
        self._instance_id: int | None = None
        self._samples: list[Any] = []  # the older first
        self._request: Any = None
        self._answers = memoryview(b"")
        self._taken_s: float | None = None
        self._snapshot = Probe(self._take_snapshot)
        self._metrics = Probe(self._compute)
        self._problems: dict[Level, str] = {}
        self.rejected = 0

    def problem(self, level: Level) -> str | None:
        if self._snapshot.is_given_up and not self._samples:
            return NEEDS_HOPPER
        return self._snapshot.problem or self._metrics.problem or self._problems.get(level)

    def read(self, now_s: float) -> dict[Level, list[Span]]:
        since_s = self._taken_s
        if since_s is not None and now_s - since_s < MIN_GAP_S:
            return {}
        if not self._snapshot.read():
            return {}
        self._taken_s = now_s
        if since_s is None or now_s - since_s > MAX_GAP_S:
            return {}
        means = self._metrics.read() or {}
        if "pcie_tx_mib_per_s" in means and "pcie_rx_mib_per_s" in means:
            means["pcie_mib_per_s"] = means["pcie_tx_mib_per_s"] + means["pcie_rx_mib_per_s"]
        return {level: [Span(now_s, now_s - since_s, mean)] for level, mean in means.items()}

    def close(self) -> None:
        for sample in self._samples:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlGpmSampleFree(sample)

    def _take_snapshot(self) -> bool:
        if not self._samples:
            if not pynvml.nvmlGpmQueryDeviceSupport(self._card).isSupportedDevice:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            if self._slice:
                self._instance_id = pynvml.nvmlDeviceGetGpuInstanceId(self._slice)
            self._samples = [pynvml.nvmlGpmSampleAlloc(), pynvml.nvmlGpmSampleAlloc()]
        if self._instance_id is None:
            pynvml.nvmlGpmSampleGet(self._card, self._samples[0])
        else:
            pynvml.nvmlGpmMigSampleGet(self._card, self._instance_id, self._samples[0])
        self._samples.reverse()
        return True

    def _compute(self) -> dict[Level, float]:
        if self._request is None:
            self._request = pynvml.c_nvmlGpmMetricsGet_t(
                pynvml.NVML_GPM_METRICS_GET_VERSION, len(self._asked)
            )
            for metric, (_, metric_id) in zip(self._request.metrics, self._asked, strict=False):
                metric.metricId = metric_id
            self._answers = memoryview(self._request.metrics).cast("B")
        self._request.sample1, self._request.sample2 = self._samples
        self._ask()
        means: dict[Level, float] = {}
        for (level, _), (code, value) in zip(
            self._asked, _ANSWER.iter_unpack(self._answers), strict=False
        ):
            most = 100 if level.endswith("_pct") else _MAX_MIB_PER_S
            if code:
                self._problems[level] = reason(code)
            # A share can pass 100 by a little, since its two counters are not read at one instant.
            elif 0 <= value <= 1.05 * most:
                # Of several engines, the busiest.
                means[level] = min(max(value, means.get(level, 0)), most)
            else:
                self._problems[level] = GARBAGE
                self.rejected += 1
        if problem := self._problems.get("pcie_tx_mib_per_s"):
            self._problems["pcie_mib_per_s"] = problem
        return means

    def _ask(self) -> None:
        try:
            pynvml.nvmlGpmMetricsGet(self._request)
        except pynvml.NVMLError_InvalidArgument:
            if len(self._asked) == len(_METRICS):
                raise
            # A driver that does not know an engine's id may refuse the whole request.
            del self._asked[len(_METRICS) :]
            self._request.numMetrics = len(_METRICS)
            self._problems |= dict.fromkeys(_ENGINES, reason(pynvml.NVML_ERROR_FUNCTION_NOT_FOUND))
            pynvml.nvmlGpmMetricsGet(self._request)
