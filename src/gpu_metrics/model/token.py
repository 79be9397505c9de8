"""The gm1: token, a summary small enough for the job's record."""

import math
import re

from gpu_metrics.model import formats
from gpu_metrics.model.policy_action import ending_in_pairs, pairs_of_ending
from gpu_metrics.model.summary import Job, JobSummary, Nodes, Totals
from gpu_metrics.model.verdict import BUILT_IN_GOOD_PCT, failure_of, verdict_of

TOKEN = re.compile(r"(?<!\S)gm1:(?:\w+=[\w.+-]*,?)+", re.ASCII)
JOULES_PER_WH = 3600


def token_numbers(summary: JobSummary, rows: int = 1) -> dict[str, float]:
    """Rounded as in the token, so that Flux's memo says the same."""
    return parse_token(format_token(summary, rows)) or {}


def format_token(summary: JobSummary, rows: int = 1) -> str:
    """Where the record is several rows that all get the same text, each has a share of the sums."""
    totals = summary["totals"]
    sums = (totals["gpu_hours"], totals["idle_gpu_hours"], totals.get("unused_gpu_hours"))
    gpu_hours, idle_hours, unused_hours, energy_j = (
        amount and amount / rows for amount in (*sums, totals["energy_j"])
    )
    pairs: dict[str, float | str | None] = {
        "gpus": totals["gpus"],
        "nodes": summary["nodes"]["expected"],
        "nodes_seen": summary["nodes"]["reported"],
        "gpu_h": _decimal(gpu_hours, places=2),
        "idle_h": _decimal(idle_hours, places=2),
        "util": _whole(totals["util_mean_pct"]),
        "mem_peak": _whole(totals["mem_peak_pct"]),
        "wh": _decimal(None if energy_j is None else energy_j / JOULES_PER_WH, places=1),
        "cov": _whole(totals["coverage_pct"]),
        "unused_h": _decimal(unused_hours, places=2),
        "rows": rows if rows > 1 else None,
        "sim": 1 if summary["simulated"] else None,
        **pairs_of_ending(summary["job"]),
    }
    return "gm1:" + ",".join(f"{key}={value}" for key, value in pairs.items() if value is not None)


def parse_token(text: str) -> dict[str, float] | None:
    """The numeric pairs of the token in a record's text, if it has one."""
    found = TOKEN.search(text)
    if not found:
        return None
    pairs = re.findall(r"(\w+)=(\d{1,15}(?:\.\d+)?)(?=,|$)", found[0])
    return {key: float(value) if "." in value else int(value) for key, value in pairs}


def summary_from_token(pairs: dict[str, float], job: Job) -> JobSummary:
    job = {**job, "policy": ending_in_pairs(pairs, job)}
    coverage_pct, rows = pairs.get("cov"), pairs.get("rows", 1)
    gpu_hours, idle_hours, unused_hours, energy_wh = (
        share and share * rows for share in map(pairs.get, ("gpu_h", "idle_h", "unused_h", "wh"))
    )
    measured_hours = None
    if gpu_hours is not None and coverage_pct is not None:
        measured_hours = round(gpu_hours * coverage_pct / 100, 8)
    if unused_hours is None and measured_hours is not None and "util" in pairs:
        unused_hours = round(measured_hours * max(1 - pairs["util"] / 100, 0), 8)
    totals = Totals(
        gpus=pairs.get("gpus"),
        gpu_hours=gpu_hours,
        measured_gpu_hours=measured_hours,
        coverage_pct=coverage_pct,
        idle_gpu_hours=idle_hours,
        util_mean_pct=pairs.get("util"),
        mem_peak_mib=None,
        mem_peak_pct=pairs.get("mem_peak"),
        energy_j=None if energy_wh is None else round(energy_wh * JOULES_PER_WH, 1),
        unused_gpu_hours=unused_hours,
        unused_by_cause=None,
    )
    return JobSummary(
        schema=formats.SUMMARY.version,
        verdict=verdict_of(failure_of(job), totals, [], None, BUILT_IN_GOOD_PCT),
        totals=totals,
        simulated=bool(pairs.get("sim")),
        final=True,
        revision=None,
        updated_at=job["end"] or job["start"],
        source="record",
        user_supplied=False,
        job=job,
        nodes=Nodes(
            expected=int(pairs.get("nodes", 0)),
            reported=int(pairs.get("nodes_seen", 0)),
            missing=[],
            partial=[],
            left=[],
        ),
        host=None,
        footprint=None,
        gpus=[],
        processes=[],
        steps=[],
        phases=[],
        progress=None,
        stalls=[],
        idle=None,
        slowdown=None,
        advice=[],
        advice_basis=None,
        next_request=[],
        earlier_runs=[],
        notes=["The store has no entry for this job. These totals come from its record."],
    )


def _whole(value: float | None) -> int | None:
    return None if value is None else round(value)


def _decimal(value: float | None, places: int) -> str | None:
    """Four significant digits at least, so that short jobs add up, and never an exponent."""
    if value is None:
        return None
    if value > 0:
        places = max(places, 3 - math.floor(math.log10(value)))
    whole, _, decimals = f"{value:.{places}f}".partition(".")
    return f"{whole}.{decimals.rstrip('0') or '0'}"
