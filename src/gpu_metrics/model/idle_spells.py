"""The times in which all of a job's GPUs stood idle. They tell what a policy would have done."""

from typing import TypedDict

MAX_IDLE_SPELLS = 128
# A shorter one is kept only if it is the longest so far.
LONG_SPELL_S = 300.0


class IdleSpells(TypedDict):
    # From and to: in a part since its `measured_from`, and in a summary since the job's start.
    spells_s: list[list[float]]
    unlisted_max_s: float  # none that is left out was longer
    is_under_way: bool  # the last one was, at the last reading


def thin_out(spells_s: list[list[float]]) -> float:
    """Removes what need not be kept, and returns the length of the longest that went.

    The first spell of any length or more is the one that a policy would act on, and so it stays.
    """
    spare, longest_s = [], 0.0
    for spell in spells_s:
        length_s = spell[1] - spell[0]
        if length_s <= longest_s:
            spare.append((length_s, spell))
        longest_s = max(longest_s, length_s)
    spare.sort()
    short_count = sum(length_s < LONG_SPELL_S for length_s, _ in spare)
    going = [spell for _, spell in spare[: max(short_count, len(spells_s) - MAX_IDLE_SPELLS)]]
    # Only a job whose every pause is longer than the last has more.
    going += [spell for spell in spells_s if spell not in going][: -MAX_IDLE_SPELLS or None]
    spells_s[:] = [spell for spell in spells_s if spell not in going]
    return max((to_s - from_s for from_s, to_s in going), default=0.0)
