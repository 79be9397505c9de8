"""What one process has to tell, at a rate that leaves room in the pipe for the other ranks."""

from time import monotonic

from gpu_metrics.marks import wire
from gpu_metrics.marks.pipes import Pipes


class _Allowance:
    """For one name: how many lines it may send now, and what it has held back."""

    def __init__(self) -> None:
        self.unsent = 0.0
        self._lines, self._at_s = float(wire.LINES_AT_ONCE), monotonic()

    def take(self) -> bool:
        now_s = monotonic()
        earned = (now_s - self._at_s) * wire.LINES_PER_S
        self._lines, self._at_s = min(self._lines + earned, wire.LINES_AT_ONCE), now_s
        if self._lines < 1:
            return False
        self._lines -= 1
        return True


class Sender:
    def __init__(self) -> None:
        self.pipes = Pipes()
        self._phases: list[bytes] = []
        self._are_phases_sent = True
        self._of_phase: dict[bytes, _Allowance] = {}
        self._of_counter: dict[bytes, _Allowance] = {}

    def begin(self, name: bytes) -> bool:
        """False if this turn of the phase is left out, and so needs no end."""
        allowance = _allowance(self._of_phase, name, wire.MAX_PHASES)
        if allowance is None or len(self._phases) >= wire.MAX_DEPTH:
            return False
        if not allowance.take():
            allowance.unsent += 1
            return False
        self._send_unsent(wire.SKIP, name, allowance)
        self._change_phases([*self._phases, name])
        return True

    def end(self, name: bytes) -> None:
        # A child of fork is in none of its parent's. Threads may end theirs in any order.
        if name in self._phases:
            last = len(self._phases) - 1 - self._phases[::-1].index(name)
            self._change_phases(self._phases[:last] + self._phases[last + 1 :])

    def add(self, name: bytes, amount: float) -> None:
        allowance = _allowance(self._of_counter, name, wire.MAX_COUNTERS)
        if allowance is None or not 0 < amount <= wire.MAX_AMOUNT:
            return
        allowance.unsent += amount
        if allowance.take():
            self._send_phases()
            self._send_unsent(wire.ADD, name, allowance)

    def flush(self) -> None:
        self._send_phases()
        self._send_progress()
        for name, allowance in self._of_phase.items():
            self._send_unsent(wire.SKIP, name, allowance)

    def _change_phases(self, phases: list[bytes]) -> None:
        # It belongs to the phases that it was logged in.
        self._send_progress()
        self._phases, self._are_phases_sent = phases, False
        self._send_phases()

    def _send_phases(self) -> None:
        if not self._are_phases_sent:
            self._are_phases_sent = self.pipes.send(wire.IN, *self._phases)

    def _send_progress(self) -> None:
        for name, allowance in self._of_counter.items():
            self._send_unsent(wire.ADD, name, allowance)

    def _send_unsent(self, kind: bytes, name: bytes, allowance: _Allowance) -> None:
        if allowance.unsent and self.pipes.send(kind, name, b"%r" % allowance.unsent):
            allowance.unsent = 0.0


def _allowance(by_name: dict[bytes, _Allowance], name: bytes, most: int) -> _Allowance | None:
    # One more than the sampler keeps, so that it can say that there were too many.
    if name and name not in by_name and len(by_name) <= most:
        by_name[name] = _Allowance()
    return by_name.get(name)
