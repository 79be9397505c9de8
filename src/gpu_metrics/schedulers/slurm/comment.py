"""A keep as a word in a job's Comment, the one field that its owner can change while it runs."""

import os
import re

from gpu_metrics.base.errors import Failure
from gpu_metrics.model.keep import KEEP_NAME, Keep
from gpu_metrics.schedulers.keeping import format_keep, parse_keep

MAX_COMMENT_BYTES = 1024  # slurmctld refuses more
# With the space that was put before it.
_WORD = re.compile(rf"(?:^| |(?<=\s)){KEEP_NAME}=(\S*)")


def keep_in(comment: str) -> Keep | None:
    values = _WORD.findall(comment)
    return parse_keep(values[-1]) if values else None


def comment_with(comment: str, keep: Keep | None) -> str:
    """The owner's own text stays as it is, and comes first."""
    own = _WORD.sub("", comment)
    if keep is None:
        return own
    word = f"{KEEP_NAME}={format_keep(keep)}"
    whole = f"{own} {word}" if own else word
    if len(os.fsencode(whole)) > MAX_COMMENT_BYTES:
        raise Failure(
            f"its comment and the keep would pass Slurm's limit of {MAX_COMMENT_BYTES} bytes: "
            "shorten the reason or the comment"
        )
    return whole
