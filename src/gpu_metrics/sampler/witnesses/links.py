"""NVLink's byte counters against its rates. On some GPUs the counters stand still."""

from gpu_metrics.devices.gpu import MIB, Count, Level
from gpu_metrics.sampler.totals import GpuTotals

METHOD = "from the links' rates, since their counter stood still"
# Idle links carry a little traffic of their own, which the counters rightly leave out.
_PLAINLY_USED_MIB_PER_S = 100
_RATES: dict[Count, Level] = {
    "nvlink_tx_bytes": "nvlink_tx_mib_per_s",
    "nvlink_rx_bytes": "nvlink_rx_mib_per_s",
}


def corrected_bytes(totals: GpuTotals) -> dict[Count, int]:
    corrected = {}
    for count, level in _RATES.items():
        rate = totals.levels[level]
        if totals.counts.get(count) == 0 and rate.total > _PLAINLY_USED_MIB_PER_S * rate.covered_s:
            corrected[count] = round(rate.total * MIB)
    return corrected
