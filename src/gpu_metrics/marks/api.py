"""`phase` and `log_progress`. They never raise or wait, and outside a measured job do nothing.

This runs inside other people's programs, so it imports next to nothing: not even `typing`.
"""

import atexit
import os
from _thread import RLock

from gpu_metrics.marks import wire
from gpu_metrics.marks.sender import Sender


class _Process:
    def __init__(self) -> None:
        self.start_afresh()

    def start_afresh(self) -> None:
        # Re-entrant, since a signal's handler may log too.
        self.sender, self.lock = Sender(), RLock()


_process = _Process()


class phase:
    """Names what the program is doing, for its job's report: `with gpu_metrics.phase("train"):`."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._begun: list[bytes | None] = []

    def __enter__(self) -> None:
        begun = None
        try:
            with _process.lock:
                if _process.sender.pipes.is_any_open():
                    name = wire.name_field(self._name)
                    begun = name if _process.sender.begin(name) else None
        except Exception:
            pass
        self._begun.append(begun)

    def __exit__(self, *_exception: object) -> None:
        try:
            if name := self._begun.pop():
                with _process.lock:
                    _process.sender.end(name)
        except Exception:
            pass


def log_progress(**counts: float) -> None:
    """Adds to the job's counters of work done: `gpu_metrics.log_progress(samples=512)`."""
    for name, count in counts.items():
        try:
            with _process.lock:
                if _process.sender.pipes.is_any_open():
                    _process.sender.add(wire.name_field(name), float(count))
        except Exception:
            pass


def _flush() -> None:
    with _process.lock:
        _process.sender.flush()


atexit.register(_flush)
os.register_at_fork(after_in_child=_process.start_afresh)
