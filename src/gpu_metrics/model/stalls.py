"""A stall: a long time in which a kernel spins and does no work, as in a hung collective."""

from bisect import bisect, bisect_left
from collections.abc import Iterable
from typing import NamedTuple, TypedDict

# For each figure that is tested, its lowest and highest value.
StallLimits = dict[str, list[float]]

NO_LIMIT = 1e18
# As in the built-in advice.yaml, which a launcher need not read unless the site has its own.
BUILT_IN_LIMITS: StallLimits = {
    "util_pct": [95, NO_LIMIT],
    "mem_activity_pct": [-NO_LIMIT, 1],
    "power_pct": [-NO_LIMIT, 75],
    "power_limit_pct": [-NO_LIMIT, 40],
    "lasts_s": [300, NO_LIMIT],
}


class Spell(NamedTuple):
    from_s: float
    to_s: float

    @property
    def length_s(self) -> float:
        return self.to_s - self.from_s


class GpuStalls(TypedDict):
    """As one node saw them. Another may know that the job was saving its state meanwhile."""

    least_s: float
    spells_s: list[list[float]]  # from and to, since the part's `measured_from`; the longest
    unlisted_s: float  # the sum of the others
    is_under_way: bool  # the last one was, at the last reading
    util_pct: float  # the mean during them


def joined(spells: Iterable[Spell], within_s: float = 0) -> list[Spell]:
    """In order, with those that overlap made one."""
    apart: list[Spell] = []
    for spell in sorted(spells):
        if apart and spell.from_s <= apart[-1].to_s + within_s:
            apart[-1] = Spell(apart[-1].from_s, max(apart[-1].to_s, spell.to_s))
        else:
            apart.append(spell)
    return apart


def without(spell: Spell, others: list[Spell]) -> list[Spell]:
    """`others` are apart and in order."""
    pieces, from_s = [], spell.from_s
    first = bisect(others, spell.from_s, key=lambda other: other.to_s)
    last = bisect_left(others, spell.to_s, key=lambda other: other.from_s)
    for other in others[first:last]:
        pieces.append(Spell(from_s, other.from_s))
        from_s = other.to_s
    return [piece for piece in (*pieces, Spell(from_s, spell.to_s)) if piece.length_s > 0]


def overlap_s(spell: Spell, others: list[Spell]) -> float:
    return max(spell.length_s - sum(piece.length_s for piece in without(spell, others)), 0)
