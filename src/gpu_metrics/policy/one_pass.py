"""One pass over a cluster's running jobs. It may be killed between any two steps.

A warning is noted only once it has reached somebody, so a kill can only repeat it. A signal or a
cancel is noted before it is sent, so a kill cannot hide it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gpu_metrics.base import clock, log, units
from gpu_metrics.base.errors import Failure, describe
from gpu_metrics.model.notice import Notice, Stage
from gpu_metrics.policy.case import (
    Action,
    Case,
    Event,
    Track,
    add_event,
    case_job,
    from_stored,
    new_case,
    to_stored,
)
from gpu_metrics.policy.casebook import Casebook
from gpu_metrics.policy.decision import Warned
from gpu_metrics.policy.era import has_stepped, this_pass
from gpu_metrics.policy.judging import Judgement, judge
from gpu_metrics.policy.messenger import Delivery, Message, Messenger, local_time
from gpu_metrics.policy.settings import Policy
from gpu_metrics.policy.sighting import Doubt
from gpu_metrics.schedulers.control import Control, RunningJob

# A pass begins nothing after so long, so that it ends well before another may take its turn.
ACTS_FOR_S = 240
# From the second look at a job to its cancel. A store that hangs meanwhile must not age the look.
MAX_LOOK_AGE_S = 20
_MAX_JOBS_IN_A_MAIL = 50

_Due = list[tuple[RunningJob, Case]]


@dataclass
class PassTally:
    job_count: int = 0
    fault_count: int = 0
    # The ids of the jobs that were left alone, by the reason.
    left_alone: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))


class Stopped(Failure):
    """The rest is left for the next pass."""


class Pass:
    """Made and run inside the casebook's turn. `on_event` hears of all that is logged."""

    def __init__(
        self,
        policy: Policy,
        control: Control,
        book: Casebook,
        messenger: Messenger,
        on_event: Callable[[Case, Event], None],
        *,
        dry_run: bool,
    ) -> None:
        self._policy, self._control, self._book = policy, control, book
        self._messenger, self._on_event = messenger, on_event
        self._is_dry = dry_run or not policy.enforce
        self._last = book.last_pass(dry_run=self._is_dry)
        self._this = this_pass(self._last)
        real_pass = book.last_pass(dry_run=False) if self._is_dry else self._this
        self._real_era = real_pass["era"] if real_pass else None
        self._began_s = clock.monotonic_s()
        self._ending_count = 0
        self.tally = PassTally()

    def run(self) -> None:
        self._book.note_pass(self._this, dry_run=self._is_dry)
        if self._last and has_stepped(self._last):
            raise Stopped("this host's clock has stepped; nothing is done, and warnings lapse")
        jobs = self._control.running_jobs()
        self.tally.job_count = len(jobs)
        names = set(self._book.running_names())
        to_end: _Due = []
        to_warn: dict[int, _Due] = defaultdict(list)
        for job in jobs:
            case = new_case(job)
            name = self._book.name_of(case)
            has_case = name in names
            names.discard(name)
            with self._faults_logged(job.display_id):
                case = (has_case and self._book.read(name)) or case
                self._take_up(job, case)
                if judgement := self._judge(job, case):
                    is_warning = judgement.decision.step == "warn"
                    (to_warn[job.uid] if is_warning else to_end).append((job, case))
        # One that fails each time must not keep the others from their turn.
        for job, case in sorted(to_end, key=lambda due: due[1]["failed_at"]):
            with self._faults_logged(job.display_id):
                self._end(job, case)
        for due in sorted(to_warn.values(), key=lambda due: due[0][1]["failed_at"]):
            for first in range(0, len(due), _MAX_JOBS_IN_A_MAIL):
                with self._faults_logged(due[first][0].display_id):
                    self._warn(due[first : first + _MAX_JOBS_IN_A_MAIL])
        for name in sorted(names):
            with self._faults_logged(name.partition(".")[0]):
                self._close(name)
        self._check_in_charge()
        self._book.tidy(jobs, self._policy.log_retention_s)

    def _take_up(self, job: RunningJob, case: Case) -> None:
        """Puts right what a killed pass, or a change of era or of `enforce`, has left."""
        case["job"] = case_job(job)
        if not case["events"] or case["real"]["is_cancelled"]:
            return
        if case["events"][-1]["action"] == "unconfirmed" and not self._is_dry:
            self._settle(case, "failed", "The pass was stopped, and the job still runs.")
        if not self._policy.enforce:
            self._clear(case, "The site has stopped enforcing its policy.", is_dry=False)
        warning = self._track(case)["warning"]
        if warning and warning["era"] != self._this["era"]:
            reason = "The policy's host has restarted, or its clock has stepped."
            self._clear(case, reason, is_dry=self._is_dry)
        if not (self._is_dry and self._policy.enforce):
            self._book.post(job, case["notice"])

    def _judge(self, job: RunningJob, case: Case) -> Judgement | None:
        """None unless a step is due."""
        if case["real"]["is_cancelled"]:
            return None
        warned = self._warned(case)
        try:
            judgement = judge(
                self._policy,
                job,
                self._control.parts_of,
                kept_until=self._kept_until(job, case),
                warned=warned,
                knows_of_unused_gpus=self._track(case)["knows_of_unused_gpus"],
            )
        except Stopped:
            raise
        except (Doubt, Failure, OSError) as doubt:
            self._hold(job, case, str(doubt) if isinstance(doubt, Doubt) else describe(doubt))
            return None
        step, standing, _ = judgement.decision
        if self._track(case)["warning"] and (standing is None or step == "warn"):
            self._clear(case, judgement.why_lapsed, is_dry=self._is_dry)
            if not self._is_dry:
                self._book.post(job, None)
        return None if step == "wait" else judgement

    def _warned(self, case: Case) -> Warned | None:
        """A dry run goes on from a real warning. A real pass never sees a dry one."""
        real, dry = case["real"]["warning"], case["dry"]["warning"]
        if real and real["era"] == self._real_era:
            return from_stored(real)
        return from_stored(dry) if dry and self._is_dry else None

    def _kept_until(self, job: RunningJob, case: Case) -> float:
        now = clock.epoch_s()
        grant = self._book.grant_of(job, self._policy.max_keep_s, now)
        if not grant or grant["until"] <= grant["since"]:
            return 0.0
        if grant["until"] > now and grant["until"] != case["kept_until"]:
            case["kept_until"] = grant["until"]
            reason = (job.keep and job.keep.reason) or "none given"
            text = f"It is kept until {local_time(grant['until'])}. Reason: {reason}"
            self._log(case, _event("kept", text, is_dry=False))
        return grant["until"]

    def _warn(self, due: _Due) -> None:
        """They have one owner. Each is judged afresh, since others' mails may have taken long."""
        self._check_in_charge()
        warnings = []
        for job, case in due:
            with self._faults_logged(job.display_id):
                judgement = self._judge(job, case)
                if judgement and judgement.decision.step == "warn":
                    warnings.append((case, judgement, _message(job, judgement, "warned")))
        messages = [message for _, _, message in warnings]
        deliveries = [None] * len(messages) if self._is_dry else self._messenger.deliver(messages)
        for (case, judgement, message), delivery in zip(warnings, deliveries, strict=True):
            with self._faults_logged(message.job.display_id):
                self._note_warning(case, judgement, message, delivery)

    def _note_warning(
        self, case: Case, judgement: Judgement, message: Message, delivery: Delivery | None
    ) -> None:
        event = self._event_of("warned", judgement, message)
        if delivery:
            if not delivery.reached:
                faults = "; ".join(delivery.faults)
                text = f"The warning reached nobody, and does not count: {faults}"
                self._note_failure(case)
                self._log(case, _event("failed", text, is_dry=False))
                return
            event["text"] += f" Sent to {' and '.join(delivery.reached)}."
            event["text"] += "".join(f" Not delivered: {fault}." for fault in delivery.faults)
            case["notice"] = message.notice
        track, warned = self._track(case), judgement.decision.warned
        track["is_cancelled"] = False
        if message.notice["cause"] == "unused_gpus":
            track["knows_of_unused_gpus"] = True
        elif warned:
            # The owner's time runs from when she was told.
            track["warning"] = to_stored(warned._replace(at=clock.epoch_s()), self._this["era"])
        self._log(case, event)
        if not self._is_dry:
            self._book.post(message.job, message.notice)

    def _end(self, listed: RunningJob, case: Case) -> None:
        """Signals or cancels it, if a second look at the job and its figures says the same."""
        self._check_in_charge()
        if self._is_dry and case["dry"]["is_cancelled"]:
            self.tally.left_alone["it would have been cancelled earlier"].append(listed.display_id)
            return
        # A signal counts too, since it ends a program that does not catch it.
        if self._ending_count >= self._policy.max_cancels:
            self._hold(listed, case, f"this pass has met max_cancels, {self._policy.max_cancels}")
            return
        looked_s = clock.monotonic_s()
        job = self._control.look_up(listed)
        judgement = self._judge(job, case) if job and job.is_same_run(listed) else None
        if not (job and judgement and judgement.decision.step in ("signal", "cancel")):
            return
        self._ending_count += 1
        stage: Stage = "signalled" if judgement.decision.step == "signal" else "cancelled"
        message = _message(job, judgement, stage)
        event = self._event_of(stage, judgement, message)
        if not self._is_dry:
            if not self._touch(case, message, event, looked_s):
                return
            case["notice"] = message.notice
        track, warned = self._track(case), judgement.decision.warned
        track["is_cancelled"] = stage == "cancelled"
        if warned:
            # The time to checkpoint runs from when the signal had gone.
            sent = warned._replace(signalled_at=clock.epoch_s()) if stage == "signalled" else warned
            track["warning"] = to_stored(sent, self._this["era"])
        if self._is_dry:
            self._log(case, event)
            return
        self._settle(case, stage, event["text"])
        for fault in self._messenger.deliver([message])[0].faults:
            log.warn(f"job {job.display_id}: {fault}")

    def _touch(self, case: Case, message: Message, event: Event, looked_s: float) -> bool:
        """False if it failed. The case's last event is then settled, and otherwise is not yet."""
        job, verb = message.job, "signal" if message.signal else "cancel"
        unconfirmed = event.copy()
        unconfirmed["action"] = "unconfirmed"
        unconfirmed["text"] = f"A {verb} was about to be sent. {event['text']}"
        add_event(case, unconfirmed)
        self._save(case)
        try:
            self._book.post(job, message.notice)
            self._check_in_charge()
            if clock.monotonic_s() - looked_s > MAX_LOOK_AGE_S:
                raise Failure(f"the second look at it took over {MAX_LOOK_AGE_S} s")
            if message.signal:
                self._control.signal(job, message.signal, message.notice)
            else:
                self._control.cancel(job, message.notice)
        except (Failure, OSError) as error:
            self._book.post(job, case["notice"])
            self._note_failure(case)
            self._settle(case, "failed", f"The {verb} failed: {describe(error)}")
            return False
        return True

    def _close(self, name: str) -> None:
        case = self._book.read(name)
        if case is None:
            return
        self._check_in_charge()
        real, signals = case["real"], [e for e in case["events"] if e["action"] == "signalled"]
        warning = real["warning"]
        is_settled = real["is_cancelled"] or case["events"][-1]["action"] == "unconfirmed"
        if warning and warning["signalled_at"] and signals and not is_settled:
            real["warning"] = None
            event = _event("ended", "It ended after the signal.", is_dry=False)
            event["evidence"] = signals[-1]["evidence"]
            self._log(case, event)
        self._book.close(name)

    def _clear(self, case: Case, reason: str, *, is_dry: bool) -> None:
        track = case["dry" if is_dry else "real"]
        if track["warning"]:
            track["warning"] = None
            case["notice"] = case["notice"] if is_dry else None
            self._log(case, _event("cleared", reason, is_dry=is_dry))

    def _hold(self, job: RunningJob, case: Case, reason: str) -> None:
        self.tally.left_alone[reason].append(job.display_id)
        if self._track(case)["warning"]:
            self._log(case, _event("held", f"It was left alone: {reason}", is_dry=self._is_dry))

    def _note_failure(self, case: Case) -> None:
        self.tally.fault_count += 1
        case["failed_at"] = clock.epoch_s()

    def _settle(self, case: Case, action: Action, text: str) -> None:
        """Replaces the unconfirmed event."""
        event = case["events"].pop()
        event["action"], event["text"] = action, text
        self._log(case, event)

    def _log(self, case: Case, event: Event) -> None:
        """Saves the case. A hold or a failure that lasts from pass to pass is logged once."""
        last = case["events"][-1] if case["events"] else None
        is_repeat = last and (last["action"], last["text"]) == (event["action"], event["text"])
        if is_repeat and event["action"] == "held":
            return
        if not (is_repeat and event["action"] == "failed"):
            add_event(case, event)
        self._on_event(case, event)
        self._save(case)

    def _save(self, case: Case) -> None:
        self._check_turn()
        self._book.save(case)

    def _event_of(self, action: Action, judgement: Judgement, message: Message) -> Event:
        event = _event(action, judgement.seen, is_dry=self._is_dry)
        event["evidence"], event["cancel_at"] = judgement.evidence, message.notice["cancel_at"]
        if action == "signalled":
            wait = units.duration((message.notice["cancel_at"] or 0) - event["at"])
            event["text"] += f" The signal is SIG{message.signal}, with {wait} to checkpoint."
        return event

    def _track(self, case: Case) -> Track:
        return case["dry" if self._is_dry else "real"]

    def _check_in_charge(self) -> None:
        if has_stepped(self._this):
            raise Stopped("this host's clock has stepped; the pass stops here")
        if clock.monotonic_s() - self._began_s > ACTS_FOR_S:
            raise Stopped(f"this pass has taken over {ACTS_FOR_S} s; the next will go on")
        self._check_turn()

    def _check_turn(self) -> None:
        if not self._book.has_turn():
            raise Stopped("this pass has hung for so long that another has taken over")

    @contextmanager
    def _faults_logged(self, job_id: str) -> Iterator[None]:
        """Of any kind: under Flux, a job's figures are its owner's to forge."""
        try:
            yield
        except Stopped:
            raise
        except Exception as error:
            self.tally.fault_count += 1
            log.warn(f"job {job_id}: {describe(error)}")


def _event(action: Action, text: str, *, is_dry: bool) -> Event:
    return Event(
        at=clock.epoch_s(), action=action, dry_run=is_dry, text=text, evidence=None, cancel_at=None
    )


def _message(job: RunningJob, judgement: Judgement, stage: Stage) -> Message:
    now, warned = clock.epoch_s(), judgement.decision.warned
    assert warned
    signal_at = warned.deadline if stage == "warned" else now
    cancel_at = now if stage == "cancelled" else signal_at and signal_at + warned.signal_wait_s
    notice = Notice(
        stage=stage, cause=warned.lull.kind, seen=judgement.seen, issued_at=now, cancel_at=cancel_at
    )
    signal = judgement.rules.signal if cancel_at and stage != "cancelled" else None
    return Message(job, notice, signal, signal_at if signal else None)
