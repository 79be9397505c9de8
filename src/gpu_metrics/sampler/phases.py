"""Which phases the job is in on this node, and its progress, from what its processes tell."""

from collections import defaultdict
from collections.abc import Iterator

from gpu_metrics.marks import wire
from gpu_metrics.sampler.marks_pipe import MAX_LINES_PER_S, MarksLine, MarksPipe
from gpu_metrics.sampler.presence import Presence, Spells

MAX_SENDERS = 512
# No process has this number.
_SCRIPT = -1
# Progress is logged at a moment, and kept like a spell.
_MOMENT_S = 0.002


class NodePhase:
    def __init__(self, parent: str | None) -> None:
        self.parent = parent
        self.count = self.skipped_count = self.sender_count = 0
        self.inside, self.innermost, self.spells = Presence(), Presence(), Spells()
        self.progress: dict[str, float] = defaultdict(float)


class PhaseTracker:
    """A phase is under way while any process is in it. Times are since the first reading."""

    def __init__(self, pipe: MarksPipe | None, origin_s: float, job_start_s: float) -> None:
        self.phases: dict[str, NodePhase] = {}
        self.progress: dict[str, Spells] = defaultdict(Spells)
        self._pipe, self._origin_s, self._now_s = pipe, origin_s, job_start_s
        self._names_by_sender: dict[int, tuple[str, ...]] = {}
        # In the order in which they began, so the last is the innermost.
        self._under_way: list[str] = []
        self._passed_limits: set[str] = set()

    def read(self, now_s: float) -> None:
        pipe = self._pipe
        if pipe is None:
            return
        # Asked first, so that the last words of a process that has ended are not missed.
        senders = self._names_by_sender.keys() - {_SCRIPT}
        ended = [sender for sender in senders if not pipe.is_alive(sender)]
        for message in pipe.read(now_s):
            # Time never runs backwards, whatever a line says.
            self._now_s = min(max(message.time_s - self._origin_s, self._now_s), now_s)
            self._take(message)
        self._now_s = now_s
        for sender in ended:
            self._move(sender, ())
            self._names_by_sender.pop(sender, None)
        for phase in self.phases.values():
            phase.inside.forget_old(now_s)
            phase.innermost.forget_old(now_s)

    def innermost_seconds(self, now_s: float) -> dict[str, float]:
        return {name: phase.innermost.seconds_until(now_s) for name, phase in self.phases.items()}

    def notes(self) -> Iterator[str]:
        if self._pipe and self._pipe.has_overflowed:
            yield (
                f"The program told of its phases and progress more than {MAX_LINES_PER_S} times "
                "a second, so some are not counted."
            )
        if self._pipe and self._pipe.has_bad_lines:
            yield "Some of what the program told of its phases and progress could not be read."
        for limit in sorted(self._passed_limits):
            yield f"The program had more than {limit}, and the others are not counted."

    def _take(self, message: MarksLine) -> None:
        _, sender, kind, names, amount = message
        if kind == wire.MARK:
            self._move(_SCRIPT, names)
        elif kind == wire.ADD:
            self._add_progress(sender, names[0], amount)
        elif kind == wire.SKIP:
            if names[0] in self.phases:
                self.phases[names[0]].skipped_count += int(amount)
        elif self._has_room_for(sender):
            self._move(sender, names)

    def _has_room_for(self, sender: int) -> bool:
        known = self._names_by_sender
        if sender not in known and len(known) >= MAX_SENDERS:
            # One that is in no phase is kept only to know where its progress belongs.
            spare = next((each for each, names in known.items() if not names), None)
            if spare is None:
                self._passed_limits.add(f"{MAX_SENDERS} processes in phases at once")
                return False
            del known[spare]
        return True

    def _move(self, sender: int, names: tuple[str, ...]) -> None:
        before = self._names_by_sender.get(sender, ())
        outer = () if sender == _SCRIPT else self._names_by_sender.get(_SCRIPT, ())
        after: list[str] = []
        for name in dict.fromkeys(names):
            if name in self.phases or len(self.phases) < wire.MAX_PHASES:
                if name not in self.phases:
                    self.phases[name] = NodePhase((None, *outer, *after)[-1])
                after.append(name)
            else:
                self._passed_limits.add(f"{wire.MAX_PHASES} names of phases")
        self._names_by_sender[sender] = tuple(after)

        was_innermost = self._under_way[-1:]
        for name in after:
            self._enter(name, is_outermost=sender == _SCRIPT)
        for name in before:
            self._leave(name)
        if self._under_way[-1:] != was_innermost:
            for name in was_innermost:
                self.phases[name].innermost.turn_off(self._now_s)
            for name in self._under_way[-1:]:
                self.phases[name].innermost.turn_on(self._now_s)

    def _enter(self, name: str, *, is_outermost: bool) -> None:
        phase = self.phases[name]
        phase.sender_count += 1
        if phase.sender_count == 1:
            phase.count += 1
            phase.inside.turn_on(self._now_s)
            self._under_way.insert(0 if is_outermost else len(self._under_way), name)

    def _leave(self, name: str) -> None:
        phase = self.phases[name]
        phase.sender_count -= 1
        if not phase.sender_count and (since_s := phase.inside.since_s) is not None:
            phase.spells.add(since_s, self._now_s, round(self._now_s - since_s, 6))
            phase.inside.turn_off(self._now_s)
            self._under_way.remove(name)

    def _add_progress(self, sender: int, counter: str, amount: float) -> None:
        if counter not in self.progress and len(self.progress) >= wire.MAX_COUNTERS:
            self._passed_limits.add(f"{wire.MAX_COUNTERS} counters of progress")
            return
        self.progress[counter].add(self._now_s - _MOMENT_S, self._now_s, amount)
        # A rank that lags behind is still at the work of its own phase.
        own = self._names_by_sender.get(sender)
        script = self._names_by_sender.get(_SCRIPT, ())
        for name in self._under_way if own is None else {*script, *own}:
            self.phases[name].progress[counter] += amount
