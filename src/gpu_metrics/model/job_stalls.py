"""The job's stalls, from all its nodes: one rank can write a checkpoint while the others spin."""

from typing import NamedTuple

from gpu_metrics.model.part import GpuPart, NodePart
from gpu_metrics.model.stalls import Spell, joined, without
from gpu_metrics.model.summary import Gpu, JobStall, Stall, from_rfc3339, to_rfc3339

MAX_JOB_STALLS = 32
# GPUs that wait for each other fall still within a reading or two.
_TOGETHER_WITHIN_S = 10


class TrueStalls(NamedTuple):
    stalls: list[Stall]
    stalled_s: float | None
    spun_s: float


def transfers_of(parts: list[NodePart]) -> list[Spell]:
    """In epoch seconds."""
    return joined(
        Spell(part["measured_from"] + from_s, part["measured_from"] + to_s)
        for part in parts
        if part["host"]
        for from_s, to_s in part["host"]["transfers_s"]
    )


def true_stalls(gpu: GpuPart, measured_from: float, transfers: list[Spell]) -> TrueStalls:
    seen = gpu["stalls"]
    figures = gpu["figures"]
    # On a card that is shared, a neighbour may be the one that spins.
    if seen is None or figures["sharing"] != "none" or figures["util_mean_pct"] is None:
        return TrueStalls([], None, 0)
    spells = [Spell(measured_from + a, measured_from + b) for a, b in seen["spells_s"]]
    pieces = [piece for spell in spells for piece in without(spell, transfers)]
    # Epoch seconds are not exact to the millisecond.
    kept = [piece for piece in pieces if piece.length_s > seen["least_s"] - 0.01]
    if spells and not kept:
        return TrueStalls([], 0.0, 0)
    # Those that are not listed are taken to be like the rest.
    kept_s, listed_s = (sum(spell.length_s for spell in some) for some in (kept, spells))
    stalled_s = round(kept_s + seen["unlisted_s"] * (kept_s / listed_s if listed_s else 1), 3)
    stalls = [
        Stall(
            start=to_rfc3339(piece.from_s),
            end=to_rfc3339(piece.to_s),
            is_under_way=seen["is_under_way"] and piece.to_s == spells[-1].to_s,
        )
        for piece in kept
    ]
    return TrueStalls(stalls, stalled_s, stalled_s * seen["util_pct"] / 100)


def spell_of(stall: Stall) -> Spell:
    return Spell(from_rfc3339(stall["start"]), from_rfc3339(stall["end"]))


def job_stalls(gpus: list[Gpu]) -> list[JobStall]:
    """Those of several GPUs at one time are one. The longest, and any under way, in order."""
    every = [
        (spell_of(stall), index, stall) for index, gpu in enumerate(gpus) for stall in gpu["stalls"]
    ]
    every.sort(key=lambda item: item[0])
    groups: list[list[tuple[Spell, int, Stall]]] = []
    until_s = 0.0
    for item in every:
        if not groups or item[0].from_s > until_s - _TOGETHER_WITHIN_S:
            groups.append([])
        groups[-1].append(item)
        until_s = max(until_s, item[0].to_s)
    stalls = [_as_one(group, gpus) for group in groups]
    stalls.sort(key=lambda stall: (not stall["is_under_way"], -stall["length_s"]))
    return sorted(stalls[:MAX_JOB_STALLS], key=spell_of)


def _as_one(group: list[tuple[Spell, int, Stall]], gpus: list[Gpu]) -> JobStall:
    whole = Spell(group[0][0].from_s, max(spell.to_s for spell, _, _ in group))
    indexes = {index for _, index, _ in group}
    return JobStall(
        start=to_rfc3339(whole.from_s),
        end=to_rfc3339(whole.to_s),
        is_under_way=any(stall["is_under_way"] for _, _, stall in group),
        length_s=round(whole.length_s, 3),
        gpu_count=len(indexes),
        node_count=len({gpus[index]["node"] for index in indexes}),
    )
