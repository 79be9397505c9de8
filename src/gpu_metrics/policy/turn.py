"""One pass at a time for a cluster, on any host, with no lock.

A turn is a numbered link, which one step both makes and signs. The highest number holds. A dead
holder's link is not broken but succeeded, so that the same step settles that race too.
"""

import os
from contextlib import suppress
from pathlib import Path

from gpu_metrics.base import clock, proc
from gpu_metrics.base.files import link_atomically, names_in
from gpu_metrics.base.nfs import revalidate
from gpu_metrics.model import formats

# A pass has long finished by then, unless it hangs.
STALE_AFTER_S = 900
_PREFIX, _OVER = "turn-", "over"


class Turn:
    """Its methods must be called as the store's owner."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._number = 0

    def take(self) -> bool:
        earlier = self._numbers()
        try:
            if earlier and not _is_over(os.readlink(self._link(max(earlier)))):
                return False
            self._number = max(earlier, default=0) + 1
            self._link(self._number).symlink_to(
                f"{formats.POLICY_TURN.version} {clock.epoch_s():.0f} {clock.monotonic_s():.0f} "
                f"{os.getpid()} {proc.pid_space()}"
            )
        except (FileExistsError, FileNotFoundError):
            return False
        # From a stale listing, ours may be a number that was used and removed long ago.
        if not self.is_held():
            return False
        for number in earlier:
            self._link(number).unlink(missing_ok=True)
        return True

    def is_held(self) -> bool:
        return max(self._numbers(), default=0) == self._number

    def end(self) -> None:
        with suppress(OSError):
            link_atomically(self._link(self._number), f"{formats.POLICY_TURN.version} {_OVER}")

    def _link(self, number: int) -> Path:
        return self._folder / f"{_PREFIX}{number}"

    def _numbers(self) -> list[int]:
        revalidate(self._folder)
        names = (name.removeprefix(_PREFIX) for name in names_in(self._folder))
        return [int(name) for name in names if name.isdecimal()]


def _is_over(holder: str) -> bool:
    with suppress(ValueError):
        _, taken_at, taken_s, pid, space = holder.split(" ", 4)
        if space != proc.pid_space():
            return abs(clock.epoch_s() - int(taken_at)) > STALE_AFTER_S
        return not proc.exists(int(pid)) or clock.monotonic_s() - int(taken_s) > STALE_AFTER_S
    return True
