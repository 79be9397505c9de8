"""The figures that rules may use of a job's unused time: its causes, stalls and slowdown."""

from collections import Counter

from gpu_metrics.base import units
from gpu_metrics.model.host import HostNode
from gpu_metrics.model.summary import HOUR_S, JobSummary, Phase, from_rfc3339
from gpu_metrics.model.unused import CAUSE_OF_WAIT, CAUSES, PHASE, used_pct

Figures = dict[str, float | str | None]

NUMBERS = (
    *("used_pct", "unused_gpu_hours", "active_unused_hours"),
    *(f"unused_{cause}_{unit}" for cause in (*CAUSES, PHASE) for unit in ("hours", "pct")),
    *("thread_cpu_pct", "thread_cores", "node_cpus", "node_cpu_pct"),
    *("slowed_after_s", "slowed_hours", "slowed_pct"),
    *("util_before_pct", "util_after_pct", "power_before_w", "power_after_w"),
    *("stall_count", "stall_s", "stall_after_s"),
)
TEXTS = (
    *("well_used", "main_wait", "cpu_wait", "io_wait", "thread_name", "waiting_node"),
    *("stall_start", "stalled_now", "idle_phase"),
)
_WAITS = ("unexplained", "cpu", "io", "slower_gpu")


def on_unused_time(summary: JobSummary, good_pct: float) -> Figures:
    """For a job that was measured well enough to be judged as a whole."""
    totals = summary["totals"]
    pct, by_cause = used_pct(totals), _by_sign(summary)
    figures: Figures = {
        "used_pct": pct,
        "unused_gpu_hours": totals["unused_gpu_hours"],
        "well_used": None if pct is None else "yes" if pct >= good_pct else "no",
        "main_wait": "unexplained",
        **_on_slowdown(summary),
    }
    if not by_cause:
        return figures
    all_hours = totals["measured_gpu_hours"] or 0
    in_use_hours = all_hours - by_cause.get("never_used", 0)
    for cause, hours in by_cause.items():
        whole = all_hours if cause == "never_used" else in_use_hours
        figures[f"unused_{cause}_hours"] = hours
        figures[f"unused_{cause}_pct"] = round(100 * hours / whole, 3) if whole > 0 else 0
    figures["active_unused_hours"] = sum(by_cause.get(cause, 0) for cause in _WAITS)
    figures["main_wait"] = max(_WAITS, key=lambda cause: by_cause.get(cause, 0))
    if by_cause[PHASE]:
        figures["idle_phase"] = max(summary["phases"], key=_only_named_hours)["name"]
    return figures | _on_waits(summary["host"]["nodes"] if summary["host"] else [])


def _by_sign(summary: JobSummary) -> dict[str, float] | None:
    """Naming its phases must not cost a job its advice. So a phase keeps only what has no sign."""
    by_cause = summary["totals"]["unused_by_cause"]
    if not by_cause:
        return None
    hours = {cause: by_cause.get(cause, 0) for cause in CAUSES} | {PHASE: 0.0}
    for phase in summary["phases"]:
        for cause, phase_hours in phase["idle_by_cause"].items():
            hours[cause if cause in CAUSES[:-1] else PHASE] += phase_hours
    return hours


def _only_named_hours(phase: Phase) -> float:
    return phase["idle_by_cause"].get("unexplained", 0)


def on_stalls(summary: JobSummary) -> Figures:
    """Of the one that is under way in a running job, or else of the longest."""
    stalls = summary["stalls"]
    if not stalls:
        return {"stall_count": 0, "stalled_now": "no"}
    now = [stall for stall in stalls if stall["is_under_way"] and not summary["final"]]
    stall = max(now or stalls, key=lambda stall: stall["length_s"])
    return {
        "stall_count": len(stalls),
        "stall_s": stall["length_s"],
        "stall_after_s": _since_start_s(summary, stall["start"]),
        "stall_start": units.minute(stall["start"]),
        "stalled_now": "yes" if now else "no",
    }


def _on_slowdown(summary: JobSummary) -> Figures:
    slowdown, totals = summary["slowdown"], summary["totals"]
    if not slowdown:
        return {}
    before, after = slowdown["before"], slowdown["after"]
    is_util = slowdown["figure"] == "util_pct"
    lost_s = slowdown["length_s"] * ((before - after) / 100 if is_util else 1 - after / before)
    never_used_hours = (totals["unused_by_cause"] or {}).get("never_used", 0)
    in_use_count = (
        ((totals["gpu_hours"] or 0) - never_used_hours) * HOUR_S / summary["job"]["held_s"]
    )
    return {
        "slowed_after_s": _since_start_s(summary, slowdown["start"]),
        "slowed_hours": lost_s * in_use_count / HOUR_S,
        "slowed_pct": round(100 * lost_s / summary["job"]["held_s"], 3),
        "util_before_pct" if is_util else "power_before_w": before,
        "util_after_pct" if is_util else "power_after_w": after,
    }


def _on_waits(nodes: list[HostNode]) -> Figures:
    waited_s: Counter[str] = Counter()
    for node in nodes:
        waited_s.update(node["unused_s_by_wait"])

    def longest(cause: str) -> str | None:
        waits = [wait for wait in waited_s if CAUSE_OF_WAIT.get(wait) == cause]
        return max(waits, key=waited_s.__getitem__, default=None)

    cpu_wait = longest("cpu")
    figures: Figures = {"cpu_wait": cpu_wait, "io_wait": longest("io")}
    if cpu_wait is None:
        return figures
    node = max(nodes, key=lambda node: node["unused_s_by_wait"].get(cpu_wait, 0))
    figures |= {
        "waiting_node": node["node"],
        "node_cpus": node["cpus"],
        "node_cpu_pct": node["cpu_util_pct"],
    }
    thread = max(node["threads"], key=lambda thread: thread["waited_for_s"], default=None)
    if thread and thread["waited_for_s"]:
        figures |= {
            "thread_name": thread["name"],
            "thread_cpu_pct": thread["cpu_util_pct"],
            "thread_cores": thread["cores"],
        }
    return figures


def _since_start_s(summary: JobSummary, timestamp: str) -> float:
    return max(from_rfc3339(timestamp) - from_rfc3339(summary["job"]["start"]), 0)
