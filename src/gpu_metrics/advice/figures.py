"""The figures that rules may test and quote. One that nobody should be judged on is unknown."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from statistics import fmean, median
from typing import NamedTuple, TypeVar

from gpu_metrics.advice import cause_figures, host_figures
from gpu_metrics.advice.rules import RuleBook
from gpu_metrics.base import units
from gpu_metrics.devices.registry import is_unknown_to_runtime
from gpu_metrics.model.clocks import add_clock_figures
from gpu_metrics.model.gpu_names import names_on_nodes
from gpu_metrics.model.metrics import METRICS, Trust, holds_others_memory, numbers_in
from gpu_metrics.model.peers import peer_groups
from gpu_metrics.model.summary import HOUR_S, Gpu, Job, JobSummary
from gpu_metrics.model.verdict import failure_of

_Value = TypeVar("_Value")

_FIELDS_BY_TRUST = {
    trust: tuple(metric.field for metric in METRICS if metric.rules is trust) for trust in Trust
}
_SHARES = {
    f"{name}_pct": f"{name}_s"
    for name in ("idle", "throttled", "throttled_power", "throttled_thermal", "stalled", "spinning")
}
_PHASES = ("idle", "idle_start", "idle_tail", "idle_between")

GPU_TEXTS = ("node", "name", "sharing", "errors")
ERROR_NUMBERS = ("serious_errors", "fault_count", "link_errors")
GPU_NUMBERS = (
    *(metric.field for metric in METRICS if metric.rules),
    *(*_SHARES, "mem_peak_pct", *ERROR_NUMBERS, "others_util_pct", "lead_points"),
    *("measured_s", "mem_last_pct", "clock_pct", "others_clock_mhz", "clock_to_others_pct"),
)
JOB_TEXTS = (
    *("id", "name", "user", "account", "partition", "qos", "state", "scheduler"),
    *("interactive", "running", "all_judged", "used_uuids", "failed", "mostly_in_phases"),
    *cause_figures.TEXTS,
    *host_figures.TEXTS,
)
JOB_NUMBERS = (
    *("held_s", "time_limit_s", "gpu_count", "node_count", "gpu_hours", "idle_gpu_hours"),
    *("util_mean_pct", "active_util_pct", "mem_peak_mib", "mem_peak_pct", "enough_minutes"),
    *(f"{phase}_{unit}" for phase in _PHASES for unit in ("s", "pct")),
    *("used_count", "used_per_node", "used_node_count", "unused_node_count"),
    *("slots", "used_per_slot", "twice_cpus_per_slot", "idle_between_hours"),
    *cause_figures.NUMBERS,
    *host_figures.NUMBERS,
)
# These can need accounting, and so be unknown however well the GPUs were measured.
FROM_ACCOUNTING = ("interactive", "cpu_util_pct", "host_mem_peak_pct")
# Of the GPUs that met a rule's conditions. For its wording only.
MATCH_NAMES = ("matched_count", "gpu_names", "node_names")


class RuleFigures(NamedTuple):
    """A job's or a GPU's. An unknown figure is absent."""

    numbers: dict[str, float]
    texts: dict[str, str]

    def get(self, name: str) -> float | str | None:
        return self.numbers.get(name, self.texts.get(name))


def gpu_figures(summary: JobSummary, book: RuleBook) -> list[RuleFigures]:
    left, partial = set(summary["nodes"]["left"]), set(summary["nodes"]["partial"])
    gpus = []
    for gpu, name_on_node in zip(summary["gpus"], names_on_nodes(summary["gpus"]), strict=True):
        # While the job was suspended, the load may have been another job's. On a node that it
        # gave up, a job had only its first phase.
        is_judged = not summary["job"]["suspended_s"] and gpu["node"] not in left
        figures = _gpu(gpu, book.min_coverage_pct, is_judged)
        figures.texts["label"] = f"{gpu['node']} {name_on_node}"
        _add_errors(figures, gpu, book)
        if gpu["node"] in partial:
            figures.numbers.pop("idle_tail_s", None)
        gpus.append(figures)
    for group in peer_groups(summary):
        _add_leads([gpus[index].numbers for index in group if _is_judged_on_its_level(gpus[index])])
    add_clock_figures((gpu.texts.get("name"), gpu.numbers) for gpu in gpus)
    return gpus


def _add_leads(peers: list[dict[str, float]]) -> None:
    peers.sort(key=lambda gpu: gpu["busy_pct"])
    # Only the middle two or three decide the median of all but one.
    skipped = max(len(peers) // 2 - 1, 0)
    middle = [gpu["busy_pct"] for gpu in peers[skipped : len(peers) - skipped]]
    for rank, gpu in enumerate(peers if peers[1:] else ()):
        own = min(max(rank - skipped, 0), len(middle) - 1)
        gpu["others_util_pct"] = median(middle[:own] + middle[own + 1 :])
        gpu["lead_points"] = round(gpu["busy_pct"] - gpu["others_util_pct"], 3)


def job_figures(summary: JobSummary, gpus: list[RuleFigures], book: RuleBook) -> RuleFigures:
    job, totals, min_coverage_pct = summary["job"], summary["totals"], book.min_coverage_pct
    judged = [gpu for gpu in gpus if "util_mean_pct" in gpu.numbers]
    # A job that shrank is judged on the GPUs that it kept.
    left = set(summary["nodes"]["left"])
    all_count = max(len(gpus), round((totals["gpus"] or 0) / _mean_fraction(summary)))
    all_count -= sum(gpu["node"] in left for gpu in summary["gpus"])
    all_judged = bool(judged) and len(judged) == all_count and not summary["nodes"]["missing"]
    texts = {
        "id": job["display_id"],
        "name": job["name"],
        "user": job["user"],
        "account": job["account"],
        "partition": job["partition"],
        "qos": job["qos"],
        "state": job["state"],
        "scheduler": job["scheduler"],
        "interactive": _interactive(job),
        "running": _word(not summary["final"]),
        "all_judged": _word(all_judged),
        "failed": _word(bool(failure_of(job))),
    }
    numbers = {
        "held_s": job["held_s"],
        "time_limit_s": job["time_limit_s"],
        "gpu_count": all_count,
        "node_count": summary["nodes"]["expected"] - len(left),
        "gpu_hours": totals["gpu_hours"],
    }
    more = host_figures.on_host(summary, all_count) | cause_figures.on_stalls(summary)
    memories = [gpu.numbers for gpu in gpus if "mem_peak_pct" in gpu.numbers]
    if memories and _percent(len(memories), all_count) >= min_coverage_pct:
        numbers["mem_peak_pct"] = max(gpu["mem_peak_pct"] for gpu in memories)
        numbers["mem_peak_mib"] = max(gpu["mem_peak_mib"] for gpu in memories)
    judged_s = sum(gpu.numbers["measured_s"] for gpu in judged)
    if judged and _percent(judged_s, all_count * job["held_s"]) >= min_coverage_pct:
        numbers |= _over_time(judged, job["held_s"], job["time_limit_s"])
        numbers["idle_gpu_hours"] = totals["idle_gpu_hours"]
        more |= cause_figures.on_unused_time(summary, book.good_used_pct)
    texts |= {name: value for name, value in more.items() if isinstance(value, str)}
    numbers |= {name: value for name, value in more.items() if not isinstance(value, str)}
    phase_hours = numbers.get("unused_phase_hours") or 0
    texts["mostly_in_phases"] = _word(phase_hours > (numbers.get("unused_unexplained_hours") or 0))
    if all_judged:
        numbers |= _layout(judged)
        texts["used_uuids"] = _used_uuids(judged)
    if slots := job["slots"]:
        used_count, cpus = numbers.get("used_count"), numbers.get("cpus")
        numbers["slots"] = slots
        numbers["twice_cpus_per_slot"] = cpus and math.ceil(2 * cpus / slots)
        if used_count and used_count % slots == 0:
            numbers["used_per_slot"] = used_count // slots
    return RuleFigures(_known(numbers), _known(texts))


def _gpu(gpu: Gpu, min_coverage_pct: float, is_judged: bool) -> RuleFigures:
    def is_covered(known_s: float | None) -> bool:
        return is_judged and _percent(known_s or 0, gpu["held_s"]) >= min_coverage_pct

    has_load = is_judged and gpu["measured_s"] > 0 and gpu["coverage_pct"] >= min_coverage_pct
    memory_s = gpu["measured_s"] if gpu["mem_measured_s"] is None else gpu["mem_measured_s"]
    is_own_memory = not holds_others_memory(gpu["others_mem_peak_mib"], gpu["mem_total_mib"])
    is_whole_card = gpu["sharing"] == "none"
    has_ecc_errors = gpu["ecc_corrected"] or gpu["ecc_uncorrected"]
    trusted = {
        Trust.LOAD: has_load,
        Trust.ACTIVITY: is_covered(gpu["activity_measured_s"]),
        Trust.CARD: has_load and is_whole_card,
        Trust.MEMORY: is_covered(memory_s) and is_own_memory,
        Trust.ERRORS: is_whole_card and (has_ecc_errors or gpu["coverage_pct"] >= min_coverage_pct),
    }
    texts: dict[str, str] = _known(
        {"node": gpu["node"], "name": gpu["name"], "sharing": gpu["sharing"], "uuid": gpu["uuid"]}
    )
    numbers = {"measured_s": gpu["measured_s"], "fraction": gpu["fraction"]}
    for trust, is_trusted in trusted.items():
        if is_trusted:
            numbers |= numbers_in(gpu, _FIELDS_BY_TRUST[trust])
    if "util_mean_pct" in numbers:
        numbers.setdefault("busy_pct", numbers["util_mean_pct"])
    for share, seconds in _SHARES.items():
        if seconds in numbers:
            numbers[share] = _percent(numbers[seconds], gpu["measured_s"])
    for when in ("peak", "last"):
        if f"mem_{when}_mib" in numbers and numbers.get("mem_total_mib"):
            numbers[f"mem_{when}_pct"] = _percent(
                numbers[f"mem_{when}_mib"], numbers["mem_total_mib"]
            )
    return RuleFigures(numbers, texts)


def _add_errors(figures: RuleFigures, gpu: Gpu, book: RuleBook) -> None:
    """An error that was seen counts at any coverage. That there were none needs enough of it."""
    # On a card that is shared, an error may be a neighbour's. A failure is everybody's.
    is_whole_card = gpu["sharing"] == "none"
    xids = (gpu["xid_errors"] if is_whole_card else None) or {}
    ecc_count = (gpu["ecc_uncorrected"] if is_whole_card else None) or 0
    serious = {code: times for code, times in xids.items() if code in book.serious_xids}
    on_links = {code: times for code, times in xids.items() if code in book.link_xids}
    counts = {
        "fault_count": len(gpu["faults"]),
        "serious_errors": len(gpu["faults"]) + ecc_count + sum(serious.values()),
        "link_errors": sum(on_links.values()),
    }
    is_watched = is_whole_card and (gpu["ecc_uncorrected"], gpu["xid_errors"]) != (None, None)
    is_covered = gpu["coverage_pct"] >= book.min_coverage_pct
    if not any(counts.values()) and not (is_watched and is_covered):
        return
    figures.numbers.update(counts)
    words = [units.count(ecc_count, "uncorrected memory error")] if ecc_count else []
    words += [f"NVIDIA's error code Xid {code}" for code in serious | on_links]
    figures.texts["errors"] = ", ".join([*gpu["faults"], *words]) or "none"


def _is_used(gpu: RuleFigures) -> bool:
    if "busy_pct" not in gpu.numbers:
        return False
    return gpu.numbers["busy_pct"] >= 1 or gpu.numbers.get("idle_pct", 0) < 99.9


def _is_judged_on_its_level(gpu: RuleFigures) -> bool:
    """A shard's utilization is of the whole card, and low for a job that uses all its share."""
    return _is_used(gpu) and gpu.texts["sharing"] in ("none", "mig")


def _over_time(
    judged: list[RuleFigures], held_s: float, time_limit_s: float | None
) -> dict[str, float | None]:
    """The job counts as idle only as long as its busiest GPU was."""
    used = list(filter(_is_used, judged))
    numbers = {
        "util_mean_pct": fmean(gpu.numbers["util_mean_pct"] for gpu in judged),
        "active_util_pct": (
            fmean(_active_util_pct(gpu.numbers) for gpu in used)
            if used and all(map(_is_judged_on_its_level, used))
            else None
        ),
        "idle_s": _least(gpu.numbers.get("idle_s") for gpu in judged),
        "idle_start_s": _least(gpu.numbers.get("idle_start_s") for gpu in used),
        "idle_tail_s": _least(gpu.numbers.get("idle_tail_s") for gpu in used),
        "idle_between_s": _least(_idle_between_s(gpu.numbers) for gpu in used),
    }
    for phase in _PHASES:
        if (phase_s := numbers[f"{phase}_s"]) is not None:
            numbers[f"{phase}_pct"] = _percent(phase_s, held_s)
    if between_s := numbers["idle_between_s"]:
        numbers["idle_between_hours"] = (
            between_s * sum(g.numbers["fraction"] for g in used) / HOUR_S
        )
    # The time in use times 1.5, rounded up to half hours. Of no use unless that is a cut.
    minutes = 30 * max(math.ceil(1.5 * (held_s - (numbers["idle_s"] or 0)) / 1800), 1)
    if minutes * 60 < min(time_limit_s or math.inf, held_s):
        numbers["enough_minutes"] = minutes
    return numbers


def _active_util_pct(gpu: dict[str, float]) -> float:
    """Without the idle start and tail, which have rules of their own."""
    active_s = gpu["measured_s"] - gpu.get("idle_start_s", 0) - gpu.get("idle_tail_s", 0)
    busy_pct = gpu["busy_pct"]
    return min(busy_pct * gpu["measured_s"] / active_s, 100) if active_s > 1 else busy_pct


def _idle_between_s(gpu: dict[str, float]) -> float | None:
    if not gpu.keys() >= {"idle_s", "idle_start_s", "idle_tail_s"}:
        return None
    return max(gpu["idle_s"] - gpu["idle_start_s"] - gpu["idle_tail_s"], 0)


def _layout(gpus: list[RuleFigures]) -> dict[str, float | None]:
    used = list(filter(_is_used, gpus))
    used_by_node = Counter(gpu.texts["node"] for gpu in used)
    counts = set(used_by_node.values())
    # A slice or shard is asked for by another name than a card.
    are_cards = all(gpu.texts["sharing"] == "none" for gpu in gpus)
    return {
        "used_count": len(used) if are_cards or not used else None,
        "used_per_node": counts.pop() if are_cards and len(counts) == 1 else None,
        "used_node_count": len(used_by_node),
        "unused_node_count": len({gpu.texts["node"] for gpu in gpus}) - len(used_by_node),
    }


def _used_uuids(gpus: list[RuleFigures]) -> str | None:
    uuids = [gpu.texts.get("uuid", "") for gpu in gpus if _is_used(gpu)]
    if not uuids or any(map(is_unknown_to_runtime, uuids)):
        return None
    return ",".join(map(units.short_uuid, uuids))


def _interactive(job: Job) -> str | None:
    if job["interactive"] is None:
        # `run` has no scheduler to ask: it measures one command, not a session.
        return "no" if job["scheduler"] == "standalone" else None
    return _word(job["interactive"])


def _mean_fraction(summary: JobSummary) -> float:
    return fmean([gpu["fraction"] for gpu in summary["gpus"]] or [1]) or 1


def _least(values: Iterable[float | None]) -> float | None:
    """None if any is unknown."""
    listed = list(values)
    known = [value for value in listed if value is not None]
    return min(known) if known and len(known) == len(listed) else None


def _percent(share: float, whole: float) -> float:
    return round(100 * share / whole, 3) if whole else 0.0


def _known(figures: Mapping[str, _Value | None]) -> dict[str, _Value]:
    return {name: value for name, value in figures.items() if value is not None}


def _word(flag: bool) -> str:
    return "yes" if flag else "no"
