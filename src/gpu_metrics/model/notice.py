"""What the site's policy has last told a run's owner, or done to the run."""

from typing import Literal, TypedDict

Stage = Literal["warned", "signalled", "cancelled"]
# All its GPUs were idle; it was hung; or some of its GPUs were never used.
Cause = Literal["idle", "hung", "unused_gpus"]


class Notice(TypedDict):
    """Times are epoch seconds."""

    stage: Stage
    cause: Cause
    seen: str  # a whole sentence, such as "All 4 of its GPUs had been idle for 2 h 5 min."
    issued_at: float  # when it reached this stage
    cancel_at: float | None  # the earliest time of a cancel; None if none will follow
