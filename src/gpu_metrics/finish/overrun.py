"""Cuts the part of a sampler that ran on after its GPUs had ceased to be the job's."""

from typing import cast

from gpu_metrics.config.duration import MAX_INTERVAL_S
from gpu_metrics.finish.replay import replayed
from gpu_metrics.model.holding import EPILOG_LAG_S, NEGLIGIBLE_SHARE
from gpu_metrics.model.idle_spells import IdleSpells
from gpu_metrics.model.metrics import METRICS, Highest, IdleTime, WholeCard
from gpu_metrics.model.part import GpuPart, NodePart, Timeline
from gpu_metrics.model.phase_timelines import spells_until, unmeasured
from gpu_metrics.model.stalls import GpuStalls
from gpu_metrics.model.timeline import TICK_S
from gpu_metrics.sampler.figures import Figure, as_stored, figures_of
from gpu_metrics.sampler.gpu import OUTSIDERS

METHOD = "read off the timeline, while the GPU was the job's"
LOST = "the sampler ran on past the job's end, and the job's own part is not known"
NOTE = "No Epilog came to stop the sampler, so its figures were cut at the job's end."
NOTE_ON_LEAVING = "Its sampler ran on after it had left the job, so its figures were cut there."


def within_job(part: NodePart, job_end: float | None, left_at: float | None = None) -> NodePart:
    """`left_at` is when the job lost this node. Doing this twice changes nothing more."""
    end = left_at or job_end
    is_dealt_with = not part["outlived_job"] or part["overran_s"] is not None
    if end is None or (is_dealt_with and not left_at):
        return part
    own_s = max(end - (part["clock_step_s"] or 0) - part["measured_from"], 0)
    over_s = part["updated_at"] - part["measured_from"] - own_s
    had_epilog = part["final"] and not part["outlived_job"]
    if over_s <= (EPILOG_LAG_S if had_epilog else TICK_S):
        return part
    part = {**part, "overran_s": round(over_s, 3)}
    # A node that was taken from a job may be another's at once.
    if not left_at and over_s <= own_s * NEGLIGIBLE_SHARE:
        return _noted(
            part, f"No Epilog came, so the figures include {over_s:.0f} s after the job's end."
        )
    # A reading speaks for the time since the one before, so the last before the end is the limit.
    sure_s = max(own_s - MAX_INTERVAL_S, own_s * 2 / 3)
    part["updated_at"] = part["measured_from"] + own_s
    part["gpus"] = [_cut(gpu, sure_s) for gpu in part["gpus"]]
    part = _with_phases_cut(part, own_s)
    part["idle"] = part["idle"] and _cut_idle(part["idle"], own_s)
    # They may tell of the next job's processes.
    uuids = tuple(filter(None, (gpu["figures"]["uuid"] for gpu in part["gpus"])))
    part["notes"] = [
        note for note in part["notes"] if not (note.startswith(uuids) and OUTSIDERS in note)
    ]
    return _noted(part, NOTE_ON_LEAVING if left_at else NOTE)


def _noted(part: NodePart, note: str) -> NodePart:
    # A release that had no `overran_s` may have added it already.
    return {**part, "notes": list(dict.fromkeys([*part["notes"], note]))}


def _with_phases_cut(part: NodePart, own_s: float) -> NodePart:
    """One that ran past the end loses its sums, so that the merge reads it off the timelines."""
    if not part["phases"]:
        return part
    phases, cut_names = [], set()
    for phase in part["phases"]["phases"]:
        if any(to_s > own_s for _, to_s, _ in phase["spells_s"]):
            cut_names.add(phase["name"])
            phase = unmeasured(phase, spells_until(phase["spells_s"], own_s))
        phases.append(phase)
    gpus = [gpu.copy() for gpu in part["gpus"]]
    for gpu in gpus:
        by_phase = gpu["idle_by_phase"] or {}
        gpu["idle_by_phase"] = {name: by_phase[name] for name in by_phase if name not in cut_names}
    return {**part, "gpus": gpus, "phases": {**part["phases"], "phases": phases}}


def _cut(gpu: GpuPart, own_s: float) -> GpuPart:
    if gpu["timeline"] is None:
        return gpu
    step_s, before = gpu["timeline"]["step_s"], gpu["figures"]
    totals = replayed(gpu, gpu["timeline"], own_s // step_s * step_s, METHOD)
    figures = figures_of(totals, (0, own_s), {}, LOST)
    for metric in METRICS:
        if isinstance(metric.source, WholeCard):
            figures[metric.field] = Figure(None, LOST)
        elif isinstance(metric.source, Highest) and metric.source.is_fixed:
            del figures[metric.field]
    if peak_mib := figures["mem_peak_mib"].value:
        figures["mem_peak_mib"] = Figure(peak_mib, estimated_by=METHOD)
    # The timeline has no video engines, without which the GPU would seem idle.
    if (before["busy_pct"] or 0) > (before["util_mean_pct"] or 0) + 1:
        idle_fields = (row.field for row in METRICS if isinstance(row.source, IdleTime))
        figures |= dict.fromkeys(("busy_pct", *idle_fields), Figure(None, LOST))
    measured_s = round(totals.levels["util_pct"].covered_s, 3)
    stored = as_stored(figures, {**before, "measured_s": measured_s})
    # What was unknown before keeps its reason.
    stored["unavailable"] |= before["unavailable"]
    # The other waits were found from the job's own processes, which had gone by then.
    waits_s = {wait: s for wait, s in (gpu["waits_s"] or {}).items() if wait != "slower_gpu"}
    return {
        **gpu,
        "figures": stored,
        "timeline": cast(Timeline, totals.timeline.export()),
        "stalls": gpu["stalls"] and _cut_stalls(gpu["stalls"], own_s),
        "waits_s": gpu["waits_s"] and waits_s,
    }


def _cut_idle(idle: IdleSpells, own_s: float) -> IdleSpells:
    spells_s = [[from_s, min(to_s, own_s)] for from_s, to_s in idle["spells_s"] if from_s < own_s]
    is_under_way = bool(spells_s) and spells_s[-1][1] >= own_s - MAX_INTERVAL_S
    return {**idle, "spells_s": spells_s, "is_under_way": is_under_way}


def _cut_stalls(stalls: GpuStalls, own_s: float) -> GpuStalls:
    spells_s = [[from_s, min(to_s, own_s)] for from_s, to_s in stalls["spells_s"] if from_s < own_s]
    return {**stalls, "spells_s": spells_s, "is_under_way": False}
