"""Jobs and recordings side by side."""

import itertools
from collections.abc import Callable
from typing import Any

from gpu_metrics.base import units
from gpu_metrics.model.comparable import Comparable, mean_sm_active_pct
from gpu_metrics.model.summary import Totals
from gpu_metrics.report.columns import WIDTH, fit, table_lines
from gpu_metrics.report.escapes import printable_throughout
from gpu_metrics.report.tables import Record

_LABEL_WIDTH = 12
_LEAST_COLUMN_WIDTH = 18
# Each line's label, field, form, and whether to show its ratio to the first job's.
_LINES: tuple[tuple[str, str, Callable[[Any], str], bool], ...] = (
    ("Job", "id", str, False),
    ("Environment", "environment", str, False),
    ("Node", "node", str, False),
    ("Samples", "samples", units.number, False),
    ("Name", "name", str, False),
    ("Scheduler", "scheduler", str, False),
    ("State", "state", str, False),
    ("Model", "models", ", ".join, False),
    ("GPUs", "gpus", units.number, True),
    ("Time", "held_s", units.duration, True),
    ("GPU-hours", "gpu_hours", units.number, True),
    ("Unused GPU-h", "unused_gpu_hours", units.number, False),
    ("Idle GPU-h", "idle_gpu_hours", units.number, False),
    ("Utilization", "util_mean_pct", units.percent, False),
    ("SMs busy", "sm_active_pct", units.percent, False),
    ("Memory held", "mem_peak_mib", units.memory, True),
    ("Power a GPU", "power_mean_w", units.watts, True),
    ("Hottest", "temp_max_c", units.celsius, False),
    ("PCIe out", "pcie_tx_mean_kib_per_s", lambda kib: units.rate(kib / 1024), True),
    ("PCIe in", "pcie_rx_mean_kib_per_s", lambda kib: units.rate(kib / 1024), True),
    ("NVLink out", "nvlink_tx_mean_mib_per_s", units.rate, True),
    ("NVLink in", "nvlink_rx_mean_mib_per_s", units.rate, True),
    ("Throttled", "throttled_s", units.duration, False),
    ("CPU use", "cpu_util_pct", units.percent, False),
    ("GPU energy", "energy_j", units.energy, True),
    ("CO2", "co2_g", units.grams, True),
    ("Cost", "cost", units.hundredths, False),
    ("Currency", "currency", str, False),
    ("Measured", "coverage_pct", units.percent, False),
)


def compared(summary: Comparable) -> Record:
    job, host, footprint = summary["job"], summary["host"], summary["footprint"]
    totals: Record = summary["totals"]
    throttled_s = [gpu["throttled_s"] for gpu in summary["gpus"] if gpu["throttled_s"] is not None]
    return {
        "id": job["display_id"] or job["id"],
        "scheduler": job["scheduler"],
        "cluster": job["cluster"],
        "user": job["user"],
        "name": job["name"],
        "state": job["state"],
        "start": job["start"],
        "held_s": job["held_s"],
        "models": sorted({gpu["name"] for gpu in summary["gpus"] if gpu["name"]}),
        **{field: totals[field] for field in Totals.__annotations__},
        "sm_active_pct": mean_sm_active_pct(summary["gpus"]),
        "throttled_s": max(throttled_s, default=None),
        "cpu_util_pct": host and host["cpu_util_pct"],
        "co2_g": footprint and footprint["co2_g"],
        "cost": footprint and footprint["cost"],
        "currency": footprint and footprint["currency"],
        "advice": [advice["rule"] for advice in summary["advice"]],
        "final": summary["final"],
        "simulated": summary["simulated"],
    }


def side_by_side(records: list[Record], *, ascii: bool) -> str:
    jobs = printable_throughout(records, ascii=ascii)
    width = max((WIDTH - _LABEL_WIDTH) // len(jobs) - 2, _LEAST_COLUMN_WIDTH)
    lines = []
    for label, field, show, has_ratio in _LINES:
        first, *_ = values = [job.get(field) for job in jobs]
        cells = [units.UNKNOWN if value in (None, []) else show(value) for value in values]
        for n, value in enumerate(values):
            if has_ratio and first and value is not None and cells[n] != cells[0]:
                cells[n] += f" (x{units.number(value / first)})"
        if set(cells) != {units.UNKNOWN}:
            # An id is never cut: it is what the reader types next.
            lines.append([label, *(c if field == "id" else fit(c, width).rstrip() for c in cells)])
    remarks = list(map(_remarks, jobs))
    for label, lists in (("Advice", [job.get("advice") or [] for job in jobs]), ("Note", remarks)):
        for n, words in enumerate(itertools.zip_longest(*lists, fillvalue="")):
            lines.append([label if n == 0 else "", *words])
    heads, *rows = lines
    return "".join(f"{line}\n" for line in table_lines(heads, rows, [True] * len(heads)))


def _remarks(job: Record) -> list[str]:
    remarks = ["SIMULATED"] if job.get("simulated") else []
    return [*remarks, "figures so far"] if job.get("final") is False else remarks
