"""Parts made by the real sampler's arithmetic, from loads written out in a test."""

from gpu_metrics.devices.gpu import Reading, Span
from gpu_metrics.model.allocation import whole_gpu
from gpu_metrics.sampler.figures import gpu_part
from gpu_metrics.sampler.totals import GpuTotals

START = 1_800_000_000


class QuietGpu:
    name = "Test GPU"
    mig_fraction = None
    rejected_readings = 0
    problems = caveats = {}  # noqa: RUF012


def totals_of(stretches, mem_mib=1000, total_mib=8000):
    """Each stretch is seconds and utilization, which is None where nothing was read."""
    totals, now_s = GpuTotals(), 0
    for seconds, util_pct in stretches:
        now_s += seconds
        if util_pct is not None:
            levels = {
                "util_pct": [Span(now_s, seconds, util_pct)],
                "power_w": [Span(now_s, seconds, 200)],
            }
            totals.add(Reading(levels, {"mem_peak_mib": mem_mib, "mem_total_mib": total_mib}, {}))
    return totals


def part_of(node, gpu_totals, held_s, nodes=None, final=True):
    job = {"scheduler": "slurm", "cluster": "c", "id": "7", "restart": 0, "user": "user"}
    job |= {"uid": 1000, "gid": 1000, "partition": "p", "nodes": nodes or node, "report_dir": None}
    return {
        "schema": 1,
        "job": job,
        "node": node,
        "simulated": False,
        "final": final,
        "started_at": START,
        "measured_from": START,
        "updated_at": START + held_s,
        "gpus": [
            gpu_part(whole_gpu(f"GPU-{n:08}-{node}"), QuietGpu(), totals, held_s)
            for n, totals in enumerate(gpu_totals)
        ],
        "notes": [],
    }
