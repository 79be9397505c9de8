"""Looks at the host in a thread of its own, since a read of /proc can hang for good."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import NamedTuple, Protocol

from gpu_metrics.base import log
from gpu_metrics.base.errors import describe
from gpu_metrics.host.stretch import HostStretch


class Look(NamedTuple):
    stretch: HostStretch | None  # None if it failed
    cost_s: float  # of CPU time


class HostSource(Protocol):
    def ask(self) -> None:
        """For a look now. Never while the last is unanswered."""
        ...

    def answer(self, timeout_s: float = 0) -> Look | None:
        """None while it is still looking."""
        ...


class HostWatch:
    def __init__(self, look: Callable[[], HostStretch], job_id: str) -> None:
        self._look, self._job_id = look, job_id
        self._requests: SimpleQueue[None] = SimpleQueue()
        self._answers: SimpleQueue[Look] = SimpleQueue()
        threading.Thread(target=self._serve, daemon=True).start()

    def ask(self) -> None:
        self._requests.put(None)

    def answer(self, timeout_s: float = 0) -> Look | None:
        try:
            return self._answers.get(timeout=timeout_s)
        except Empty:
            return None

    def _serve(self) -> None:
        while True:
            self._requests.get()
            began_s, stretch = time.thread_time(), None
            try:
                stretch = self._look()
            # Whatever a strange kernel prints, the GPUs are still measured.
            except Exception as error:
                log.warn_once(f"job {self._job_id}: its CPUs are not measured: {describe(error)}")
            self._answers.put(Look(stretch, time.thread_time() - began_s))
