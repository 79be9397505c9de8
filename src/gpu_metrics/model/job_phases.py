"""The phases and the progress of a whole job, from its nodes'."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from gpu_metrics.base import units
from gpu_metrics.marks.wire import LINES_PER_S, MAX_COUNTERS, MAX_PHASES
from gpu_metrics.model.part import NodePart
from gpu_metrics.model.phase_timelines import with_borrowed
from gpu_metrics.model.phases import PhasePart, PhaseSpell, Progress, seconds_within, shifted
from gpu_metrics.model.summary import HOUR_S, JobSummary, Phase, from_rfc3339, to_rfc3339
from gpu_metrics.model.timeline import offsets_s, origin


class _OnNode(NamedTuple):
    phase: PhasePart
    offset_s: float

    @property
    def job_spells_s(self) -> list[PhaseSpell]:
        return shifted(self.phase["spells_s"], self.offset_s)


def add_phases(summary: JobSummary, parts: list[NodePart]) -> list[NodePart]:
    """`parts` are those that it was merged from. Returns them with each phase on every node."""
    if not any(part["phases"] for part in parts):
        return parts
    job, totals = summary["job"], summary["totals"]
    offsets = offsets_s(parts, job)
    told = _by_name(parts, offsets)
    longest = {
        name: max(on_nodes, key=lambda each: each.phase["held_s"])
        for name, on_nodes in told.items()
    }
    names = sorted(longest, key=lambda name: longest[name].phase["held_s"])[-MAX_PHASES:]
    progress = {name: _progress_in(name, longest[name], parts, offsets) for name in names}
    for name in names:
        parts = [
            _with_phase(part, longest[name], offset_s)
            for part, offset_s in zip(parts, offsets, strict=True)
        ]

    measured = _by_name(parts, offsets)
    spun_s = _spun_s_by_phase(summary, parts)
    start = origin(parts, job)
    for name in names:
        phase = _phase(told[name], longest[name], measured[name], spun_s[name], start)
        if phase["parent"] not in names:
            phase["parent"] = None
        is_whole = phase["node_count"] == summary["nodes"]["expected"]
        energy_j = phase["energy_j"] if is_whole else None
        phase["progress"] = _rates(progress[name], phase["held_s"], energy_j)
        summary["phases"].append(phase)
        if skipped_count := max(each.phase["skipped_count"] for each in told[name]):
            summary["notes"].append(_on_skipping(name, skipped_count))
    summary["phases"].sort(key=lambda phase: (from_rfc3339(phase["start"]), -phase["held_s"]))

    counts: dict[str, float] = defaultdict(float)
    for part in parts:
        for counter, spells_s in part["phases"]["progress"].items() if part["phases"] else ():
            counts[counter] += sum(amount for _, _, amount in spells_s)
    # If only rank 0 logs, it logs for the nodes that are silent too.
    energy_j = None if summary["nodes"]["missing"] else totals["energy_j"]
    summary["progress"] = _rates(counts, job["held_s"], energy_j) or None
    return parts


def _by_name(parts: list[NodePart], offsets: list[float]) -> dict[str, list[_OnNode]]:
    by_name = defaultdict(list)
    for part, offset_s in zip(parts, offsets, strict=True):
        for phase in _phases_in(part).values():
            by_name[phase["name"]].append(_OnNode(phase, offset_s))
    return by_name


def _phases_in(part: NodePart) -> dict[str, PhasePart]:
    return {phase["name"]: phase for phase in part["phases"]["phases"]} if part["phases"] else {}


def _with_phase(part: NodePart, longest: _OnNode, offset_s: float) -> NodePart:
    own = _phases_in(part).get(longest.phase["name"])
    if own is None:
        return with_borrowed(part, longest.phase, shifted(longest.job_spells_s, -offset_s))
    return part if own["measured_gpu_s"] else with_borrowed(part, own, own["spells_s"])


def _progress_in(
    name: str, longest: _OnNode, parts: list[NodePart], offsets: list[float]
) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    for part, offset_s in zip(parts, offsets, strict=True):
        if own := _phases_in(part).get(name):
            for counter, count in own["progress"].items():
                counts[counter] += count
        elif part["phases"]:
            spells_s = shifted(longest.job_spells_s, -offset_s)
            for counter, logged in part["phases"]["progress"].items():
                counts[counter] += sum(
                    seconds_within(logged, from_s, to_s) * round(inside_s / (to_s - from_s), 2)
                    for from_s, to_s, inside_s in spells_s
                    if to_s > from_s
                )
    return counts


def _spun_s_by_phase(summary: JobSummary, parts: list[NodePart]) -> dict[str, float]:
    """A stall looks like use to the sampler's sums."""
    spun_s: dict[str, float] = defaultdict(float)
    part_of = {part["node"]: part for part in parts}
    for gpu in summary["gpus"]:
        part = part_of[gpu["node"]]
        for stall in gpu["stalls"]:
            from_s, to_s = (
                from_rfc3339(time) - part["measured_from"]
                for time in (stall["start"], stall["end"])
            )
            for name, phase in _phases_in(part).items():
                spun_s[name] += seconds_within(phase["spells_s"], from_s, to_s)
    return spun_s


def _phase(
    told: list[_OnNode], longest: _OnNode, measured: list[_OnNode], spun_s: float, job_start: float
) -> Phase:
    sums = [each.phase for each in measured]
    measured_s = sum(each["measured_gpu_s"] for each in sums)
    unused_s = min(sum(each["unused_gpu_s"] for each in sums) + spun_s, measured_s)
    util_pct_s = sum(each["util_pct_s"] for each in sums)
    peaks_mib = [each["mem_peak_mib"] for each in sums if each["mem_peak_mib"] is not None]
    energies_j = [each["energy_j"] for each in sums if each["energy_j"] is not None]
    first_s = min((spell[0] for each in told for spell in each.job_spells_s[:1]), default=0)
    return Phase(
        name=longest.phase["name"],
        parent=next((each.phase["parent"] for each in told if each.phase["parent"]), None),
        start=to_rfc3339(job_start + max(first_s, 0)),
        count=max(each.phase["count"] for each in told),
        held_s=longest.phase["held_s"],
        spells_s=[[round(max(value, 0), 3) for value in spell] for spell in longest.job_spells_s],
        node_count=len(sums),
        measured_gpu_hours=round(measured_s / HOUR_S, 8),
        util_mean_pct=round(min(util_pct_s / measured_s, 100), 2) if measured_s else None,
        mem_peak_mib=max(peaks_mib, default=None),
        energy_j=round(sum(energies_j), 1) if energies_j else None,
        unused_gpu_hours=round(unused_s / HOUR_S, 8) if measured_s else None,
        idle_by_cause={},
        progress={},
    )


def _rates(
    counts: Mapping[str, float], held_s: float, energy_j: float | None
) -> dict[str, Progress]:
    rates = {}
    for counter, count in list(counts.items())[:MAX_COUNTERS]:
        # Sums of fractions leave a residue.
        if count := float(f"{count:.15g}"):
            rates[counter] = Progress(
                count=int(count) if count.is_integer() else count,
                per_s=_six_digits(count / held_s) if held_s else None,
                energy_j_per_unit=None if energy_j is None else _six_digits(energy_j / count),
            )
    return rates


def _six_digits(value: float) -> float:
    return float(f"{value:.6g}")


def _on_skipping(name: str, count: int) -> str:
    return (
        f'A process began the phase "{name}" more than {LINES_PER_S} times a second, so its '
        f"figures leave out {units.count(count, 'turn')} of it."
    )
