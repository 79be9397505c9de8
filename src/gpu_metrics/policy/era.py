"""An era is a time in which the clock of the passes is known not to have stepped.

A warning counts only in the era in which it was given, so that no step can shorten it.
"""

import os
from typing import TypedDict

from gpu_metrics.base import clock, proc
from gpu_metrics.model import formats
from gpu_metrics.sampler.node import MIN_CLOCK_STEP_S

_MAX_BOOTS = 8


class LastPass(TypedDict):
    schema: int
    at: float
    era: str
    # By the id of each boot of a host that made a pass, the epoch time of its monotonic zero.
    origins: dict[str, float]


def this_pass(last: LastPass | None) -> LastPass:
    """A boot that is new to us begins an era too, since its clock may have been set anew."""
    origins = dict(last["origins"]) if last else {}
    is_same_era = proc.boot_id() in origins and not (last and has_stepped(last))
    origins.pop(proc.boot_id(), None)
    origins[proc.boot_id()] = _origin()
    return LastPass(
        schema=formats.POLICY_PASS.version,
        at=clock.epoch_s(),
        era=last["era"] if last and is_same_era else os.urandom(6).hex(),
        origins=dict(list(origins.items())[-_MAX_BOOTS:]),
    )


def has_stepped(since: LastPass) -> bool:
    origin = since["origins"].get(proc.boot_id())
    return origin is not None and abs(_origin() - origin) >= MIN_CLOCK_STEP_S


def _origin() -> float:
    return clock.epoch_s() - clock.monotonic_s()
