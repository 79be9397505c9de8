"""A node's state, by its row in sinfo.

StateLong is one word with at most one mark, so each condition hides the lesser ones. StateComplete
has them all, as in idle+cloud+powered_down.
"""

STATES = (
    *("allocated", "blocked", "completing", "down", "drained", "draining", "fail", "failing"),
    *("future", "idle", "inval", "maint", "mixed", "perfctrs", "planned", "power_down"),
    *("powered_down", "powering_down", "powering_up", "reboot_issued", "reboot_requested"),
    *("reserved", "unknown"),
)
# No job can start on such a node. Slurm says "reboot" only of a node that has no jobs.
DOWN_STATES = (
    *("down", "drained", "fail", "future", "inval", "maint", "perfctrs", "powered_down"),
    *("powering_down", "powering_up", "reboot_issued", "reboot_requested"),
)
_MARKS = "*~#!%$@^-+"
# In Slurm's own order of precedence.
_POWER_FLAGS = ("powering_up", "powering_down", "powered_down", "power_down")


def state_of(row: dict[str, str]) -> str:
    """One of STATES, unless Slurm has a new one."""
    shown, flags = row["StateLong"].rstrip(_MARKS), _flags(row)
    if shown in ("reboot", "reboot_issued"):
        return "reboot_issued" if "reboot_issued" in flags else "reboot_requested"
    # Before 25.11, only a node with all its CPUs in use is called failing.
    if shown == "fail" and "mixed" in flags:
        return "failing"
    # A node that is down or has jobs is that, whatever its power.
    if shown == "idle":
        return next((flag for flag in _POWER_FLAGS if flag in flags), shown)
    # Of a node that has not registered yet, Slurm may show a lone flag, such as cloud.
    if shown not in STATES and "unknown" in flags:
        return "unknown"
    return shown


def is_responding(row: dict[str, str]) -> bool:
    return "not_responding" not in _flags(row)


def _flags(row: dict[str, str]) -> list[str]:
    return row["StateComplete"].split("+")
