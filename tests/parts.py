"""Parts made by the real sampler's arithmetic, from loads written out in a test."""

from gpu_metrics.devices.gpu import Reading, Span
from gpu_metrics.model.allocation import whole_gpu
from gpu_metrics.sampler.figures import gpu_part
from gpu_metrics.sampler.totals import GpuTotals

START = 1_800_000_000


class QuietGpu:
    name = "Test GPU"
    mig_fraction = fault = None
    rejected_readings = 0
    problems = caveats = {}  # noqa: RUF012


def totals_of(stretches, mem_mib=1000, total_mib=8000):
    """Each stretch is seconds and utilization, which is None where nothing was read.

    It may go on with watts and memory activity.
    """
    totals, now_s = GpuTotals(), 0
    for seconds, util_pct, *rest in stretches:
        now_s += seconds
        if util_pct is not None:
            power_w, activity_pct = rest or (200, util_pct / 2)
            values = {"util_pct": util_pct, "power_w": power_w, "mem_used_mib": mem_mib}
            values |= {"mem_activity_pct": activity_pct, "throttled": 0}
            levels = {level: [Span(now_s, seconds, value)] for level, value in values.items()}
            peaks = {"mem_peak_mib": mem_mib, "mem_total_mib": total_mib}
            peaks |= {"temp_max_c": round(32 + util_pct / 2.5)}
            totals.add(Reading(levels, peaks, {"ecc_corrected": 0, "ecc_uncorrected": 0}))
    return totals


def part_of(node, gpu_totals, held_s, nodes=None, final=True):
    job = {"scheduler": "slurm", "cluster": "c", "id": "7", "restart": 0, "user": "user"}
    job |= {"uid": 1000, "gid": 1000, "partition": "p", "nodes": nodes or node, "report_dir": None}
    job |= {"array_folder": None, "work_dir": None}
    return {
        "schema": 1,
        "job": job,
        "node": node,
        "simulated": False,
        "final": final,
        "started_at": START,
        "measured_from": START,
        "updated_at": START + held_s,
        "clock_step_s": None,
        "outlived_job": None,
        "overran_s": None,
        "step_gpus": None,
        "gpus": [
            gpu_part(whole_gpu(f"GPU-{n:08}-{node}"), QuietGpu(), totals, (0, held_s))
            for n, totals in enumerate(gpu_totals)
        ],
        "notes": [],
    }
