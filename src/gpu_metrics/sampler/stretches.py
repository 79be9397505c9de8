"""Cuts the run into stretches, and judges each by what the host did in it. It never waits."""

from collections import deque
from collections.abc import Container
from typing import NamedTuple

from gpu_metrics.host.stretch import HostStretch
from gpu_metrics.host.watch import HostSource
from gpu_metrics.model.host import HostPart
from gpu_metrics.model.stalls import Spell
from gpu_metrics.sampler.blame import Blame, HostEvidence, lag_blames
from gpu_metrics.sampler.gpu import GpuRecorder
from gpu_metrics.sampler.host_totals import HostTotals
from gpu_metrics.sampler.phases import PhaseTracker
from gpu_metrics.sampler.waits import Tally, Use, Waits, use_between

# A look costs more the more threads the job has. These shares of a core set how often it is taken.
STEADY_SHARE, AT_A_CHANGE_SHARE, MOST_SHARE = 1e-4, 5e-4, 5e-3
LONGEST_GAP_S = 60.0
LAST_LOOK_TIMEOUT_S = 0.25
# In the share of time that the GPUs are busy.
_CHANGE, _ALIKE = 0.3, 0.2
_WORKING_SHARE = 0.5
_BLOCKED_LOOKS = 3


class _Stretch(NamedTuple):
    when: Spell
    uses: list[Use]
    seconds_by_phase: dict[str, float]

    @property
    def busy(self) -> float:
        return _mean_busy(self.uses)


class _Everybody:
    def __contains__(self, pid: object) -> bool:
        return pid != 0


class Stretches:
    def __init__(
        self, recorders: list[GpuRecorder], host: HostSource | None, phases: PhaseTracker
    ) -> None:
        self._recorders, self._host, self._phases = recorders, host, phases
        self._phase_seconds_at_cut: dict[str, float] = {}
        self._totals = HostTotals()
        self._waits = [Waits() for _ in recorders]
        self._cut_s: float | None = None
        self._at_cut = [Tally() for _ in recorders]
        self._sums_at_cut = self._sums_at_reading = (0.0, 0.0)
        self._unanswered: _Stretch | None = None
        self._last_evidence: tuple[HostEvidence, float] | None = None
        self._blocked_shares: deque[float] = deque(maxlen=_BLOCKED_LOOKS)
        # The least of two, since a look that meets many new processes is dearer than the next.
        self._costs_s: deque[float] = deque(maxlen=2)

    @property
    def is_looking(self) -> bool:
        return self._unanswered is not None

    def after_full_reading(self, now_s: float, *, is_last: bool) -> None:
        self.take_answer()
        has_changed = self._has_load_changed()
        if self._unanswered or not (is_last or self._is_due(now_s, has_changed)):
            return
        tallies = [recorder.tally(now_s) for recorder in self._recorders]
        stretch = self._stretch_until(now_s, tallies)
        self._cut_s, self._at_cut, self._sums_at_cut = now_s, tallies, self._sums_at_reading
        self._phase_seconds_at_cut = self._phases.innermost_seconds(now_s)
        if self._host:
            self._unanswered = stretch
            self._host.ask()
        else:
            self._settle(stretch, None)

    def take_answer(self, timeout_s: float = 0) -> None:
        if self._host and self._unanswered and (look := self._host.answer(timeout_s)):
            stretch, self._unanswered = self._unanswered, None
            # The first also had to ask about every other process on the node.
            if stretch.when.length_s:
                self._costs_s.append(look.cost_s)
            self._settle(stretch, look.stretch)

    def waits_s(self, now_s: float) -> list[dict[str, float]]:
        """For each GPU. The time since the last look goes as the stretch before, if it is alike."""
        latest = self._stretch_until(now_s, [each.tally(now_s) for each in self._recorders])
        waits = self._waits
        for stretch in filter(None, (self._unanswered, latest)):
            blames = _blames(stretch, self._earlier_evidence_for(stretch))
            waits = list(map(Waits.after, waits, stretch.uses, blames))
        return [each.export() for each in waits]

    def host_part(self) -> HostPart | None:
        is_hidden = any(recorder.has_seen_unknown_process() for recorder in self._recorders)
        return self._totals.export(has_hidden_processes=is_hidden) if self._host else None

    def _is_due(self, now_s: float, has_changed: bool) -> bool:
        if self._cut_s is None:
            return True
        cost_s = min(self._costs_s, default=0)
        gap_s = cost_s / (AT_A_CHANGE_SHARE if has_changed else STEADY_SHARE)
        # A young job may be a short one.
        gap_s = min(gap_s, LONGEST_GAP_S, self._cut_s / 2)
        return now_s - self._cut_s >= max(gap_s, cost_s / MOST_SHARE)

    def _has_load_changed(self) -> bool:
        """Whether the last reading was unlike the stretch until then."""
        levels = [recorder.own_totals.levels["busy_pct"] for recorder in self._recorders]
        now = sum(each.covered_s for each in levels), sum(each.total for each in levels) / 100
        cut, before, self._sums_at_reading = self._sums_at_cut, self._sums_at_reading, now
        if not cut[0] < before[0] < now[0]:
            return False
        so_far = (before[1] - cut[1]) / (before[0] - cut[0])
        return abs((now[1] - before[1]) / (now[0] - before[0]) - so_far) >= _CHANGE

    def _stretch_until(self, now_s: float, tallies: list[Tally]) -> _Stretch:
        from_s = now_s if self._cut_s is None else self._cut_s
        seconds_by_phase = {
            name: seconds - self._phase_seconds_at_cut.get(name, 0)
            for name, seconds in self._phases.innermost_seconds(now_s).items()
        }
        uses = list(map(use_between, self._at_cut, tallies))
        return _Stretch(Spell(from_s, now_s), uses, seconds_by_phase)

    def _settle(self, stretch: _Stretch, host: HostStretch | None) -> None:
        if host:
            is_waiting = any(use.busy - use.spinning < _WORKING_SHARE for use in stretch.uses)
            self._totals.add(host, stretch.when, is_any_gpu_waiting=is_waiting)
        evidence = self._earlier_evidence_for(stretch)
        if host and host.has_processes and stretch.when.length_s:
            self._blocked_shares.append(host.blocked_share)
            blocked_share = sum(self._blocked_shares) / _BLOCKED_LOOKS
            evidence = HostEvidence(host, blocked_share, self._drivers())
            self._last_evidence = evidence, stretch.busy
        blames = _blames(stretch, evidence)
        self._waits = list(map(Waits.after, self._waits, stretch.uses, blames))
        for recorder, use, of_gpu in zip(self._recorders, stretch.uses, blames, strict=True):
            if by_phase := recorder.own_totals.by_phase:
                by_phase.add_blames(stretch.seconds_by_phase, of_gpu)
            for blame in of_gpu:
                if blame.thread and not use.start_s:
                    self._totals.blame(blame.thread, blame.share * use.measured_s)

    def _earlier_evidence_for(self, stretch: _Stretch) -> HostEvidence | None:
        if not self._last_evidence or stretch.when.length_s > 2 * LONGEST_GAP_S:
            return None
        evidence, busy = self._last_evidence
        return evidence if abs(stretch.busy - busy) <= _ALIKE else None

    def _drivers(self) -> Container[int]:
        """In a pid namespace of its own, the sampler cannot tell which process is on a GPU."""
        listed = [recorder.pids_of_job() for recorder in self._recorders]
        pids = {pid for of_gpu in listed for pid in of_gpu or ()}
        return _Everybody() if None in listed and not pids else pids


def _blames(stretch: _Stretch, evidence: HostEvidence | None) -> list[list[Blame]]:
    busiest = max((use.busy - use.spinning for use in stretch.uses), default=0)
    is_any_spinning = any(use.spinning >= _WORKING_SHARE for use in stretch.uses)
    blames: list[list[Blame]] = []
    for use in stretch.uses:
        lag = busiest - use.busy
        if use.spinning >= _WORKING_SHARE:
            blames.append([])
        elif evidence:
            blames.append(evidence.blames(use.busy, lag, is_any_spinning=is_any_spinning))
        else:
            blames.append(lag_blames(lag))
    return blames


def _mean_busy(uses: list[Use]) -> float:
    measured_s = sum(use.measured_s for use in uses)
    return sum(use.busy * use.measured_s for use in uses) / measured_s if measured_s else 0
