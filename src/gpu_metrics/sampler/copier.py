"""Copies checkpoints to places that may hang: the store, and the node's own disk."""

import threading
from collections.abc import Callable

from gpu_metrics.base import log
from gpu_metrics.base.errors import Failure, describe

FIRST_FIGURES_AFTER_S = 6.0


class BackgroundCopier:
    def __init__(self, write: Callable[[bytes], None], every_s: float, complaint: str) -> None:
        self._write, self._every_s, self._complaint = write, every_s, complaint
        self._due_s = 0.0
        self._thread: threading.Thread | None = None
        self._has_warned = False

    def is_busy(self) -> bool:
        return bool(self._thread and self._thread.is_alive())

    def is_due(self, now_s: float) -> bool:
        """Never while the last copy is stuck, which must not stall the readings."""
        return now_s >= self._due_s and not self.is_busy()

    def start_copy(self, part_json: bytes, now_s: float) -> None:
        self._due_s = now_s + (self._every_s if self._thread else FIRST_FIGURES_AFTER_S)
        self._thread = threading.Thread(target=self._copy, args=[part_json], daemon=True)
        self._thread.start()

    def finish(self, timeout_s: float) -> bool:
        """Wait for the last copy: one cut short would leave its draft behind."""
        if self._thread:
            self._thread.join(timeout_s)
        return not self.is_busy()

    def _copy(self, part_json: bytes) -> None:
        try:
            self._write(part_json)
        except (OSError, Failure) as error:
            if not self._has_warned:
                log.warn(f"{self._complaint}: {describe(error)}")
            self._has_warned = True
