"""Parts made by the real sampler's arithmetic, from loads written out in a test."""

from gpu_metrics.devices.gpu import Reading, Span
from gpu_metrics.host.stretch import HostStretch, ThreadUse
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


def thread(running, queued=0, *, pid=20, tid=None, name="loader", system=0, cores=8):
    return ThreadUse(pid, tid or pid, name, running, queued, system, frozenset(range(cores)))


def host_stretch(*threads, **changes):
    """Of a job with 8 CPUs and a cgroup, in which nothing happened but for those threads."""
    quiet = HostStretch(
        length_s=5.0,
        cpus=8,
        cores_used=sum(each.running_share for each in threads),
        unseen_cores=0,
        threads=sorted(threads, key=lambda each: -each.wanted_share),
        blocked_share=0,
        read_bytes_per_s=0,
        write_bytes_per_s=0,
        mem_mib=20_000,
        mem_source="cgroup",
        mem_limit_mib=100_000,
        has_mem_limit=True,
        mem_wait_share=0,
        oom_kills=0,
        are_oom_kills_exact=True,
        has_processes=True,
        has_lost_counters=False,
    )
    return quiet._replace(**changes)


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
        "host": None,
        "phases": None,
        "idle": None,
        "gpus": [
            gpu_part(whole_gpu(f"GPU-{n:08}-{node}", n), QuietGpu(), totals, (0, held_s))
            for n, totals in enumerate(gpu_totals)
        ],
        "notes": [],
    }
